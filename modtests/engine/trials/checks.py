"""What a check is, and the conditions that several checks share."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from modtests.case import MODES, Case, Mode, usual_dtype
from modtests.engine.building.modules import trainable
from modtests.engine.building.sizing import sized
from modtests.engine.faults import Advisory, Fault
from modtests.engine.trials.trial import Trial
from modtests.subjects import function_behind, module_behind
from modtests_ci.backends import Backend


@dataclass(frozen=True, slots=True, eq=False)
class Check:
    """One promise, and where it is put to the test."""

    run: Callable[[Trial], None]
    name: str
    _: KW_ONLY
    about: Literal["call", "module", "constructor"] = "call"
    """A function has only its call, and a module that came already built has no constructor."""
    applies: Callable[[Case], object] | None = None
    on: Callable[[Backend], bool] | None = None
    needs: tuple[str, ...] = ()
    """The features without which a backend gets no cell, as `lacks` names them."""
    dtypes: tuple[torch.dtype, ...] | Literal["each", "one"] = "each"
    mode: Mode | Literal["each", "one", "deployed"] = "each"
    """`deployed` is eval, unless the case has only train."""
    dealt: bool = False
    """A module's cases are dealt out over the dtypes, as in pairwise testing: each case meets one
    dtype, and each dtype at least one case."""
    varied: bool = False
    """It tries many variations of a case, and goes on past those that are known to fail."""
    cost: Literal["cheap", "slow", "dear"] = "cheap"
    """A strict run adds the slow checks. A dear one takes `--slow`, or its name."""
    wraps: bool = False
    """It calls the module through one of torch's tools, such as autocast. No variation does, so an
    `Xfail` that names only such checks covers no variation."""
    traces: bool = False
    """It hands the call to torch's compiler, as each slow check may."""
    cpu_suffices: bool = False
    """It can find no device mistake that `forward` misses, so sim would only repeat cpu."""
    devices: int = 1
    echoes: tuple[str, ...] = ()
    """The checks whose failure would make this one fail too."""

    @property
    def slow(self) -> bool:
        return self.cost != "cheap"

    def runs_on(self, backend: Backend) -> bool:
        return backend.lacks.isdisjoint(self.needs) and (self.on is None or self.on(backend))

    def dtypes_of(self, case: Case) -> Sequence[torch.dtype]:
        if self.dtypes == "each":
            return case.dtypes
        if self.dtypes == "one":
            return [usual_dtype(case)]
        return [dtype for dtype in case.dtypes if dtype in self.dtypes]

    def modes_of(self, case: Case) -> Sequence[Mode]:
        modes = case.modes or MODES
        if self.mode == "each":
            return modes if case.modes or case.modes_differ is not False else modes[:1]
        if self.mode == "deployed":
            return ["eval" if "eval" in modes else "train"]
        if self.mode == "one":
            return modes[:1]
        return [mode for mode in modes if mode == self.mode]

    def takes(self, case: Case) -> bool:
        """By what the case declares."""
        if self.run in case.checks:
            return True
        if self.about != "call" and function_behind(case.factory) is not None:
            return False
        if self.about == "constructor" and module_behind(case.factory) is not None:
            return False
        chosen = case.only is None or self.name in case.only
        return chosen and (case.raises is not None) == (self.name == "errors")


def check(name: str = "", **where: Any) -> Callable[[Callable[[Trial], None]], Check]:
    """`where` holds the fields of `Check`. The name is the function's unless given."""
    return lambda run: Check(run, name or run.__name__, **where)


def maybe_deliberate(trial: Trial) -> type[Fault]:
    """An advisory; but a case with a reference pins its module down, so there a failure."""
    return Fault if trial.case.reference else Advisory


def is_accelerator(backend: Backend) -> bool:
    return backend.device != "cpu"


def is_plain_cpu(backend: Backend) -> bool:
    return backend.device == "cpu" and not (backend.context or backend.step)


def is_real(backend: Backend) -> bool:
    return backend.device != "sim"


def has_parameters(case: Case) -> bool:
    return bool(trainable(Trial(case).construct()))


def varying_inputs(case: Case) -> list[Tensor]:
    return list(Trial(sized(case)).drawn.varying.values())
