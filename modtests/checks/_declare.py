"""How a function becomes a check, and the conditions that several checks share."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from modtests.case import Case
from modtests.engine.cells import Check
from modtests.engine.faults import Advisory, Fault
from modtests.engine.modules import trainable
from modtests.engine.trial import Trial
from modtests_ci.backends import Backend


def check(name: str = "", **where: Any) -> Callable[[Callable[[Trial], None]], Check]:
    """`where` holds the fields of `Check`. The name is the function's unless given."""
    return lambda run: Check(run, name or run.__name__, **where)


def maybe_deliberate(trial: Trial) -> type[Fault]:
    """An advisory; but a case with a reference pins its module down, so there a failure."""
    return Fault if trial.case.reference else Advisory


def is_accelerator(backend: Backend) -> bool:
    return backend.device != "cpu"


def is_real(backend: Backend) -> bool:
    return backend.device != "sim"


def varying_inputs(case: Case) -> list[Tensor]:
    return list(Trial(case).drawn.varying.values())


def has_parameters(case: Case) -> bool:
    return bool(trainable(Trial(case).construct()))
