import functools
from collections import defaultdict
from dataclasses import replace

import modtests
from modtests import catalogue
from modtests.engine.building.factories import declared_name


def _by_name():
    found = defaultdict(list)
    for case in catalogue.cases():
        found[declared_name(case)].append(case)
    return dict(found)


CASES = _by_name()


def class_of(name):
    return next(case.factory for case in CASES[name] if case.factory.__name__ == name)


def running(name, check="forward"):
    """The cases of a class that this check runs and is expected to pass."""
    return [
        case
        for case in CASES[name]
        if case.raises is None
        and (case.only is None or check in [*case.only, *(own.__name__ for own in case.checks)])
        and not any(check in fault.check and not fault.dtype for fault in on_cpu(case))
    ]


def on_cpu(case):
    return [fault for fault in case.xfail if not fault.backend or "cpu" in fault.backend]


def altered(case, build):
    """The case with `build(factory, *args, **kwargs)` as its factory. The reference stays."""

    @functools.wraps(case.factory, updated=())
    def factory(*args, **kwargs):
        return build(case.factory, *args, **kwargs)

    return replace(case, factory=factory)


def failures(case, dtype, check="forward"):
    case = replace(case, only=[check], dtypes=[dtype])
    return modtests.check(case, checks=[check], backends=["cpu"]).failures
