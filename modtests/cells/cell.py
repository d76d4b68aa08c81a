"""Which cells a set of cases has. That never depends on the hardware."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from modtests.case import Case, Mode
from modtests.devices.dtypes import dtype_name
from modtests.devices.gaps import has_dtype
from modtests.engine.trials.checks import Check
from modtests_ci.backends import Backend


@dataclass(frozen=True, slots=True, eq=False)
class Family:
    """The cases of one module."""

    name: str
    cases: tuple[Case, ...]
    checks: tuple[Check, ...]
    neighbours: Mapping[str, str] = field(default_factory=dict)
    """The other families that are checked with it, each with the name of its class."""


class Cell(NamedTuple):
    family: Family
    check: Check
    backend: Backend
    dtype: torch.dtype
    mode: Mode
    thorough: bool = False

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


def cells_of(
    family: Family, backends: Sequence[Backend], slow: bool, thorough: bool, named: bool = False
) -> Iterator[Cell]:
    """`slow` adds the slow checks, and `thorough` has the varied ones go further.

    The dear checks also need a thorough run, or one in which checks are `named`.
    """
    affordable = {"cheap": True, "slow": slow, "dear": slow and (thorough or named)}
    for check in family.checks:
        chosen = [backend for backend in backends if check.runs_on(backend)]
        if not chosen or not affordable[check.cost]:
            continue
        places = _places(check, family.cases)
        for backend in chosen:
            for dtype, mode in places:
                if has_dtype(backend, dtype):
                    yield Cell(family, check, backend, dtype, mode, thorough)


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
