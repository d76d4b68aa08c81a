"""Describes failures by the fewest axis values that set them apart from the tests that pass."""

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from modtests_ci.merge.analysis.bitsets import Bitsets
from modtests_ci.records.summary import Result
from modtests_ci.wording import listed

_AXES = ("backend", "variant", "dtype", "module", "check", "mode", "device")
"""Of two descriptions that are equally short, the one with the earlier axes wins."""
_CONTRASTS = ("backend", "variant", "device", "dtype", "mode")
_MAX_PARTS = 3


@dataclass(frozen=True, slots=True)
class _Region:
    """The tests that have one of the given values on each of the given axes."""

    values: dict[str, tuple[str, ...]]
    tests: int
    passing: int

    @property
    def length(self) -> int:
        return sum(map(len, self.values.values()))


class Regions:
    def __init__(self, results: Sequence[Result]) -> None:
        self._results = results
        self._sets = Bitsets(results)

    def describe(self, members: Sequence[int]) -> str | None:
        """`None` where no axis, backend or variant says anything about them."""
        cells = all(self._results[index].axes for index in members)
        if not cells and self._sets.one_target:
            return None
        among = self._sets.relevant & self._sets.with_axes if cells else self._sets.relevant
        region = self._tightest(members, among)
        if region.passing and (parts := self._split(members, among)):
            return ", and ".join(self._words(part, len(each), cells, among) for each, part in parts)
        if not region.values and (not cells or region.passing or len(members) == 1):
            return None
        return self._words(region, len(members), cells, among) + self._contrast(region, among)

    def _tightest(self, members: Sequence[int], among: int) -> _Region:
        values = {axis: self._sets.values(axis, members) for axis in _AXES}
        masks = {
            axis: self._sets.having(axis, names) for axis, names in values.items() if all(names)
        }
        useful = [axis for axis, mask in masks.items() if among & ~mask]

        def regions() -> Iterator[_Region]:
            for size in range(len(useful) + 1):
                for axes in itertools.combinations(useful, size):
                    tests = functools.reduce(operator.and_, map(masks.__getitem__, axes), among)
                    passing = (tests & self._sets.passing).bit_count()
                    yield _Region({axis: values[axis] for axis in axes}, tests, passing)

        def rank(region: _Region) -> tuple[int, bool, int]:
            has_other_causes = region.tests.bit_count() > len(members) + region.passing
            return region.passing, has_other_causes, region.length

        return min(regions(), key=rank)

    def _split(self, members: Sequence[int], among: int) -> list[tuple[list[int], _Region]]:
        """A few regions without a pass, where no single one will do."""
        splits = []
        for axis in _AXES:
            shares, column = defaultdict(list), self._sets.column(axis)
            for index in members:
                shares[column[index]].append(index)
            if 1 < len(shares) <= _MAX_PARTS:
                parts = [(share, self._tightest(share, among)) for share in shares.values()]
                if not any(region.passing for _, region in parts):
                    splits.append(parts)
        return min(splits, key=lambda parts: sum(r.length for _, r in parts), default=[])

    def _words(self, region: _Region, failures: int, cells: bool, among: int) -> str:
        size = region.tests.bit_count()
        noun = "cell" if cells else "test"
        if failures < size:
            amount, noun = f"{failures:,} of the {size:,}", f"{noun}s"
        else:
            amount = "every" if size > 1 else "the"
        named = defaultdict(str, {axis: listed(names) for axis, names in region.values.items()})
        exceptions = self._exceptions(region, among)
        named.update(dict.fromkeys(exceptions, ""))
        checks = named.pop("check") if named["check"] and len(region.values["check"]) > 1 else ""
        phrases = [amount, named["dtype"], named["check"], noun]
        for axis, form in (
            ("module", "of {}"),
            ("mode", "in {} mode"),
            ("device", "for device {}" if named["backend"] else "on {}"),
            ("backend", "on {}"),
            ("variant", "under {}"),
        ):
            phrases.append(named[axis] and form.format(named[axis]))
        phrases.append(checks and f"in the checks {checks}")
        phrases += [f"but for {listed(names)}" for names in exceptions.values()]
        if missing := (region.tests & self._sets.missing).bit_count():
            phrases.append(f"({missing:,} of those {'has' if missing == 1 else 'have'} no result)")
        elif failures < size and not region.passing:
            phrases.append("(the rest fail otherwise)")
        return " ".join(filter(None, phrases))

    def _exceptions(self, region: _Region, among: int) -> dict[str, list[str]]:
        """For an axis with a long list of values, those left out, if they are fewer."""
        for axis in (axis for axis, names in region.values.items() if len(names) > _MAX_PARTS):
            alike = self._freed(region, axis, among) & ~region.tests
            left = [n for n in self._sets.by_value(axis) if alike & self._sets.having(axis, (n,))]
            if left and all(left) and len(left) < len(region.values[axis]):
                return {axis: sorted(left)}
        return {}

    def _freed(self, region: _Region, axis: str, among: int) -> int:
        """The tests of the region, with any value on `axis`."""
        others = (self._sets.having(a, names) for a, names in region.values.items() if a != axis)
        return functools.reduce(operator.and_, others, among)

    def _contrast(self, region: _Region, among: int) -> str:
        """The nearest neighbours that pass: the same cells, with another value on one axis."""
        for axis in (axis for axis in _CONTRASTS if axis in region.values):
            alike = self._freed(region, axis, among)
            clean = [
                name
                for name in self._sets.by_value(axis)
                if name
                and (tests := alike & self._sets.having(axis, (name,)))
                and not tests & ~self._sets.passing
            ]
            if clean:
                return f"; {listed(clean)} {'passes' if len(clean) == 1 else 'pass'}"
        return ""
