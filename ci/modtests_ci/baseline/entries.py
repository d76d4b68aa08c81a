"""What a baseline holds, and which failures that covers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from modtests_ci.known import KnownFailure
from modtests_ci.patterns import matches
from modtests_ci.records.finding import NOT_FINITE, STALE, Finding
from modtests_ci.records.plan import AXES, Axes
from modtests_ci.signatures import signature

WILDCARD = "<any>"
"""In an entry's error. Errors and code have too many stars of their own."""

_BY_LUCK = (NOT_FINITE, STALE)
"""Besides wrong values, the causes that checks give to garbage."""


class Search(NamedTuple):
    """What decides which variations a run tries."""

    seed: int
    slow: bool = False

    @property
    def options(self) -> str:
        return f"--seed {self.seed}{' --slow' * self.slow}"

    def repeats(self, other: "Search") -> bool:
        return self.seed == other.seed and self.slow >= other.slow


class Varied(NamedTuple):
    """Only a variation showed the error. Another search may show it elsewhere, or miss it."""

    kinds: tuple[str, ...]
    search: Search


class Cell(NamedTuple):
    suite: str
    """Its id up to the bracket."""
    module: str
    check: str
    dtype: str
    mode: str
    varied: Varied | None = None
    erratic: bool = False
    """The module gives garbage here, so luck decides which of its other checks fail."""

    @property
    def results(self) -> object:
        return "results", self.suite, self.module, self.dtype

    @property
    def bare(self) -> "Cell":
        return self._replace(varied=None, erratic=False)

    def variations(self, kinds: Iterable[str]) -> list[object]:
        return [(self.suite, self.module, kind) for kind in kinds]


Place = str | Cell
"""A test's id, unless it is a cell."""


@dataclass(frozen=True, slots=True)
class Entry:
    backend: str
    error: str
    """As `signatures.signature` gives it."""
    reason: str
    places: frozenset[Place]


@dataclass(frozen=True, slots=True)
class Sighting:
    """One error in one test."""

    backend: str
    place: Place
    error: str
    finding: Finding

    def listed(self, search: Search) -> Place:
        """The place that an entry gets for it."""
        if isinstance(self.place, Cell) and self.finding.varies:
            return self.place._replace(varied=Varied(self.finding.varies, search))
        return self.place

    @property
    def keys(self) -> list[object]:
        """An entry covers it if one of its places has one of these among its `keys_of`."""
        place = self.place
        if not isinstance(place, Cell):
            return [place]
        return [place, *place.variations(self.finding.varies or (place.check,))]

    @property
    def may_be_luck(self) -> bool:
        """Whether garbage in the module's results would explain it."""
        finding = self.finding
        return not finding.raised and (finding.wrong_values or finding.cause in _BY_LUCK)

    def fits(self, entry: Entry) -> bool:
        """By its error alone."""
        return matches(entry.error, self.error, WILDCARD)


class Baseline:
    def __init__(self, entries: Iterable[Entry]) -> None:
        self._entries: defaultdict[object, list[Entry]] = defaultdict(list)
        for entry in entries:
            for key in {key for place in entry.places for key in keys_of(place)}:
                self._entries[entry.backend, key].append(entry)
            for key in {p.results for p in entry.places if isinstance(p, Cell) and p.erratic}:
                self._entries[entry.backend, key].append(entry)

    def erratic(self, sighting: Sighting) -> list[Entry]:
        """The entries that put it down to garbage."""
        if isinstance(sighting.place, Cell) and sighting.may_be_luck:
            return self._entries.get((sighting.backend, sighting.place.results), [])
        return []

    def known(self, sighting: Sighting) -> Iterator[KnownFailure]:
        near = (e for key in sighting.keys for e in self._entries.get((sighting.backend, key), ()))
        for entry in (*filter(sighting.fits, near), *self.erratic(sighting)):
            reason = f"{entry.error} ({entry.reason})" if entry.reason else entry.error
            yield KnownFailure(reason, source="baseline")


def sight(test: str, backend: str, axes: Axes, finding: Finding) -> Sighting:
    return Sighting(backend, place_of(test, axes), signature(finding, axes, test), finding)


def place_of(test: str, axes: Axes) -> Place:
    """A cell whose id says more than its axes do, or whose check has no plain name, is an id."""
    if not axes.keys() >= set(AXES):
        return test
    suite = test.removesuffix(f"[{'-'.join(axes[axis] for axis in AXES)}]")
    words = [axes["check"], axes["dtype"], axes["mode"]]
    if suite == test or " ".join(words).replace(",", " ").lower().split() != words:
        return test
    return Cell(suite, axes["module"], axes["check"], axes["dtype"], axes["mode"])


def keys_of(place: Place) -> list[object]:
    if not isinstance(place, Cell):
        return [place]
    return place.variations(place.varied.kinds) if place.varied else [place.bare]
