"""`modtests.check`: the cells of some cases, run here and now, without pytest."""

import contextlib
import gc
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from modtests.case import Case, as_tuple
from modtests.cells.cell import Cell, cells_of
from modtests.cells.execution import Result, run_cell
from modtests.cells.families import families_of
from modtests.checks import ADVISING
from modtests.devices.access import use
from modtests.devices.dtypes import dtype_name
from modtests.devices.presence import count_devices
from modtests.engine.trials.randomness import isolated
from modtests.engine.wrappers import ranks
from modtests.report import Report, report_of
from modtests_ci.backends import BUILT_IN, Backend
from modtests_ci.config import load_config
from modtests_ci.errors import UsageError
from modtests_ci.plugin.filters import select
from modtests_ci.seeds import derive_seed


def check(
    *cases: Case,
    strict: bool = False,
    slow: bool | None = None,
    backends: Sequence[str] = ("cpu", "sim"),
    checks: Sequence[str] = (),
    dtypes: Sequence[torch.dtype | str] = (),
    seed: int = 0,
) -> Report:
    """Run the checks, and leave generators and torch's settings as they were.

    `strict` makes advisories failures; those of a check for accelerators, such as `host_sync`, only
    if `checks` has its whole name. `slow` adds the checks that cost seconds; by default they run
    if `checks` names them, and `compile` in a strict run too. `checks` and `dtypes` keep only some
    cells, by whole names in any letter case, with `*` as a wildcard.
    """
    chosen = [_backend(name) for name in dict.fromkeys(as_tuple(backends))]
    wanted = {
        "check": as_tuple(checks),
        "dtype": tuple(d if isinstance(d, str) else dtype_name(d) for d in as_tuple(dtypes)),
    }
    thorough = bool(slow)
    slow = (strict or bool(checks)) if slow is None else slow
    are_named = any(pattern != "*" for pattern in as_tuple(checks))
    with isolated():
        cells = [
            cell
            for family in families_of(cases)
            for cell in cells_of(family, chosen, slow, thorough, are_named)
        ]
    filters = {axis: patterns for axis, patterns in wanted.items() if patterns}
    kept = select([cell.axes for cell in cells], filters) if cells else []
    cells = _without_repeats(list(itertools.compress(cells, kept)))
    if not cells:
        raise UsageError("No check applies, so nothing would be checked. Widen only= or backends=.")
    results: list[Result] = []
    for backend in chosen:
        # Once for all its cells, since setting a device up has a cost.
        with use(backend), _older_objects_frozen(), contextlib.ExitStack() as after:
            after.callback(ranks.end)
            for cell in (cell for cell in cells if cell.backend == backend):
                results += run_cell(cell, derive_seed(seed, cell.id))
    named = {name.casefold() for name in as_tuple(checks)}
    heeded = {c.check.name for c in cells if c.check not in ADVISING or c.check.name in named}
    return report_of(results, heeded if strict else set())


@contextlib.contextmanager
def _older_objects_frozen() -> Iterator[None]:
    """Spares the garbage collector a walk through all of torch, a tenth of a small check's time."""
    with contextlib.ExitStack() as undo:
        if not gc.get_freeze_count():
            gc.freeze()
            undo.callback(gc.unfreeze)
        yield


def _backend(name: str) -> Backend:
    backend = BUILT_IN.get(name) or load_config(Path.cwd()).find_backend(name)
    count_devices(backend)
    return backend


def _without_repeats(cells: list[Cell]) -> list[Cell]:
    """When cpu runs too, keep of sim only the cells that can show a tensor on the wrong device."""
    if not any(cell.backend.device == "cpu" for cell in cells):
        return cells
    first = {(cell.family, cell.check): cell for cell in reversed(cells)}

    def adds(cell: Cell) -> bool:
        lead = first[cell.family, cell.check]
        return not cell.check.cpu_suffices and (
            cell.dtype == lead.dtype
            or (cell.check.name == "forward" and cell.mode == lead.mode)
            or (cell.check.dealt and len(cell.family.cases) > 1)
        )

    return [cell for cell in cells if cell.backend.device != "sim" or adds(cell)]
