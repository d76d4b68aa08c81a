"""Follows a change through a map, to the tests that it can reach. Pure."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from modtests_ci.impact import bitsets, nodes
from modtests_ci.impact.changes import Touch
from modtests_ci.records.code_map import CodeMap


@dataclass(frozen=True, slots=True)
class Reach:
    everything: str = ""
    """Why no test can be left out, if so."""
    reasons: dict[str, str] = field(default_factory=dict)
    """By test."""


class Graph:
    def __init__(self, code_map: CodeMap) -> None:
        self.map = code_map
        self._numbers = dict(zip(code_map.names, itertools.count()))

    def was_imported(self, path: str) -> bool:
        return nodes.function(path, nodes.IMPORT) in self._numbers

    def held_tests(self, path: str) -> bool:
        return nodes.COLLECTED in self._users(path)

    def tests(self, packed: bytes) -> list[str]:
        return [self.map.tests[place] for place in bitsets.places(bitsets.unpack(packed))]

    def reach(self, touches: Sequence[Touch]) -> Reach:
        """Each test gets one reason, the most direct."""
        touches = sorted(touches, key=lambda touch: not nodes.file_of(touch.node))
        unseen, compiled = self._through_compilers(touches)
        sets = []
        for node, why in self._spread([*touches, *unseen]):
            if node == nodes.SESSION:
                return Reach(everything=why)
            sets.append((self._reaches(node), why))
        reasons: dict[str, str] = {}
        taken = 0
        for bits, why in (*sets, *compiled):
            if new := bits & ~taken:
                taken |= new
                reasons |= {self.map.tests[place]: why for place in bitsets.places(new)}
        return Reach(reasons=reasons)

    def _through_compilers(
        self, touches: Sequence[Touch]
    ) -> tuple[list[Touch], list[tuple[int, str]]]:
        """What uses a compiler may run any function of the files that it can import."""
        compiling, users = self._reaches(nodes.COMPILER), set(self._users(nodes.COMPILER))
        files = [
            Touch(nodes.file_of(node), f"{why}, and may be compiled")
            for node, why in touches
            if (compiling or users) and nodes.file_of(node) not in ("", node)
        ]
        near = dict(self._spread(files, explain=False))
        if why := near.get(nodes.SESSION):
            return [Touch(node, why) for node in sorted(users)], [(compiling, why)]
        tests = [(compiling & self._reaches(node), why) for node, why in near.items()]
        return [Touch(node, why) for node, why in near.items() if node in users], tests

    def _spread(self, touches: Iterable[Touch], *, explain: bool = True) -> Iterator[Touch]:
        """Nearest first. A reason tells of the first step, and of one into the session."""
        first = {touch.node: touch for touch in reversed(list(touches))}
        waiting = [(touch, True) for touch in reversed(first.values())]
        passed = set(first)
        for (node, why), is_first in waiting:
            yield Touch(node, why)
            for user in self._users(node):
                if user not in passed:
                    passed.add(user)
                    step = _step(node, user) if is_first or user == nodes.SESSION else ""
                    waiting.append((Touch(user, why + step * explain), False))

    def _users(self, node: str) -> list[str]:
        return [self.map.names[n] for n in self.map.needed_by.get(self._numbers.get(node, -1), ())]

    def _reaches(self, node: str) -> int:
        return _unpacked(self.map.reaches.get(self._numbers.get(node, -1), b""))


@functools.lru_cache(maxsize=256)
def _unpacked(packed: bytes) -> int:
    return bitsets.unpack(packed) if packed else 0


def _step(node: str, user: str) -> str:
    if user == nodes.SESSION:
        is_file = nodes.is_file(node)
        return f"; any test may depend on {node}" if is_file else " (used outside the tests)"
    if nodes.is_file(node):
        return ""
    if user.startswith(nodes.SHARED):
        return f" (used by {user.removeprefix(nodes.SHARED)})"
    if nodes.is_file(user):
        return f" (used when {user} is imported or collected)"
    return " (its result may be cached)"
