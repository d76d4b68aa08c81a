"""What one run shows of the places that a baseline lists."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from modtests_ci.baseline.entries import (
    Cell,
    Entry,
    Place,
    Search,
    Sighting,
    keys_of,
    place_of,
    sight,
)
from modtests_ci.known import backend_of, can_be_known
from modtests_ci.records.filters import is_by_axis, is_whole_path
from modtests_ci.records.finding import Finding
from modtests_ci.records.summary import Result, Summary

State = Literal["fails", "cured", "absent", "unsought", "unknown"]
"""An `absent` test does not exist. An `unsought` one passed, but with other variations than those
that showed its error. Of an `unknown` one this run cannot tell."""


class Evidence:
    def __init__(self, summary: Summary, entries: Sequence[Entry], root: Path) -> None:
        """`root` is the folder at which the tests' ids start."""
        self._summary, self._root = summary, root
        self.search = Search(summary.seed or 0, summary.slow)
        failed = [test for test in summary.tests if test.outcome != "passed" and findings_of(test)]
        self.sightings = [
            (test, sight(test.id, backend_of(test.backend, test.axes), test.axes, finding))
            for test in failed
            for finding in findings_of(test)
        ]
        self._seen: defaultdict[object, list[Sighting]] = defaultdict(list)
        for _, sighting in self.sightings:
            for key in sighting.keys:
                self._seen[sighting.backend, key].append(sighting)
        places = {place for entry in entries for place in entry.places}
        modules = {place.module for place in places if isinstance(place, Cell)}
        modules |= {test.axes.get("module", "") for test in failed}
        self._results: defaultdict[tuple[str, Place], list[Result]] = defaultdict(list)
        for test in summary.tests:
            if test.id in places or test.axes.get("module") in modules:
                backend = backend_of(test.backend, test.axes)
                self._results[backend, place_of(test.id, test.axes)].append(test)

    def state(self, entry: Entry, place: Place) -> State:
        seen = (each for key in keys_of(place) for each in self._seen.get((entry.backend, key), ()))
        if any(each.fits(entry) for each in seen):
            return "fails"
        varied = None
        if isinstance(place, Cell):
            varied, place = place.varied, place.bare
        if not (results := self._results.get((entry.backend, place))):
            return "absent" if self.lacks(entry.backend, place) else "unknown"
        # A search ends at its first fault, so another error may only have come first.
        hidden = varied and any(map(findings_of, results))
        if hidden or not all(map(_is_conclusive, results)):
            return "unknown"
        return "unsought" if varied and not self.search.repeats(varied.search) else "cured"

    def lacks(self, backend: str, place: Place) -> bool:
        """Whether the run would have had this test, if it existed."""
        if (backend, place) in self._results or not self._lists_all:
            return False
        file = (place.suite if isinstance(place, Cell) else place).partition("::")[0]
        ran, filters = self._ran.get(backend, set()), self._summary.filters
        if ("file", file) not in ran:
            return bool(ran) and not filters and _is_deleted(self._root / file)
        unfiltered = not any(map(is_by_axis, filters))
        if not isinstance(place, Cell):
            return unfiltered
        # A check may be absent for being slow, and a dtype for being left out.
        has_axes = ran >= {("check", place.check), ("dtype", place.dtype)}
        return has_axes if ("module", place.module) in ran else unfiltered

    @functools.cached_property
    def _lists_all(self) -> bool:
        """Whether nothing but files and axes chose its tests, and nothing was lost."""
        summary = self._summary
        picked = not all(is_by_axis(each) or is_whole_path(each) for each in summary.filters)
        return not (picked or summary.is_rerun or summary.scope or summary.errors)

    @functools.cached_property
    def _ran(self) -> dict[str, set[tuple[str, str]]]:
        """The files and axis values of each backend."""
        ran: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
        for test in self._summary.tests:
            values = ran[backend_of(test.backend, test.axes)]
            values.update(test.axes.items())
            if test.outcome != "skipped":  # A whole file may be, and then its tests are not listed.
                values.add(("file", test.id.partition("::")[0]))
        return ran


def findings_of(test: Result) -> list[Finding]:
    """The failures that a baseline covers, or could."""
    return [finding for finding in _failures(test) if can_be_known(finding)]


def is_coverable(test: Result) -> bool:
    """Whether entries can make this failed test xfailed."""
    return test.last_failure.fails_only_by(can_be_known)


def _failures(test: Result) -> Iterator[Finding]:
    for attempt in test.attempts:
        if attempt.outcome not in ("crashed", "timeout"):
            found = attempt.findings
            yield from (f for f in found if f.kind == "failure" or f.known_from == "baseline")


def _is_conclusive(test: Result) -> bool:
    """Whether it ran to its end, and we know all that it met."""
    if test.outcome == "xfailed":
        return bool(test.attempts and test.attempts[-1].findings)
    return test.outcome == "passed" or (test.outcome == "failed" and is_coverable(test))


def _is_deleted(file: Path) -> bool:
    """The file of an installed package has no folder here either."""
    try:
        return file.parent.is_dir() and not file.exists()
    except OSError:
        return False
