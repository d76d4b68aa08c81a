"""Checks that give advisories only, and what they make of torch's own modules."""

import functools
from collections.abc import Callable

from modtests.engine.faults import Advisory, Fault, Unchecked
from modtests.engine.trials import runs
from modtests.engine.trials.trial import Trial

_NOT_THE_USERS = ("torch.nn.", "torch.ao.", "modtests.catalogue.", "builtins", "typing")


def only_advises(run: Callable[[Trial], None]) -> Callable[[Trial], None]:
    """Each fault of the check is an advisory, and each error that it did not foresee a skip."""

    @functools.wraps(run)
    def advise(trial: Trial) -> None:
        try:
            run(trial)
        except Unchecked:
            raise
        except (Exception, SystemExit) as error:
            if not _runs(trial):
                raise Unchecked("a plain call fails, which is for `forward` to report") from None
            if isinstance(error, Fault):
                raise error.but(Advisory) from error.error
            raise Unchecked("the check could not be carried out", error=error) from None

    return advise


def unless_torchs_own(trial: Trial, fault: Fault) -> None:
    """Raise it; but a habit of a module that is torch's alone is nobody's to change, and excused.

    A hook, or a function among the arguments, is the user's, and shows as a line of theirs.
    """
    kinds = {kind for each in trial.construct().modules() for kind in type(each).__mro__}
    is_torchs = all(kind.__module__.startswith(_NOT_THE_USERS) for kind in kinds)
    finding = fault.finding()
    if not is_torchs or (finding.line and not trial.case.reference):
        raise fault from fault.error
    trial.excuse(f"{fault.symptom.rstrip('.')}. That is how torch's own module works.")


def _runs(trial: Trial) -> bool:
    try:
        runs.plain(trial)
    except (Exception, SystemExit):
        return False
    return True
