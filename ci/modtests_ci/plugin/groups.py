"""Which tests must share a worker, and so a shard."""

from collections.abc import Iterator, Sequence

import pytest

from modtests_ci.plugin.identity import id_of
from modtests_ci.text import escaped

_STEP_MARKS = frozenset({"dependency", "depends", "incremental"})
"""Of pytest-dependency, of pytest-depends, and of the recipe in pytest's manual."""


def groups_of(items: Sequence[pytest.Item], dist: str) -> list[str | None]:
    """Each test's group. Tests that have a tie in common are in one, directly or through others."""
    marks = [[m for m in item.iter_markers() if m.name in _STEP_MARKS] for item in items]
    needed = {name for each in marks for mark in each for name in _needs(mark)}
    # With pytest-dependency a test needs no mark: it may call `depends`, or be marked by option.
    files = {
        item.path
        for item, own in zip(items, marks, strict=True)
        if any(mark.name == "dependency" for mark in own)
    }
    ties = []
    for item, own in zip(items, marks, strict=True):
        names = {item.nodeid, *(mark.kwargs.get("name") for mark in own)} & needed
        names.update(name for mark in own for name in _needs(mark))
        tie = [*_declared(item, dist), *(f"needs {name}" for name in names)]
        if own or item.path in files:
            tie.append(f"steps of {id_of(item).partition('::')[0]}")
        ties.append(tie)
    leaders: dict[str, str] = {}

    def leader(tie: str) -> str:
        while tie in leaders:
            tie = leaders[tie]
        return tie

    for first, *others in (sorted(set(map(leader, each))) for each in ties if len(each) > 1):
        leaders |= dict.fromkeys(others, first)
    return [escaped(leader(each[0])) if each else None for each in ties]


def _declared(item: pytest.Item, dist: str) -> Iterator[str]:
    """By `--dist loadfile` or `loadscope`, or else by `xdist_group`."""
    if dist in ("loadfile", "loadscope"):
        kinds = (pytest.Class, pytest.File) if dist == "loadscope" else pytest.File
        yield id_of(next((node for node in item.iter_parents() if isinstance(node, kinds)), item))
    elif marks := list(item.iter_markers("xdist_group")):
        names = {str(m.args[0] if m.args else m.kwargs.get("name", "default")) for m in marks}
        yield "_".join(sorted(names))


def _needs(mark: pytest.Mark) -> list[str]:
    """The names of the prerequisites that may lie in another file."""
    far = mark.kwargs.get("scope") in ("session", "package")
    names = mark.kwargs.get("depends" if far else "on") or ()
    return [names] if isinstance(names, str) else list(map(str, names))
