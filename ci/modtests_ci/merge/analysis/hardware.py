"""Points out failures that keep to one host or one device more than chance would."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import attrgetter

from modtests_ci.history.run import Run, hardware_of
from modtests_ci.history.timeline import Timeline
from modtests_ci.merge.analysis.groups import by_fault
from modtests_ci.records.journal import Attempt
from modtests_ci.records.outcome import TROUBLED
from modtests_ci.records.summary import Note, Result
from modtests_ci.wording import plural

MIN_FAILURES = 3
SIGNIFICANCE = 0.05
MAX_TRACED = 20
"""How many of the flakiest tests are traced through history."""


def within_run(run: Run) -> Iterator[Note]:
    """Looks at all failed tests together, then at the flaky ones, then at each cause."""
    troubled = [result for result in run.results if result.outcome in TROUBLED]
    if len(troubled) < MIN_FAILURES:
        return
    ran = (result.attempts for result in run.results if result.outcome != "skipped")
    devices = Counter(map(attrgetter("host", "device"), itertools.chain.from_iterable(ran)))
    if len(devices) < 2:
        return
    groups = by_fault(troubled, range(len(troubled)))
    flaky = [result for result in troubled if result.outcome == "flaky"]
    suspects = [troubled, flaky, *([troubled[at] for at in members] for members, _ in groups)]
    named: set[str] = set()
    for tests in (tests for tests in suspects if len(tests) >= MIN_FAILURES):
        failed = [attempt for test in tests for attempt in test.attempts if attempt.failed]
        where, share = _common_hardware(failed, devices)
        if where not in named and _unlikely(len(tests), share, devices.total(), len(devices)):
            named.add(where)
            yield _run_note(run, tests, where, share / devices.total())


def across_runs(run: Run, timeline: Timeline) -> Iterator[Note]:
    """For tests that are failing or flaky now: whether they have only ever failed in one place."""
    repeaters = [
        result
        for result in run.results
        if result.track_record and result.track_record.flaky_runs >= MIN_FAILURES
        if result.outcome in TROUBLED and result.attempts
    ]
    repeaters.sort(key=lambda result: -result.track_record.flaky_runs if result.track_record else 0)
    for result in repeaters[:MAX_TRACED]:
        seen = [*timeline.first_hardware(result.id), (hardware_of(result.attempts[0]), True)]
        tried = Counter(where for where, _ in seen)
        failures = Counter(where for where, failed in seen if failed)
        where, count = failures.most_common(1)[0]
        if where and len(failures) == 1 and _unlikely(count, tried[where], len(seen), len(tried)):
            yield Note(
                f"{result.id} has failed in {count} runs, all on {where}, and passed all "
                f"{len(seen) - tried[where]} times that it began elsewhere. Suspect the hardware."
            )


def _common_hardware(
    failed: Sequence[Attempt], devices: Counter[tuple[str, str]]
) -> tuple[str, int]:
    """The device, or else the host, of all these attempts, and how many attempts ran there."""
    if len({attempt.host for attempt in failed}) != 1:
        return "", 0
    first = failed[0]
    if all(attempt.device == first.device for attempt in failed):
        return hardware_of(first), devices[first.host, first.device]
    return f"host {first.host}", sum(n for (host, _), n in devices.items() if host == first.host)


def _unlikely(failures: int, here: int, trials: int, candidates: int) -> bool:
    """Fisher's exact test for all failures falling in one of several places."""
    if failures > here:
        return False
    chance = math.prod((here - drawn) / (trials - drawn) for drawn in range(failures))
    return chance * candidates < SIGNIFICANCE


def _run_note(run: Run, tests: Sequence[Result], where: str, share: float) -> Note:
    moved = sum(
        any(
            a.outcome == "passed" and hardware_of(a) != hardware_of(test.attempts[0])
            for a in test.attempts
        )
        for test in tests
    )
    hint = (
        f"{moved:,} of them passed elsewhere: suspect the hardware."
        if moved
        else "None of them passed elsewhere, so the cause may be the place or the tests."
    )
    return Note(
        f"On {run.label}, {plural(len(tests), 'test')} such as {tests[0].id} failed only on "
        f"{where or 'an unnamed host'}, which ran {share:.0%} of all attempts. {hint}"
    )
