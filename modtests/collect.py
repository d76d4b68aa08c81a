"""`modtests.suite`: cases as pytest tests, one a cell."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from msgspec.structs import replace

from modtests.case import Case
from modtests.cells.cell import Cell, Family, cells_of
from modtests.cells.execution import run_cell
from modtests.cells.families import families_of
from modtests.checks import ADVISING
from modtests.devices.selection import backends_for
from modtests.engine.lines import ending_in_module
from modtests.engine.trials.randomness import isolated
from modtests_ci.plugin.entry import DEVICES_MARK
from modtests_ci.plugin.findings import FINDINGS
from modtests_ci.plugin.identity import AXES_MARK, seed_of
from modtests_ci.records.finding import Finding
from modtests_ci.wording import describe


class AdvisoryWarning(UserWarning):
    """A module does something that may be a fault, or a deliberate choice."""


@dataclass(frozen=True, slots=True, repr=False)
class Suite:
    families: list[Family]
    strict: bool

    def items(self, parent: pytest.Collector, name: str) -> list[pytest.Item]:
        backends = backends_for(parent.config)
        slow = parent.config.option.mt_slow
        with isolated():
            cells = [
                cell
                for family in self.families
                for cell in cells_of(family, backends, slow or self.strict, slow)
            ]
        # pytest 9.2 sets the brackets apart only in an id that it is given, and --lf needs that.
        return [
            CellItem.from_parent(
                parent,
                name=(own := f"{name}[{cell.id}]"),
                nodeid=f"{parent.nodeid}::{own}",
                cell=cell,
                strict=self.strict,
            )
            for cell in cells
        ]


def suite(*cases: Case, strict: bool = False) -> Suite:
    """Assign it to a name that starts with `test`, in a test file: `test_layers = suite(...)`.

    An advisory is a warning. With `strict` it is a failure, unless it is of a check for
    accelerators, and `compile` runs too. `--mt-slow` adds all the slow checks.
    """
    with isolated():
        return Suite(families_of(cases), strict)


class CellItem(pytest.Item):
    """Not a `pytest.Function`: a cell uses no fixture, and this is several times cheaper."""

    def __init__(self, *, cell: Cell, strict: bool, **node: Any) -> None:
        super().__init__(**node)
        self.cell, self.strict = cell, strict and cell.check not in ADVISING
        self.add_marker(getattr(pytest.mark, AXES_MARK).with_args(**cell.axes))
        if cell.check.devices > 1:
            self.add_marker(getattr(pytest.mark, DEVICES_MARK)(cell.check.devices))

    def runtest(self) -> None:
        results = run_cell(self.cell, seed_of(self), scripted=("failure", "advisory"))
        findings = [
            each for result in results for each in (result.finding, *result.remarks) if each
        ]
        if self.strict:
            findings = [replace(f, kind="failure") if f.kind == "advisory" else f for f in findings]
        self.stash[FINDINGS] = tuple(findings)
        having = {f.kind: [each for each in findings if each.kind == f.kind] for f in findings}
        if "failure" in having:
            errors = [result.error for result in results if result.error]
            if errors and self.config.getoption("usepdb", False):
                raise ending_in_module(errors[0])
            raise AssertionError(_explain(having["failure"]))
        if "advisory" in having:
            warnings.warn(AdvisoryWarning(_explain(having["advisory"])), stacklevel=1)
        if "known" in having:
            pytest.xfail(having["known"][0].reason)
        if all(result.finding and result.finding.kind == "unchecked" for result in results):
            pytest.skip(describe(findings[0]))

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        is_ours = excinfo.type in (AssertionError, pytest.xfail.Exception)
        return super().repr_failure(excinfo, "value" if is_ours else style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def _explain(findings: list[Finding]) -> str:
    return "\n\n".join(f"{finding.case}: {describe(finding)}" for finding in findings)
