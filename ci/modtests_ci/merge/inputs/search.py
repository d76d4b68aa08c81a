"""Finds plans, journals and JUnit files under the given folders, files and globs."""

import glob
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from modtests_ci.merge.inputs.junit.stream import is_ours
from modtests_ci.merge.parts import incomplete
from modtests_ci.namesakes import places_aside
from modtests_ci.records.journal import JOURNAL_FILE
from modtests_ci.records.plan import PLAN_FILE
from modtests_ci.records.summary import SUMMARY_FILE, Error

_PRIVATE_FOLDER = ".modtests"
"""Holds history, and reruns with plans of their own."""
_RECORDS = (PLAN_FILE, JOURNAL_FILE)


@dataclass(frozen=True, slots=True)
class InputFile:
    path: Path
    under: Path | None = None
    """The given folder in which it was found; `None` for a file that was named itself."""


@dataclass(frozen=True, slots=True)
class Inputs:
    plans: tuple[InputFile, ...]
    journals: tuple[InputFile, ...]
    junit: tuple[InputFile, ...]
    errors: tuple[Error, ...]


def find_inputs(paths: Sequence[str | Path]) -> Inputs:
    errors: list[Error] = []
    files: dict[str, InputFile] = {}
    for given in paths:
        matches = _expand(given)
        if not matches:
            errors.append(
                incomplete(f"There is nothing at {given}. Check the path, and the download.")
            )
        for path in matches:
            if path.suffix.casefold() == ".zip" and not os.path.isdir(path):  # noqa: PTH112
                errors.append(
                    incomplete(f"{path} is a zip archive. Unpack it, and name that folder.")
                )
                continue
            for found in _search(path, errors) if os.path.isdir(path) else _named(path):  # noqa: PTH112
                files.setdefault(os.path.realpath(found.path), found)
    plans = tuple(found for found in files.values() if found.path.name == PLAN_FILE)
    journals = tuple(
        _placed(found, plans) for found in files.values() if found.path.name == JOURNAL_FILE
    )
    junit = tuple(found for found in files.values() if found.path.name not in _RECORDS)
    return Inputs(plans, journals, junit, tuple(errors))


def _expand(given: str | Path) -> list[Path]:
    """A path that exists is never a pattern, whatever brackets its name holds."""
    if os.path.lexists(given):
        return [Path(given)]
    return [Path(match) for match in sorted(glob.glob(str(given), recursive=True))]  # noqa: PTH207


def _named(path: Path) -> Iterator[InputFile]:
    yield InputFile(path)
    plan = path.with_name(PLAN_FILE)
    if path.name == JOURNAL_FILE and plan.exists():
        yield InputFile(plan)


def _placed(journal: InputFile, plans: Sequence[InputFile]) -> InputFile:
    """A journal that was named itself belongs to the outermost plan given around it."""
    if journal.under:
        return journal
    folders = {plan.path.parent for plan in plans}
    around = (folder for folder in reversed(journal.path.parents) if folder in folders)
    return InputFile(journal.path, next(around, None))


def _search(top: Path, errors: list[Error]) -> Iterator[InputFile]:
    def unreadable(error: OSError) -> None:
        errors.append(incomplete(f"Cannot read the folder {error.filename}: {error.strerror}."))

    seen = set()
    for folder, subfolders, names in os.walk(top, onerror=unreadable, followlinks=True):
        seen.add(os.path.realpath(folder))
        subfolders[:] = sorted(
            name
            for name in subfolders
            if name != _PRIVATE_FOLDER and os.path.realpath(Path(folder, name)) not in seen
        )
        # Beside our records, a JUnit file of ours is only a view of them.
        has_records = not {*_RECORDS, SUMMARY_FILE}.isdisjoint(names)
        for name in sorted(names):
            path = Path(folder, name)
            is_xml = name.casefold().endswith(".xml") and not name.startswith("._")  # macOS's
            if name in _RECORDS or (is_xml and not (has_records and is_ours(path))):
                yield InputFile(path, top)
            elif is_xml and (displaced := _displaced_by(path)):
                yield InputFile(displaced, top)


def _displaced_by(ours: Path) -> Path | None:
    """Another producer's file that lay here. Without it, a second merge would lose its failures."""
    kept = list(itertools.takewhile(Path.exists, places_aside(ours)))
    plan = ours.with_name(PLAN_FILE)
    if not kept or (plan.exists() and plan.stat().st_mtime > kept[-1].stat().st_mtime):
        return None
    return kept[-1]
