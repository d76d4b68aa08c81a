"""Gathers cases by module, and refuses those that cannot be right."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from modtests.case import OTHER_CHECKS, Case, as_tuple
from modtests.cells.cell import Family
from modtests.checks import CHECKS, NEWER
from modtests.engine.building.factories import declared_name
from modtests.engine.building.modules import tensors_of
from modtests.engine.building.sizing import sized
from modtests.engine.trials.checks import Check
from modtests.engine.trials.trial import Trial
from modtests.subjects import module_behind
from modtests_ci.errors import UsageError, suggest


def families_of(cases: Sequence[object]) -> list[Family]:
    if not cases:
        raise UsageError("No case is given, so nothing would be checked. Pass a modtests.Case.")
    named: dict[str, list[Case]] = {}
    for case in cases:
        if not isinstance(case, Case):
            raise UsageError(
                f"Expected a modtests.Case, not {type(case).__name__}. Write "
                "Case(MyModule, args=(8,), inputs=[(2, 8)]), and unpack a list of cases with *."
            )
        is_new = isinstance(case.factory, type) or module_behind(case.factory) is not None
        built = "" if is_new else _try_factory(case)
        named.setdefault(declared_name(case) or built or "module", []).append(case)
    classes = {name: _class_name(name, members[0]) for name, members in named.items()}
    return [
        replace(_family(name, members), neighbours={n: c for n, c in classes.items() if n != name})
        for name, members in named.items()
    ]


def _class_name(family: str, case: Case) -> str:
    return case.factory.__name__ if isinstance(case.factory, type) else family.rpartition(".")[2]


def require_known(names: Iterable[str], checks: Iterable[Check]) -> None:
    known = {check.name for check in checks}
    for name in names:
        if name not in known:
            raise UsageError(f"There is no check {name!r}. {suggest(name, known)}")


def _family(name: str, cases: list[Case]) -> Family:
    own = [
        Check(run, getattr(run, "__name__", ""), applies=lambda case, run=run: run in case.checks)  # type: ignore[misc]
        for run in dict.fromkeys(run for case in cases for run in case.checks)
    ]
    # A check of the user's may be older than ours of that name, and keeps it.
    names = {check.name for check in own}
    built_in = [check for check in CHECKS if not (check.name in names and check in NEWER)]
    taken = {check.name for check in built_in}
    for check in own:
        if check.name in taken or not check.name.isidentifier():
            raise UsageError(
                f"{name} has a check of its own named {check.name!r}. "
                "Define it with def, under a name that no other check has."
            )
        taken.add(check.name)
    checks = (*built_in, *own)
    for case in cases:
        if case.only or case.xfail:
            expected = [each for xfail in case.xfail for each in as_tuple(xfail.check)]
            expected = [each for each in expected if each != OTHER_CHECKS]
            require_known([*(case.only or ()), *expected], checks)
        varied = [check.name for check in CHECKS if check.varied]
        named = {name for xfail in case.xfail if xfail.when for name in as_tuple(xfail.check)}
        if not named <= {*varied, OTHER_CHECKS}:
            raise UsageError(f"An Xfail with when= must name only {', '.join(varied)}.")
    return Family(name, tuple(cases), checks)


def _try_factory(case: Case) -> str:
    """The name of the class that a function returns. Checks change modules, so each must be new."""
    try:
        first, second = (Trial(sized(case)).construct() for _ in range(2))
        parts = [{id(x) for x in (m, *tensors_of(m).values())} for m in (first, second)]
    except Exception:  # The cells will report it.
        return ""
    if parts[0] & parts[1]:
        raise UsageError(
            f"The factory of {type(first).__name__} returns the same module, or the same weights, "
            "each time, and checks would change them. Build everything inside the factory, or "
            "pass the shared module in args, where it is copied."
        )
    return type(first).__name__
