"""Holds a baseline against a run: what has been cured, and what is new."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from modtests_ci.baseline.entries import Baseline, Cell, Entry, Place, Search, Sighting
from modtests_ci.baseline.evidence import Evidence, is_coverable
from modtests_ci.records.summary import Note
from modtests_ci.text import clip
from modtests_ci.wording import first_line, listed, plural

_NO_REASON = "not looked into yet"
_FORWARD = "forward"


@dataclass(frozen=True, slots=True)
class Update:
    entries: Sequence[Entry]
    added: Sequence[Entry]
    dropped: Sequence[Entry]
    widened: int
    narrowed: int


def update(old: Sequence[Entry], evidence: Evidence, keep: bool = False) -> Update:
    """`keep` takes nothing away."""
    left = [entry if keep else _without_cured(entry, evidence) for entry in old]
    kept = [entry for entry in left if entry.places]
    entries = list(kept)
    homes = {
        (entry.backend, entry.error, module): at
        for at, entry in reversed(list(enumerate(entries)))
        for module in ("", *_modules(entry.places))
    }
    new: defaultdict[int, set[Place]] = defaultdict(set)
    for sighting, place in _uncovered(evidence, Baseline(kept)):
        # Wrong values in two modules give no sign of being one fault.
        module = "" if sighting.finding.raised else "".join(_modules([place]))
        at = homes.setdefault((sighting.backend, sighting.error, module), len(entries))
        if at == len(entries):
            entries.append(_entry(sighting))
        new[at].add(place)
    for at, places in new.items():
        entries[at] = _changed(entries[at], entries[at].places | places, places, evidence)
    pairs = list(zip(old, left, strict=True))
    return Update(
        entries,
        added=entries[len(kept) :],
        dropped=[before for before, after in pairs if not after.places],
        widened=sum(at < len(kept) for at in new),
        narrowed=sum(bool(after.places) and before != after for before, after in pairs),
    )


def review(entries: Sequence[Entry], evidence: Evidence) -> Iterator[Note]:
    """What `modtests baseline` would take away."""
    narrowed = []
    for entry in entries:
        left = _without_cured(entry, evidence)
        if not left.places:
            stale = f"The baseline's entry for {name(entry)} no longer fails."
            yield Note(f"{stale} Run `modtests baseline` to drop it.")
        elif left != entry:
            narrowed.append(replace(entry, places=entry.places - left.places))
    if narrowed:
        yield Note(
            f"Some tests no longer fail under {plural(len(narrowed), 'entry')} of the baseline, "
            f"such as {name(narrowed[0])}. Run `modtests baseline` to drop those tests."
        )
    yield from map(Note, unsought(entries, evidence))


def unsought(entries: Sequence[Entry], evidence: Evidence) -> Iterator[str]:
    """Names what did not fail and is kept all the same, with the run that would drop it."""
    missed: defaultdict[Search, dict[Entry, None]] = defaultdict(dict)
    for entry in entries:
        for place in entry.places:
            varied = isinstance(place, Cell) and place.varied
            if varied and evidence.state(entry, place) == "unsought":
                missed[varied.search][entry] = None
    for search, its_entries in sorted(missed.items()):
        yield (
            f"This run tried other variations than those that showed "
            f"{listed([*map(name, its_entries)], 2)}, and met no such error. To learn whether the "
            f"baseline still needs that, run with `{search.options}`."
        )


def name(entry: Entry) -> str:
    """As in `"wrong values" in Conv1d and Conv2d on cuda`."""
    tests = sorted(place for place in entry.places if isinstance(place, str))
    where = listed([clip(each, 120) for each in (*_modules(entry.places), *tests)], 3)
    return f'"{entry.error}" in {where or "no test"} on {entry.backend}'


def _uncovered(evidence: Evidence, baseline: Baseline) -> Iterator[tuple[Sighting, Place]]:
    """Each with the place to list for it. Of garbage only the source is listed."""
    sightings = [
        sighting
        for test, sighting in sorted(evidence.sightings, key=lambda pair: pair[0].id)
        if test.outcome == "xfailed" or (test.outcome == "failed" and is_coverable(test))
    ]
    explained = set()
    for sighting, cell in _garbage(sightings):
        explained.add((sighting.backend, cell.results))
        if not baseline.erratic(sighting):
            yield sighting, cell._replace(erratic=True)
    for sighting in sightings:
        results = isinstance(sighting.place, Cell) and sighting.place.results
        is_explained = sighting.may_be_luck and (sighting.backend, results) in explained
        if not is_explained and not any(baseline.known(sighting)):
            yield sighting, sighting.listed(evidence.search)


def _garbage(sightings: Sequence[Sighting]) -> Iterator[tuple[Sighting, Cell]]:
    """Wrong values in `forward`, in a module that also disagrees with itself for no known cause.

    A check that does not echo `forward` holds a module against itself, so a wrong formula passes.
    """
    wrong = [
        (each, each.place)
        for each in sightings
        if isinstance(each.place, Cell) and each.finding.wrong_values and not each.finding.varies
    ]
    unsteady = {
        (each.backend, cell.suite, cell.module)
        for each, cell in wrong
        if _FORWARD not in (cell.check, *each.finding.echoes) and not each.finding.cause
    }
    for each, cell in wrong:
        if cell.check == _FORWARD and (each.backend, cell.suite, cell.module) in unsteady:
            yield each, cell


def _entry(sighting: Sighting) -> Entry:
    finding = sighting.finding
    seen = clip(first_line(finding).partition(". ")[0].rstrip("."), 200)
    reason = _NO_REASON if finding.raised else f"first seen as: {seen}"
    return Entry(sighting.backend, sighting.error, reason, frozenset())


def _without_cured(entry: Entry, evidence: Evidence) -> Entry:
    """A row may span cells that do not exist. Alone they change nothing, and hold up nothing."""
    states = {place: evidence.state(entry, place) for place in entry.places}
    left = {place for place, state in states.items() if state not in ("cured", "absent")}
    living = {_family(place) for place in left}
    cured = {p for p, state in states.items() if state == "cured" or _family(p) not in living}
    touched = set(map(_family, cured))
    spared = {place for place in entry.places if _family(place) not in touched}
    return _changed(entry, left | spared, cured, evidence) if cured else entry


def _changed(
    entry: Entry, places: Iterable[Place], changes: Iterable[Place], evidence: Evidence
) -> Entry:
    """Most checks have only some dtypes and modes. Spanning the others lets them share a row."""
    filled, touched = set(places), set(map(_family, changes))
    families: defaultdict[object, set[Cell]] = defaultdict(set)
    for place in filled:
        if isinstance(place, Cell) and place == place.bare and _family(place) in touched:
            families[_family(place)].add(place)
    for cells in families.values():
        box = list(itertools.product({c.dtype for c in cells}, {c.mode for c in cells}))
        for one in {cell.check: cell for cell in cells}.values():
            gaps = {one._replace(dtype=dtype, mode=mode) for dtype, mode in box} - cells
            if all(evidence.lacks(entry.backend, gap) for gap in gaps):
                filled |= gaps
    return replace(entry, places=frozenset(filled))


def _family(place: Place) -> object:
    """The places that may share a row."""
    if isinstance(place, Cell):
        return place.suite, place.module, place.varied, place.erratic
    return place


def _modules(places: Iterable[Place]) -> list[str]:
    return sorted({place.module for place in places if isinstance(place, Cell)})
