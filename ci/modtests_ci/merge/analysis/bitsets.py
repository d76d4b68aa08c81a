"""Sets of tests as integers with one bit a test, so that trying all choices of axes is cheap."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

from modtests_ci.records.summary import Result


class Bitsets:
    """Backend and variant count as axes here. Nothing is computed before it is asked for."""

    def __init__(self, results: Sequence[Result]) -> None:
        self._results = results
        self.column = functools.cache(self._column)
        self.by_value = functools.cache(self._by_value)
        self._variety = functools.cache(lambda axis: len(set(self.column(axis))))
        self.having = functools.lru_cache(maxsize=512)(self._having)

    def values(self, axis: str, indices: Iterable[int]) -> tuple[str, ...]:
        return tuple(sorted(set(map(self.column(axis).__getitem__, indices))))

    @functools.cached_property
    def one_target(self) -> bool:
        return all(self._variety(axis) == 1 for axis in ("backend", "variant"))

    @functools.cached_property
    def with_axes(self) -> int:
        return self._bits([at for at, result in enumerate(self._results) if result.axes])

    @functools.cached_property
    def passing(self) -> int:
        return self._ending("passed", "flaky")

    @functools.cached_property
    def missing(self) -> int:
        return self._ending("missing")

    @functools.cached_property
    def relevant(self) -> int:
        """Skipped tests and known failures say nothing either way. A missing one might have."""
        return self.passing | self.missing | self._ending("failed")

    def _ending(self, *outcomes: str) -> int:
        return self._bits([at for at, each in enumerate(self._results) if each.outcome in outcomes])

    def _column(self, axis: str) -> list[str]:
        if axis in ("backend", "variant"):
            return [getattr(result, axis) for result in self._results]
        return [result.axes.get(axis, "") for result in self._results]

    def _by_value(self, axis: str) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for index, value in enumerate(self.column(axis)):
            indices[value].append(index)
        return indices

    def _having(self, axis: str, values: tuple[str, ...]) -> int:
        if len(values) == self._variety(axis):
            return (1 << len(self._results)) - 1
        indices = self.by_value(axis)
        return self._bits(itertools.chain.from_iterable(indices[value] for value in values))

    def _bits(self, indices: Iterable[int]) -> int:
        digits, one = bytearray(b"0") * len(self._results), ord("1")
        for index in indices:
            digits[index] = one
        return int(digits, 2)
