"""`modtests repro`."""

import contextlib
import io
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from modtests.cli import options
from modtests.cli.output import say
from modtests_ci.backends import BUILT_IN
from modtests_ci.config import load_config
from modtests_ci.errors import UsageError, suggest
from modtests_ci.merge import merge
from modtests_ci.records.finding import Kind
from modtests_ci.records.outcome import TROUBLED
from modtests_ci.records.plan import is_cell
from modtests_ci.records.summary import Result
from modtests_ci.seeds import derive_seed
from modtests_ci.text import clip, printable
from modtests_ci.wording import first_line, listed

if TYPE_CHECKING:
    from modtests.cells.cell import Family

_CATALOGUE = "modtests/suites/test_modules.py"
_FAULTS: tuple[Kind, ...] = ("failure", "known", "advisory")
"""The kinds of finding that may have a script, the gravest first."""


@click.command(short_help="Print a script that shows a cell's fault without modtests.")
@click.argument("id", type=options.test_id)
@click.option(
    "--backend",
    "only",
    metavar="NAME",
    help="The backend whose result to use, if several ran the test.",
)
@options.recorded_variant
@options.recorded
def repro(id: str, only: str | None, recorded_variant: str | None, out: Path) -> None:
    """Print a Python script that shows the fault of a cell without modtests.

    ID is the id of a test in a recorded run, or the part of that id in brackets. The cell may have
    failed, be a known failure, or have an advisory.
    """
    summary = merge([out])
    if not summary.tests:
        cause = " ".join(error.message for error in summary.errors)
        raise UsageError(f"{out} holds no results. {cause} --from names the folder of a run.")
    tests = _named(summary.tests, id)
    tests = _narrowed(tests, "backend", only and only.casefold())
    test = _narrowed(tests, "variant", recorded_variant)[0]
    faults = [each for kind in _FAULTS for each in test.findings if each.kind == kind]
    scripts = [each for each in faults if each.script]
    if not faults and test.outcome not in (*TROUBLED, "xfailed"):
        raise UsageError(f"{test.id} did not fail: its outcome is {test.outcome}.")
    if not scripts:
        why = "one is written when a check finds a fault in a module"
        # The first release recorded no findings. A cell that crashed would end this process.
        is_old = is_cell(test.axes) and not faults and test.last_failure.outcome == "failed"
        if is_old or any(each.check for each in faults):
            with contextlib.redirect_stdout(io.StringIO()):  # The module may print.
                script, why = _written_now(test, summary.seed or 0)
            if script:
                click.echo(printable(script).rstrip("\n"))
                return
        replay = f" To replay it with modtests: {test.command}" if test.command else ""
        raise UsageError(f"There is no script for {test.id}: {why}.{replay}")
    click.echo(printable(scripts[0].script).rstrip("\n"))
    # Cases that fail with the same error would only repeat it.
    for other in (each for each in scripts if first_line(each) != first_line(scripts[0])):
        say(f"report.html has a script for {other.case} too: {clip(first_line(other), 200)}")


def _written_now(test: Result, seed: int) -> tuple[str, str]:
    """A script, or else why there is none. A run spends no time on those of known failures."""
    from modtests.cells.cell import cells_of
    from modtests.cells.execution import run_cell

    backend = BUILT_IN.get(test.backend) or load_config(Path.cwd()).find_backend(test.backend)
    families = (each for each in _families_in(test.id) if each.name == test.axes.get("module"))
    cells = (
        cell
        for each in families
        for cell in cells_of(each, [backend], slow=True, thorough=False, named=True)
    )
    if not (cell := next((cell for cell in cells if cell.id == _cell(test)), None)):
        return "", "its cell has to run again, and is not found from this folder"
    results = run_cell(cell, derive_seed(seed, test.id), scripted=_FAULTS)
    found = [(each.finding, each.no_script) for each in results if each.finding]
    ranked = [pair for kind in (*_FAULTS, "unchecked") for pair in found if pair[0].kind == kind]
    script = next((finding.script for finding, _ in ranked if finding.script), "")
    reasons = (reason or first_line(finding).rstrip(".") for finding, reason in ranked)
    return script, next(reasons, "its cell passed when it ran again")


def _families_in(id: str) -> list["Family"]:
    import pytest

    from modtests import catalogue
    from modtests.cells.families import families_of
    from modtests.collect import CellItem

    file, _, name = id.partition("[")[0].partition("::")
    if file.endswith(_CATALOGUE):
        return families_of(list(catalogue.cases()))
    found: list[Family] = []

    class Gatherer:
        def pytest_itemcollected(self, item: pytest.Item) -> None:
            if isinstance(item, CellItem) and item.name.partition("[")[0] == name.split("::")[-1]:
                found.append(item.cell.family)

    if Path(file).is_file():
        pytest.main(["--collect-only", str(Path(file).absolute())], [Gatherer()])
    return list(dict.fromkeys(found))


def _named(tests: Sequence[Result], id: str) -> list[Result]:
    """One test, on each backend and variant that has it."""
    cell = id.strip().removeprefix("[").removesuffix("]").casefold()
    found = [test for test in tests if test.id == id.strip()]
    found = found or [test for test in tests if test.axes and _cell(test).casefold() == cell]
    if not found:
        # A mistyped id is most likely that of a test which failed.
        likely = [test for test in tests if test.outcome != "passed" or test.findings] or tests
        names = (test.id if "::" in id or not test.axes else _cell(test) for test in likely)
        raise UsageError(f"This run has no test {clip(id, 300)!r}. {suggest(id, names)}")
    if len(ids := sorted({test.id for test in found})) > 1:
        raise UsageError(f"Several tests have that cell. Give one whole id: {listed(ids)}")
    return found


def _cell(test: Result) -> str:
    return test.id.rpartition("::")[2].partition("[")[2].removesuffix("]") or test.id


def _narrowed(tests: list[Result], field: str, wanted: str | None) -> list[Result]:
    values = sorted({getattr(test, field) for test in tests})
    if wanted in values or (wanted is None and len(values) == 1):
        return [test for test in tests if wanted in (None, getattr(test, field))]
    choices = ", ".join(map(repr, values))
    raise UsageError(f"Choose a {field} that ran {tests[0].id} with --{field}: {choices}.")
