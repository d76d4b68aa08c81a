"""Where the baseline lies, and how it is spelled. Equal entries give equal bytes."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from modtests_ci.baseline.entries import Cell, Entry, Place, Search, Varied
from modtests_ci.errors import UsageError, suggest
from modtests_ci.project import read_project
from modtests_ci.records.formats import FORMAT, NewerFormat
from modtests_ci.saving import save
from modtests_ci.text import toml_string

BASELINE_FILE = "modtests-baseline.toml"

_ROOTS = (BASELINE_FILE, "pyproject.toml", "pytest.ini", "pytest.toml")
_HEADER = f"""\
# Known failures. A test that is listed here is xfailed while it fails with that error.
# `modtests baseline` writes this file again from the last run. It keeps reasons, not comments.
format = {FORMAT}
"""
_WIDTH = 100

_Text = Annotated[str, Meta(pattern=r"\S")]


class _Table(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class _Row(_Table, frozen=True):
    """Every cell that has one of the words on each axis."""

    module: str
    checks: _Text
    dtypes: _Text
    modes: _Text
    varied: str = ""
    seed: int = 0
    slow: bool = False
    erratic: bool = False


class _Failure(_Table, frozen=True):
    error: _Text
    backend: _Text
    reason: str = ""
    tests: tuple[str, ...] = ()
    params: dict[str, tuple[str, ...]] = {}
    """By a test's id up to the bracket: what stands in the brackets."""
    cells: dict[str, tuple[_Row, ...]] = {}


class _Document(_Table, frozen=True):
    format: int = FORMAT
    failure: tuple[_Failure, ...] = ()


def find_baseline(start: Path) -> Path:
    """Its place, whether or not it exists: the root of the project in which `start` lies."""
    roots = (each for each in (start, *start.parents) if any((each / n).is_file() for n in _ROOTS))
    return next(roots, start) / BASELINE_FILE


def read_baseline(path: Path) -> list[Entry]:
    """An absent file has no entries."""
    content = read_project(path)
    if isinstance(found := content.get("format"), int) and found > FORMAT:
        raise NewerFormat(path, found)
    try:
        failures = msgspec.convert(content, _Document).failure
    except msgspec.ValidationError as error:
        raise UsageError(f"{path}: {error}. {_cure(str(error))}") from None
    return [
        Entry(backend, each.error.strip(), each.reason, frozenset(_places(each)))
        for each in failures
        for backend in _words(each.backend)
    ]


def write_baseline(entries: Iterable[Entry], path: Path) -> None:
    save([render(entries).encode()], path.resolve(), "Make its folder writable, with room.")


def render(entries: Iterable[Entry]) -> str:
    """Entries that differ only in their backend are written as one."""
    backends: defaultdict[tuple[str, str, str], set[str]] = defaultdict(set)
    for entry in entries:
        backends[entry.error, "".join(_listed(entry.places)), entry.reason].add(entry.backend)
    tables = (
        f"\n[[failure]]\nerror = {toml_string(error)}\nreason = {toml_string(reason)}\n"
        f"backend = {_joined(names)}\n{places}"
        for (error, places, reason), names in sorted(backends.items())
    )
    return _HEADER + "".join(tables)


def _cure(complaint: str) -> str:
    if unknown := re.search(r"unknown field `(.*?)`", complaint):
        holder = _Row if ".cells" in complaint else _Failure if "$." in complaint else _Document
        return suggest(unknown[1], holder.__struct_fields__)
    return "Correct that, or delete the file and run `modtests baseline`."


def _words(text: str) -> list[str]:
    return text.replace(",", " ").lower().split()


def _places(failure: _Failure) -> Iterator[Place]:
    yield from failure.tests
    for test, params in failure.params.items():
        yield from (f"{test}[{each}]" for each in params)
    for suite, rows in failure.cells.items():
        for row in rows:
            axes = itertools.product(_words(row.checks), _words(row.dtypes), _words(row.modes))
            kinds = tuple(sorted(_words(row.varied)))
            varied = Varied(kinds, Search(row.seed, row.slow)) if kinds else None
            for check, dtype, mode in axes:
                yield Cell(suite, row.module, check, dtype, mode, varied, row.erratic)


def _listed(places: Iterable[Place]) -> Iterator[str]:
    cells: defaultdict[str, list[Cell]] = defaultdict(list)
    functions: defaultdict[str, list[str]] = defaultdict(list)
    for place in places:
        if isinstance(place, Cell):
            cells[place.suite].append(place)
        else:
            functions[place.partition("[")[0] + "[" if place.endswith("]") else ""].append(place)
    many = {start: ids for start, ids in functions.items() if _are_params(start, ids)}
    if tests := sorted(t for start, ids in functions.items() if start not in many for t in ids):
        yield _array("tests", [*map(toml_string, tests)])
    for start, ids in sorted(many.items()):
        params = [*map(toml_string, sorted(each[len(start) : -1] for each in ids))]
        yield _array(f"params.{toml_string(start[:-1])}", _packed(params))
    for suite, its_cells in sorted(cells.items()):
        yield _array(f"cells.{toml_string(suite)}", sorted(_rows(its_cells)))


def _are_params(start: str, ids: Sequence[str]) -> bool:
    return bool(start) and len(ids) > 1 and all(each.startswith(start) for each in ids)


def _rows(cells: Iterable[Cell]) -> Iterator[str]:
    """Exactly these cells: dtypes with equal modes are joined, and then checks with equal both."""
    modes: defaultdict[tuple[str, str, str, str], set[str]] = defaultdict(set)
    for cell in cells:
        modes[cell.module, _extras(cell), cell.check, cell.dtype].add(cell.mode)
    dtypes: defaultdict[tuple[str, str, str, str], set[str]] = defaultdict(set)
    for (module, extras, check, dtype), names in modes.items():
        dtypes[module, extras, check, _joined(names)].add(dtype)
    checks: defaultdict[tuple[str, str, str, str], set[str]] = defaultdict(set)
    for (module, extras, check, its_modes), names in dtypes.items():
        checks[module, extras, _joined(names), its_modes].add(check)
    for (module, extras, its_dtypes, its_modes), names in checks.items():
        yield (
            f"{{ module = {toml_string(module)}, checks = {_joined(names)}, "
            f"dtypes = {its_dtypes}, modes = {its_modes}{extras} }}"
        )


def _extras(cell: Cell) -> str:
    extras = ", erratic = true" * cell.erratic
    if cell.varied:
        seed, slow = cell.varied.search
        extras += f", varied = {_joined(cell.varied.kinds)}, seed = {seed}{', slow = true' * slow}"
    return extras


def _joined(words: Iterable[str]) -> str:
    return toml_string(" ".join(sorted(words)))


def _packed(items: Sequence[str]) -> list[str]:
    lines = [items[0]]
    for item in items[1:]:
        if len(f"    {lines[-1]}, {item},") > _WIDTH:
            lines.append(item)
        else:
            lines[-1] += f", {item}"
    return lines


def _array(key: str, lines: Sequence[str]) -> str:
    if len(lines) == 1 and len(short := f"{key} = [{lines[0]}]") <= _WIDTH:
        return f"{short}\n"
    return f"{key} = [\n{''.join(f'    {line},{chr(10)}' for line in lines)}]\n"
