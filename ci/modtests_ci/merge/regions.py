"""Describes failures by the fewest axis values that set them apart from the tests that pass.

A set of tests is an integer with one bit a test, so that trying all choices of axes is cheap.
"""

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from modtests_ci.merge.words import listed
from modtests_ci.records.summary import Result

_AXES = ("backend", "variant", "dtype", "module", "check", "mode", "device")
"""Of two descriptions that are equally short, the one with the earlier axes wins."""
_CONTRASTS = ("backend", "variant", "device", "dtype", "mode")
_MAX_PARTS = 3


@dataclass(frozen=True, slots=True)
class _Region:
    """The tests that have one of the given values on each of the given axes."""

    values: dict[str, list[str]]
    tests: int
    passing: int

    @property
    def length(self) -> int:
        return sum(map(len, self.values.values()))


class Cells:
    def __init__(self, results: Sequence[Result]) -> None:
        self._results = results
        self._mask = functools.cache(self._find_mask)
        self._column = functools.cache(self._find_column)

    def describe(self, members: Sequence[int]) -> str | None:
        """`None` where no axis, backend or variant says anything about them."""
        cells = all(self._results[index].axes for index in members)
        if not cells and len(self._lanes) == 1:
            return None
        among = self._settled & self._with_axes if cells else self._settled
        region = self._tightest(members, among)
        if region.passing and (parts := self._split(members, among)):
            return ", and ".join(self._words(part, len(each), cells) for each, part in parts)
        if not region.values and (not cells or region.passing or len(members) == 1):
            return None
        return self._words(region, len(members), cells) + self._contrast(region, among)

    def _tightest(self, members: Sequence[int], among: int) -> _Region:
        values = {axis: self._values(axis, members) for axis in _AXES}
        masks = {axis: self._union(axis, names) for axis, names in values.items() if all(names)}
        useful = [axis for axis, mask in masks.items() if among & ~mask]

        def regions() -> Iterator[_Region]:
            for size in range(len(useful) + 1):
                for axes in itertools.combinations(useful, size):
                    tests = functools.reduce(operator.and_, map(masks.__getitem__, axes), among)
                    passing = (tests & self._passing).bit_count()
                    yield _Region({axis: values[axis] for axis in axes}, tests, passing)

        def rank(region: _Region) -> tuple[int, bool, int]:
            has_other_causes = region.tests.bit_count() > len(members) + region.passing
            return region.passing, has_other_causes, region.length

        return min(regions(), key=rank)

    def _split(self, members: Sequence[int], among: int) -> list[tuple[list[int], _Region]]:
        """A few regions without a pass, where no single one will do."""
        splits = []
        for axis in _AXES:
            shares = defaultdict(list)
            for index in members:
                shares[_value(self._results[index], axis)].append(index)
            if 1 < len(shares) <= _MAX_PARTS:
                parts = [(share, self._tightest(share, among)) for share in shares.values()]
                if not any(region.passing for _, region in parts):
                    splits.append(parts)
        return min(splits, key=lambda parts: sum(r.length for _, r in parts), default=[])

    def _words(self, region: _Region, failures: int, cells: bool) -> str:
        size = region.tests.bit_count()
        noun = "cell" if cells else "test"
        if failures < size:
            amount, noun = f"{failures:,} of the {size:,}", f"{noun}s"
        else:
            amount = "every" if size > 1 else "the"
        named = defaultdict(str, {axis: listed(names) for axis, names in region.values.items()})
        phrases = [amount, named["dtype"], named["check"], noun]
        for axis, form in (
            ("module", "of {}"),
            ("mode", "in {} mode"),
            ("device", "for device {}" if named["backend"] else "on {}"),
            ("backend", "on {}"),
            ("variant", "under {}"),
        ):
            phrases.append(named[axis] and form.format(named[axis]))
        if failures < size and not region.passing:
            phrases.append("(the rest fail otherwise)")
        return " ".join(filter(None, phrases))

    def _contrast(self, region: _Region, among: int) -> str:
        """The nearest neighbours that pass: the same cells, with another value on one axis."""
        for axis in (axis for axis in _CONTRASTS if axis in region.values):
            others = (self._union(a, names) for a, names in region.values.items() if a != axis)
            alike = functools.reduce(operator.and_, others, among)
            clean = [
                name
                for name in self._column(axis)
                if name and (tests := alike & self._mask(axis, name)) and not tests & ~self._passing
            ]
            if clean:
                return f"; {listed(clean)} {'passes' if len(clean) == 1 else 'pass'}"
        return ""

    def _values(self, axis: str, members: Iterable[int]) -> list[str]:
        return sorted({_value(self._results[index], axis) for index in members})

    def _union(self, axis: str, names: Iterable[str]) -> int:
        return functools.reduce(operator.or_, (self._mask(axis, name) for name in names))

    def _find_mask(self, axis: str, name: str) -> int:
        return self._bits(self._column(axis)[name])

    def _find_column(self, axis: str) -> dict[str, list[int]]:
        column = defaultdict(list)
        for index, result in enumerate(self._results):
            column[_value(result, axis)].append(index)
        return column

    def _bits(self, indices: Iterable[int]) -> int:
        digits = bytearray(b"0") * len(self._results)
        for index in indices:
            digits[index] = 49  # "1"
        return int(digits, 2)

    @functools.cached_property
    def _lanes(self) -> set[tuple[str, str]]:
        return {(result.backend, result.variant) for result in self._results}

    @functools.cached_property
    def _with_axes(self) -> int:
        return self._bits([at for at, result in enumerate(self._results) if result.axes])

    @functools.cached_property
    def _passing(self) -> int:
        passing = ("passed", "flaky")
        return self._bits([at for at, each in enumerate(self._results) if each.outcome in passing])

    @functools.cached_property
    def _settled(self) -> int:
        """Skipped, missing and excused tests say nothing either way."""
        failed = [at for at, result in enumerate(self._results) if result.outcome == "failed"]
        return self._passing | self._bits(failed)


def _value(result: Result, axis: str) -> str:
    if axis == "backend":
        return result.backend
    return result.variant if axis == "variant" else result.axes.get(axis, "")
