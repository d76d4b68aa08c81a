"""`--mt-module`, `--mt-check` and `--mt-dtype`."""

from collections.abc import Mapping, Sequence

from modtests_ci.errors import UsageError, suggest
from modtests_ci.patterns import matches_name
from modtests_ci.records.plan import Axes


def select(tests: Sequence[Axes], filters: Mapping[str, Sequence[str]]) -> list[bool]:
    """Which tests match some pattern on every filtered axis."""
    wanted = {axis: _resolve(axis, patterns, tests) for axis, patterns in filters.items()}
    kept = [all(axes.get(axis) in names for axis, names in wanted.items()) for axes in tests]
    if not any(kept):
        asked = " and ".join(f"{axis} {' or '.join(each)}" for axis, each in filters.items())
        raise UsageError(f"No test has {asked} together. Leave one filter out.")
    return kept


def _resolve(axis: str, patterns: Sequence[str], tests: Sequence[Axes]) -> set[str]:
    known = {axes[axis] for axes in tests if axis in axes}
    names: set[str] = set()
    for pattern in patterns:
        found = {name for name in known if matches_name(pattern, name)}
        if not found:
            raise UsageError(f"No test has the {axis} {pattern!r}. {suggest(pattern, known)}")
        names |= found
    return names
