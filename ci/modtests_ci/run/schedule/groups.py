"""Tests that belong together. Each may need what the earlier ones of its group left behind."""

from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple


class Step(NamedTuple):
    test: str
    prerequisite: bool = False
    """It runs only for the state that it leaves, and its result is not kept."""


class Groups:
    def __init__(self, names: Mapping[str, str]) -> None:
        """`names` has the group of each test that is in one, in the order of collection."""
        self.names = names
        self._members: dict[str, list[str]] = {}
        self._positions: dict[str, int] = {}
        for test, name in names.items():
            members = self._members.setdefault(name, [])
            self._positions[test] = len(members)
            members.append(test)

    def members(self, test: str) -> list[str]:
        """The test's whole group; the test alone if it is in none."""
        return self._members[self.names[test]] if test in self.names else [test]

    def together(self, one: str, other: str) -> bool:
        return one in self.names and self.names[one] == self.names.get(other)

    def steps(self, tests: Iterable[str], without: Container[str]) -> list[Step]:
        """`tests` in their order, each after the earlier ones of its group."""
        steps: list[Step] = []
        reached: dict[str, int] = {}
        for test in tests:
            if (name := self.names.get(test)) is not None:
                start, position = reached.get(name, 0), self._positions[test]
                earlier = self._members[name][start:position]
                steps += [Step(each, prerequisite=True) for each in earlier if each not in without]
                reached[name] = max(start, position + 1)
            steps.append(Step(test))
        return steps
