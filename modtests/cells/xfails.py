"""Which of a case's `Xfail`s apply to a cell, as known failures."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

from modtests.case import OTHER_CHECKS, Xfail, as_tuple
from modtests.cells.cell import Cell
from modtests.devices.predictions import names_of
from modtests.engine.faults import Fault, Mismatch, Remark, as_fault
from modtests.engine.trials.trial import Known, Trial
from modtests_ci.known import KnownFailure
from modtests_ci.records.finding import type_name


def known_failures(cell: Cell, trial: Trial) -> Iterator[KnownFailure]:
    """Those that hold for the check as a whole."""
    for xfail in _applying(cell, trial):
        if not xfail.when and (_names(xfail, cell) or OTHER_CHECKS in as_tuple(xfail.check)):
            yield _known_failure(xfail, strict=_names(xfail, cell) and _is_confirmed(xfail, cell))


def predictions(cell: Cell, trial: Trial) -> Iterator[str]:
    """The reasons of those among them that would be strict, had they been seen on this backend."""
    for xfail in _applying(cell, trial):
        if not xfail.when and _names(xfail, cell) and not _is_confirmed(xfail, cell):
            yield xfail.reason


def known_in_variations(cell: Cell, trial: Trial) -> Iterator[Known]:
    """An Xfail of any check covers the same error in a check that varies the case."""
    wrapping = {check.name for check in cell.family.checks if check.wraps}
    for xfail in _applying(cell, trial):
        if xfail.check and set(as_tuple(xfail.check)) <= wrapping:
            continue
        named, covers = _names(xfail, cell), _covering(xfail, cell)
        if not (named or xfail.when or xfail.raises or xfail.match):
            covers = _same_as_in(as_tuple(xfail.check), cell, trial)
        when = {} if OTHER_CHECKS in as_tuple(xfail.check) else xfail.when or {}
        witness = xfail.when if named else None
        yield Known(xfail.reason, covers, when, witness, _is_confirmed(xfail, cell))


def _applying(cell: Cell, trial: Trial) -> Iterator[Xfail]:
    for xfail in trial.case.xfail:
        names = {cell.backend.name} if xfail.confirmed_on is None else names_of(cell.backend)
        pairs = (xfail.dtype, {cell.dtype}), (xfail.backend, names), (xfail.mode, {cell.mode})
        if all(not wanted or set(as_tuple(wanted)) & actual for wanted, actual in pairs):
            yield xfail


def _is_confirmed(xfail: Xfail, cell: Cell) -> bool:
    return xfail.confirmed_on is None or cell.backend.name in as_tuple(xfail.confirmed_on)


def _names(xfail: Xfail, cell: Cell) -> bool:
    return not xfail.check or cell.check.name in as_tuple(xfail.check)


def _known_failure(xfail: Xfail, strict: bool) -> KnownFailure:
    raises = tuple(map(type_name, as_tuple(xfail.raises or ())))
    return KnownFailure(xfail.reason, raises, xfail.match, "Remove or narrow that Xfail." * strict)


def _covering(xfail: Xfail, cell: Cell) -> Callable[[Fault], bool]:
    entry = _known_failure(xfail, strict=False)
    return lambda fault: entry.covers(fault.finding(check=cell.check.name))


def _same_as_in(names: tuple[str, ...], cell: Cell, trial: Trial) -> Callable[[Fault], bool]:
    """For an Xfail that names no error: its own checks are run to see which one it means."""

    @functools.cache
    def theirs() -> list[Fault]:
        found = []
        for check in (each for each in cell.family.checks if each.name in names):
            try:
                check.run(replace(trial, remarks=[], tried=set()))
            except Exception as error:
                if isinstance(error, Fault) or not isinstance(error, Remark):
                    found.append(as_fault(error))
        return found

    def is_same(one: Fault, other: Fault) -> bool:
        if one.error or other.error:
            lines = one.finding().line, other.finding().line
            return type(one.error) is type(other.error) and lines[0] == lines[1]
        if isinstance(one, Mismatch) and isinstance(other, Mismatch):
            return True
        return bool(one.cause) and one.cause == other.cause

    return lambda fault: any(is_same(fault, each) for each in theirs())
