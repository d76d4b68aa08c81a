"""Whether a fault of a module may be that of a part of it, which has cells of its own."""

import contextlib
from dataclasses import replace

import torch

from modtests.cells.cell import Cell
from modtests.cells.pytest_habits import run_check
from modtests.engine.diagnosis.stand_ins import standing_in
from modtests.engine.faults import Accepted, Advisory, Fault, Unchecked, as_fault
from modtests.engine.trials import runs
from modtests.engine.trials.trial import Trial
from modtests_ci.wording import listed


def share_blame(cell: Cell, trial: Trial, fault: Fault) -> tuple[tuple[str, ...], Fault | None]:
    """The parts whose findings may explain the fault, and any fault of the module's own behind it.

    An error or a line can be held against the parts' findings as it is. Wrong numbers cannot, so
    they are put down to the parts only if the check passes with stand-ins for those.
    """
    parts = _parts(cell, trial)
    first = fault.finding()
    is_located, names = bool(first.line or first.raised), tuple(sorted(parts))
    if not parts or cell.check.slow or (is_located and isinstance(fault, Advisory)):
        return names * is_located, None
    with standing_in(set(parts.values())) as hollow:
        twin = replace(trial, alter=hollow, remarks=[], tried=set())
        try:
            run_check(cell.check, twin)
        except (Accepted, Unchecked):
            return names * is_located, None
        except Exception as error:
            other = as_fault(error)
        else:
            return names, None
        if isinstance(other, Advisory) and not isinstance(fault, Advisory):
            return names, None
        second = other.finding()
        is_alike = type(other.error) is type(fault.error) and other.cause == fault.cause
        if is_located and is_alike and second.line not in ("", first.line) and _runs(twin):
            doing = f"With stand-ins for its {listed(sorted(set(parts.values())))}"
            return names, other.but(symptom=": ".join(filter(None, (doing, other.symptom))))
    return names * is_located, None


def _parts(cell: Cell, trial: Trial) -> dict[str, str]:
    """The names of the classes, by those of their families. A reference pins the whole down."""
    if cell.family.neighbours and trial.case.reference is None:
        with contextlib.suppress(Exception):
            _, *inner = map(type, trial.construct().modules())
            held = {kind.__name__ for kind in inner if not kind.__module__.startswith("torch.")}
            return {name: kind for name, kind in cell.family.neighbours.items() if kind in held}
    return {}


def _runs(trial: Trial) -> bool:
    """Whether the stand-ins fit at all."""
    try:
        runs.run(trial.widened(torch.float32))
    except Exception:
        return False
    return True
