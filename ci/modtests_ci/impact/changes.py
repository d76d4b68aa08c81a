"""Which nodes of a map a changed file touches. Pure. What it cannot place touches the session."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

from modtests_ci.impact import nodes
from modtests_ci.impact.syntax import Outline, outline

_PROSE = re.compile(
    r".*\.(md|rst|adoc)"
    r"|(.*/)?(LICEN[CS]E|COPYING|NOTICE|AUTHORS|CHANGELOG|CHANGES|README|CODEOWNERS)(\.txt)?"
    r"|(.*/)?(CITATION\.cff|\.gitignore|\.editorconfig|\.pre-commit-config\.yaml)"
    r"|docs?/.*\.(png|jpe?g|gif|svg)",
    re.IGNORECASE,
)
_ASIDE = re.compile(r"(docs?|examples|scripts|benchmarks)/.*")
"""Python files here are taken not to be built into anything."""


class Touch(NamedTuple):
    node: str
    why: str


@dataclass(frozen=True, slots=True)
class File:
    path: str
    old: bytes | None
    new: bytes | None
    imported: bool
    """It was seen being imported, so the map knows who ran each of its functions."""
    holds_tests: bool


def is_compared(path: str) -> bool:
    """Whether it is Python or prose. Any other file may be built, or read by native code."""
    return path.endswith(".py") or _PROSE.fullmatch(path) is not None


def touches(file: File) -> Iterator[Touch]:
    """Of a file that `is_compared`."""
    path = file.path
    event = "is gone" if file.new is None else "is new" if file.old is None else "changed"
    why = f"{path} {event}"
    if not path.endswith(".py"):
        if file.new is None:
            yield Touch(nodes.SESSION, f"{why}, and any test may look for it")
        found = [Touch(path, why)]
    else:
        old, new = (outline(source or b"") for source in (file.old, file.new))
        if old is None or new is None:
            yield Touch(nodes.SESSION, f"{why}, and cannot be compared as Python")
            return
        found = list(_of_python(file, old, new, why))
        for name in _unlike(old.texts, new.texts):
            what = f"the text of {name} changed in {path}, and is read"
            yield Touch(nodes.text(nodes.function(path, name)), what)
    yield from found
    yield Touch(nodes.text(path), f"{why}, and is read")
    if found or file.old == file.new:  # Then its mode has changed.
        yield Touch(nodes.PROCESS, f"{why}, and another process may use it")
    if event != "changed":
        for folder in PurePosixPath(path).parents:
            yield Touch(nodes.listing("/".join(folder.parts)), f"{why} in a folder that is listed")


def _of_python(file: File, old: Outline, new: Outline, why: str) -> Iterator[Touch]:
    path, came_or_went = file.path, None in (file.old, file.new)
    if (old.top, old.bodies) == (new.top, new.bodies) and not came_or_went:
        return
    is_aside = _ASIDE.fullmatch(path) and not file.imported
    if PurePosixPath(path).name == "conftest.py":
        yield Touch(nodes.SESSION, f"{why}, and any test may depend on it")
    elif is_aside and not file.holds_tests:
        yield Touch(path, why)
    elif old.effects != new.effects:
        yield Touch(nodes.SESSION, f"{why}, with code whose effect may last beyond its import")
    elif file.holds_tests and (came_or_went or not file.imported):
        yield Touch(path, why)
    elif came_or_went:
        yield Touch(nodes.SESSION, f"{why}, and any import may be affected")
    elif not file.imported:
        yield Touch(nodes.SESSION, f"{why}, and the map does not show how it is used")
    else:
        for name in _unlike(old.bodies, new.bodies):
            yield Touch(nodes.function(path, name), f"{name} changed in {path}")
        if old.top != new.top:
            yield Touch(path, f"{path} changed outside the bodies of its functions")


def _unlike(old: dict[str, str], new: dict[str, str]) -> list[str]:
    return sorted(name for name in old if old[name] != new.get(name))
