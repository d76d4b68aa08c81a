"""`modtests.suite`: cases as pytest tests, one a cell."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from modtests.case import Case
from modtests.devices.selection import backends_for
from modtests.engine.cells import Cell, Family, cells_of
from modtests.engine.factories import describe
from modtests.engine.families import families_of
from modtests.engine.outcomes import Outcome, run_cell
from modtests.engine.randomness import isolated
from modtests_ci.plugin.entry import DEVICES_MARK
from modtests_ci.plugin.identity import AXES_MARK, seed_of


class AdvisoryWarning(UserWarning):
    """A module does something that may be a fault, or a deliberate choice."""


@dataclass(frozen=True, slots=True, repr=False)
class Suite:
    families: list[Family]
    strict: bool

    def items(self, parent: pytest.Collector, name: str) -> list[pytest.Item]:
        backends = backends_for(parent.config)
        slow = self.strict or parent.config.option.mt_slow
        with isolated():
            cells = [cell for family in self.families for cell in cells_of(family, backends, slow)]
        return [
            CellItem.from_parent(parent, name=f"{name}[{cell.id}]", cell=cell, strict=self.strict)
            for cell in cells
        ]


def suite(*cases: Case, strict: bool = False) -> Suite:
    """Assign it to a name that starts with `test`, in a test file: `test_layers = suite(...)`.

    An advisory is a warning. With `strict` it is a failure, and the slow checks run too, as they
    do under `--mt-slow`.
    """
    with isolated():
        return Suite(families_of(cases), strict)


class CellItem(pytest.Item):
    """Not a `pytest.Function`: a cell uses no fixture, and this is several times cheaper."""

    def __init__(self, *, cell: Cell, strict: bool, **node: Any) -> None:
        super().__init__(**node)
        self.cell, self.strict = cell, strict
        self.add_marker(getattr(pytest.mark, AXES_MARK).with_args(**cell.axes))
        if cell.check.devices > 1:
            self.add_marker(getattr(pytest.mark, DEVICES_MARK)(cell.check.devices))

    def runtest(self) -> None:
        outcomes = run_cell(self.cell, seed_of(self))
        having = {o.status: [x for x in outcomes if x.status == o.status] for o in outcomes}
        advisories = having.get("advisory", [])
        if failures := having.get("failed", []) + advisories * self.strict:
            raise AssertionError(_explain(failures))
        if advisories:
            warnings.warn(AdvisoryWarning(_explain(advisories)), stacklevel=1)
        if "xfailed" in having:
            pytest.xfail(having["xfailed"][0].message)
        if having.keys() == {"skipped"}:
            pytest.skip(outcomes[0].message)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        is_ours = excinfo.type in (AssertionError, pytest.xfail.Exception)
        return super().repr_failure(excinfo, "value" if is_ours else style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def _explain(outcomes: list[Outcome]) -> str:
    return "\n\n".join(f"{describe(o.case, o.cell.family.name)}: {o.message}" for o in outcomes)
