"""Which cells a set of cases has. That never depends on the hardware."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, NamedTuple

import torch

from modtests.case import MODES, Case, Mode
from modtests.devices.dtypes import dtype_name
from modtests.devices.gaps import has_dtype
from modtests.engine.trial import Trial
from modtests_ci.backends import Backend


@dataclass(frozen=True, slots=True, eq=False)
class Check:
    """One promise, and where it is put to the test."""

    run: Callable[[Trial], None]
    name: str
    _: KW_ONLY
    applies: Callable[[Case], object] | None = None
    on: Callable[[Backend], bool] | None = None
    dtypes: tuple[torch.dtype, ...] | Literal["each", "one"] = "each"
    mode: Mode | Literal["each", "one"] = "each"
    dealt: bool = False
    """A module's cases are dealt out over the dtypes, as in pairwise testing: each case meets one
    dtype, and each dtype at least one case."""
    slow: bool = False
    cpu_suffices: bool = False
    """It can find no device mistake that `forward` misses, so sim would only repeat cpu."""
    devices: int = 1
    echoes: tuple[str, ...] = ()
    """The checks whose failure would make this one fail too."""

    def dtypes_of(self, case: Case) -> Sequence[torch.dtype]:
        if self.dtypes == "each":
            return case.dtypes
        if self.dtypes == "one":
            return [torch.float32] if torch.float32 in case.dtypes else case.dtypes[:1]
        return [dtype for dtype in case.dtypes if dtype in self.dtypes]

    def modes_of(self, case: Case) -> Sequence[Mode]:
        modes = case.modes or MODES
        if self.mode == "each":
            return modes if case.modes or case.modes_differ is not False else modes[:1]
        if self.mode == "one":
            return modes[:1]
        return [mode for mode in modes if mode == self.mode]

    def takes(self, case: Case) -> bool:
        """By what the case declares."""
        if self.run in case.checks:
            return True
        chosen = case.only is None or self.name in case.only
        return chosen and (case.raises is not None) == (self.name == "errors")


@dataclass(frozen=True, slots=True, eq=False)
class Family:
    """The cases of one module."""

    name: str
    cases: tuple[Case, ...]
    checks: tuple[Check, ...]


class Cell(NamedTuple):
    family: Family
    check: Check
    backend: Backend
    dtype: torch.dtype
    mode: Mode

    @property
    def axes(self) -> dict[str, str]:
        return {
            "module": self.family.name,
            "check": self.check.name,
            "device": self.backend.name,
            "dtype": dtype_name(self.dtype),
            "mode": self.mode,
        }

    @property
    def id(self) -> str:
        devices = self.check.devices
        return "-".join(self.axes.values()) + (f"-{devices}devices" if devices > 1 else "")

    def cases(self) -> list[Case]:
        check = self.check
        cases = [
            case
            for case in self.family.cases
            if check.takes(case)
            and self.dtype in check.dtypes_of(case)
            and self.mode in check.modes_of(case)
            and _applies(check, case)
        ]
        if not check.dealt:
            return cases
        hand = [case for turn, case in enumerate(cases) if self._is_dealt(case, turn)]
        return hand or cases[:1]

    def _is_dealt(self, case: Case, turn: int) -> bool:
        dtypes = [dtype for dtype in case.dtypes if has_dtype(self.backend, dtype)]
        # A case with a known failure goes everywhere, so that the failure is sure to be met.
        return bool(case.xfail) or dtypes[turn % len(dtypes)] == self.dtype


def cells_of(family: Family, backends: Sequence[Backend], slow: bool) -> Iterator[Cell]:
    for check in family.checks:
        chosen = [backend for backend in backends if check.on is None or check.on(backend)]
        if not chosen or (check.slow and not slow):
            continue
        places = _places(check, family.cases)
        for backend in chosen:
            for dtype, mode in places:
                if has_dtype(backend, dtype):
                    yield Cell(family, check, backend, dtype, mode)


def _places(check: Check, cases: Sequence[Case]) -> list[tuple[torch.dtype, Mode]]:
    places: dict[tuple[torch.dtype, Mode], None] = {}
    settled = set()
    for case in cases:
        kind = (case.dtypes, case.modes, case.modes_differ)
        if kind not in settled and check.takes(case) and _applies(check, case):
            settled.add(kind)
            modes = check.modes_of(case)
            places |= {(dtype, mode): None for dtype in check.dtypes_of(case) for mode in modes}
    return list(places)


def _applies(check: Check, case: Case) -> bool:
    return check.applies is None or _ask(check.applies, case)


@functools.lru_cache(maxsize=8192)
def _ask(applies: Callable[[Case], object], case: Case) -> bool:
    try:
        return bool(applies(case))
    except Exception:  # A case that cannot be built gets its cells, and fails in them.
        return True
