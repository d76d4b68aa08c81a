"""The questions that the planner and `modtests flaky` ask.

An absent file has no answers. A damaged one raises `UsageError`, and is left as it is.
"""

import functools
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from modtests_ci.history.run import UNTRUSTED
from modtests_ci.history.store import reading
from modtests_ci.history.timeline import RECENT_RUNS, Timeline, wilson_interval
from modtests_ci.records.summary import FlakyTest


def durations(path: Path, backend: str, variant: str = "") -> dict[str, float]:
    """The expected seconds of each known test: an average in which the newest run weighs half."""
    averages: dict[int, float] = {}
    with reading(path) as history:
        ids = history.roster(backend, variant).ids
        for details in filter(None, map(history.details, history.headings(backend, variant))):
            for lane in details.lanes:
                averages |= {at: (averages.get(at, now) + now) / 2 for at, now in lane.items()}
        return {ids[number]: average / 1e6 for number, average in averages.items()}


def flaky_tests(path: Path) -> list[FlakyTest]:
    """The costliest first; after them, the tests that are only suspected."""
    tests: list[FlakyTest] = []
    with reading(path) as history:
        for backend, variant in {(b, v.removesuffix(UNTRUSTED)) for b, v in history.targets()}:
            timeline = history.timeline(backend, variant)
            tests += (own := [*_flaky(backend, variant, timeline)])
            untrusted = history.timeline(backend, variant + UNTRUSTED)
            claimed, listed = _flaky(backend, variant, untrusted), {test.id for test in own}
            tests += (_doubted(t, len(untrusted), timeline) for t in claimed if t.id not in listed)
    return sorted(tests, key=_rank)


def _doubted(test: FlakyTest, runs: int, trusted: Timeline) -> FlakyTest:
    """An untrusted run keeps only its flaky tests, so it is taken to have run them all."""
    return replace(
        test,
        runs=runs,
        interval=wilson_interval(test.flaky_runs, runs),
        suspect=True,
        untrusted=True,
        gone=trusted.is_gone(test.id),
    )


def _rank(test: FlakyTest) -> tuple[object, ...]:
    return test.suspect, -test.wasted_seconds, -test.flaky_runs, test.id, test.backend, test.variant


def _flaky(backend: str, variant: str, timeline: Timeline) -> Iterator[FlakyTest]:
    weigh = functools.cache(timeline.evidence)  # Tests that broke together share a strip.
    for test in timeline.troubled():
        strip = timeline.strip(test)
        evidence = weigh(strip)
        if evidence.flaky or evidence.suspect:
            yield FlakyTest(
                id=test,
                backend=backend,
                variant=variant,
                runs=evidence.runs,
                flaky_runs=len(evidence.flaky),
                interval=evidence.interval,
                wasted_seconds=round(timeline.failed_seconds(test, evidence.flaky), 3),
                recent=strip[-RECENT_RUNS:],
                suspect=evidence.suspect,
                gone=timeline.is_gone(test),
            )
