"""What has to be known of a case before any check runs. A few plain passes on the CPU find it."""

import contextlib
import functools
import re
from dataclasses import dataclass, field, replace

from modtests.case import MODES, Case, usual_dtype
from modtests.engine.building import modules
from modtests.engine.building.sizing import sized
from modtests.engine.faults import Fault, is_from_backward
from modtests.engine.lines import line_of
from modtests.engine.quirks.fresh_memory import Filled
from modtests.engine.trials import runs
from modtests.engine.trials.domains import targets
from modtests.engine.trials.trial import Trial
from modtests.subjects import function_behind
from modtests_ci.wording import listed

NO_BACKWARD = "no autograd formula was registered|must implement either the backward or vjp"
_NO_DERIVATIVE = "derivative for .* is not implemented|not differentiable with respect to"
_REFUSES = re.compile(r"requires?[ _]grad|support automatic differentiation|graph leaves")


@dataclass(frozen=True, slots=True)
class Refusal:
    """What a pass raised because one input wanted a gradient."""

    error: Exception
    has_derivative: bool
    """The code refuses, and no operation that lacks a derivative."""


@dataclass(frozen=True, slots=True)
class Survey:
    refusals: dict[str, Refusal] = field(default_factory=dict)
    """By the name of the input."""
    fills: bool = False
    """What lay in fresh memory shows in a result or a buffer."""
    uninitialised: Fault | None = None


def surveyed(trial: Trial) -> Trial:
    """The trial that checks are given."""
    found = survey_of(trial.declared)
    return replace(trial, constant=frozenset(found.refusals), fills=found.fills)


def require_defined(trial: Trial) -> None:
    """Its results do not depend on fresh memory. Says which gradients nobody can ask for."""
    found = survey_of(trial.declared)
    if found.uninitialised:
        raise found.uninitialised.but()
    for name, refusal in found.refusals.items():
        why = str(refusal.error).partition("\n")[0].rstrip(".")[:100] or "an assertion fails"
        trial.excuse(f"{name} is kept constant, since it cannot take a gradient: {why}.")


@functools.lru_cache(maxsize=8192)
def survey_of(case: Case) -> Survey:
    trials = [
        Trial(sized(case), dtype=usual_dtype(case), mode=mode) for mode in case.modes or MODES
    ]
    found = Survey()
    with contextlib.suppress(Exception, SystemExit):  # The checks will report it.
        for trial in () if case.raises or trials[0].is_pinned_to_torch else trials:
            refusals = _refusals(replace(trial, constant=frozenset(found.refusals)))
            found = replace(found, refusals=found.refusals | refusals)
            if not found.uninitialised:
                found = _with_memory(found, replace(trial, constant=frozenset(found.refusals)))
    return found


def _refusals(trial: Trial) -> dict[str, Refusal]:
    """Any other error that a gradient brings is a fault, unless only a target's brings it."""
    names = list(trial.drawn.varying)

    def refusal(wanting: list[str]) -> Refusal | None:
        try:
            with Filled():
                runs.run(replace(trial, constant=trial.constant.union(names) - set(wanting)))
        except Exception as error:
            is_unwritten = isinstance(error, NotImplementedError) and line_of(error)
            if re.search(NO_BACKWARD, str(error)):  # A bare function then has no gradient at all.
                is_bare = function_behind(trial.case.factory) is not None
                return None if is_bare else Refusal(error, has_derivative=False)
            if re.search(_NO_DERIVATIVE, str(error)) or (is_unwritten and is_from_backward(error)):
                return Refusal(error, has_derivative=False)
            refuses = _REFUSES.search(f"{error} {line_of(error)}") and not is_from_backward(error)
            if refuses or set(wanting) <= targets(trial):
                return Refusal(error, has_derivative=True)
        return None

    if not names or _runs(trial) or refusal([]):
        return {}
    if trial.case.derivatives and not trial.constant:  # The case promises one.
        names, trial = names[1:], replace(trial, constant=frozenset(names[:1]))
    return {name: found for name in names if (found := refusal([name]))}


def _runs(trial: Trial) -> bool:
    with contextlib.suppress(Exception), Filled():
        return bool(runs.run(trial))
    return False


def _with_memory(found: Survey, trial: Trial) -> Survey:
    def results(filled: Filled) -> runs.Run:
        with filled:
            return runs.run(trial)

    def outcome(run: runs.Run) -> runs.Values:
        return replace(run, state={}).values

    def matters(filled: Filled) -> bool:
        try:
            return not runs.all_identical(outcome(plain), outcome(results(filled)))
        except Exception:
            return True

    plain = results(Filled())
    with contextlib.suppress(Exception):
        if runs.all_identical(plain.values, results(Filled(poisoned=True)).values):
            return found
    allocations = Filled(poisoned="no line")
    if matters(allocations):  # It differs from pass to pass anyway.
        return found
    if not matters(Filled(poisoned=True)):
        return replace(found, fills=True)
    line = next((each for each in allocations.lines if matters(Filled(each))), "")
    return replace(found, fills=True, uninitialised=_uninitialised(trial, line))


def _uninitialised(trial: Trial, line: str) -> Fault:
    contents = []
    for filled in Filled(), Filled(poisoned=True):
        with filled:
            contents.append(modules.contents_of(trial.construct()))
    cure = "Fill all of it first, or start from torch.zeros()."
    if names := modules.differences(*contents):
        cure = (
            "Initialise it in __init__. If a parent module or a checkpoint does that, do the same "
            "in the case's factory."
        )
    return Fault(
        f"Its results depend on uninitialised memory{' in ' * bool(names)}{listed(names)}. "
        "torch.empty() and torch.Tensor(size) hold whatever lay there before.",
        cure,
        "uninitialised",
        line=line,
    )
