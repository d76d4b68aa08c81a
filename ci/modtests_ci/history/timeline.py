"""What the runs of one backend and variant say about a test. No I/O."""

import functools
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from modtests_ci.history.rows import UNKNOWN_EXTENT, Heading, Row, implied_extent
from modtests_ci.history.run import FAILED, FLAKY, NOT_RUN, PASSED, Run, on_trunk
from modtests_ci.records.changes import Extent
from modtests_ci.records.plan import Revision
from modtests_ci.records.summary import TrackRecord

RECENT_RUNS = 30
SUSPICIOUS_FLIPS = 4
"""Within the default branch's last `RECENT_RUNS`. A break and its fix are two."""

_FAILURE = re.compile(f"[{FAILED}{FLAKY}]")
_PASSING = PASSED + FLAKY


@dataclass(frozen=True, slots=True)
class Evidence:
    runs: int
    """Those in which the test passed or failed."""
    flaky: tuple[int, ...]
    """The positions of the runs in which it failed, on code where it also passed."""
    suspect: bool

    @property
    def interval(self) -> tuple[float, float]:
        return wilson_interval(len(self.flaky), self.runs)


class Timeline:
    """Runs in the order of their merges. A test's *strip* has its letter for each of them."""

    def __init__(self, ids: Sequence[str], runs: Sequence[tuple[Heading, Row]]) -> None:
        self._ids = ids
        self._headings = [heading for heading, _ in runs]
        self._rows = [row for _, row in runs]
        self._current: dict[Extent, list[int]] = {}
        if any(len(row.letters) > len(ids) for row in self._rows):
            raise ValueError("a run has tests that are not listed")

    def __len__(self) -> int:
        return len(self._rows)

    def strip(self, test: str) -> str:
        number = self._numbers.get(test)
        if number is None:
            return NOT_RUN * len(self)
        return self._letters[number :: len(self._ids)].decode()

    def troubled(self, last: int = 0) -> list[str]:
        """The tests that have failed at all, or within the `last` so many runs."""
        numbers = {number for row in self._rows[-last:] for number in row.failed_seconds}
        return [self._ids[number] for number in sorted(numbers)]

    def failed_seconds(self, test: str, positions: Sequence[int]) -> float:
        number = self._numbers[test]
        return sum(self._rows[position].failed_seconds.get(number, 0.0) for position in positions)

    def first_hardware(self, test: str) -> Iterator[tuple[str, bool]]:
        """For each run in which it passed or failed: where it began, and whether it failed."""
        for row, mark in zip(self._rows, self.strip(test), strict=True):
            if mark in (PASSED, FAILED, FLAKY):
                yield row.hardware[row.first_hardware[self._numbers[test]]], mark != PASSED

    def failed_on_code_of(self, run: Run) -> set[str]:
        code = _code(run.revision, run.torch)
        same = (row for row, each in zip(self._rows, self._codes, strict=True) if each == code)
        return {self._ids[number] for row in same for number in row.failed_seconds}

    def evidence(self, strip: str) -> Evidence:
        return _weigh(strip, self._same_code, self._trunk)

    def is_gone(self, test: str) -> bool:
        """Whether each run that had the test was followed by one that would have, and did not."""
        strip, implied = self.strip(test), implied_extent(test)
        if implied not in self._current:
            self._current[implied] = current_runs(
                [
                    replace(each, extent=implied) if each.extent == UNKNOWN_EXTENT else each
                    for each in self._headings
                ]
            )
        return all(strip[position] == NOT_RUN for position in self._current[implied])

    def judge(self, run: Run) -> Callable[[str, str], TrackRecord]:
        """Tells how a test stands, from its strip with its letter for a further `run` added,
        and from the default branch's error if that is another."""
        now = len(self)
        trunk = [*self._trunk, now] if on_trunk(run.revision) else self._trunk
        same_code = _positions([*self._codes, _code(run.revision, run.torch)])
        headings = [*self._headings, Heading(run.revision, run.torch, {})]

        @functools.cache  # Tests that broke together share a strip.
        def track_record(strip: str, earlier_error: str) -> TrackRecord:
            evidence = _weigh(strip, same_code, trunk)
            good, streak = self._streak(strip, evidence) if strip[now] != PASSED else (None, [])
            already = bool(streak) and not earlier_error
            # A first flake is new. A failure on code where it has passed is a known one at once.
            known = evidence.flaky and (evidence.flaky != (now,) or strip[now] == FAILED)
            known = known and not streak
            record = TrackRecord(
                "already-failing" if already else "known-flaky" if known else "new",
                since=headings[streak[0]].revision.commit if already else "",
                runs=evidence.runs,
                flaky_runs=len(evidence.flaky),
                interval=evidence.interval,
                recent=strip[-RECENT_RUNS:],
                suspect=evidence.suspect,
                earlier_error=earlier_error if streak else "",
            )
            if known or strip[now] != FAILED:
                return record
            first = streak[0] if already else now
            if good is not None and (already or not streak):
                since = headings[first].revision.commit if first in trunk else ""
                record = replace(record, since=since, last_good=headings[good].revision.commit)
            results = (at for at in reversed(self._trunk) if at < first and strip[at] != NOT_RUN)
            passes = (at for at in reversed(range(first)) if strip[at] in _PASSING)
            twins = (at for at in passes if _same_files(headings[at], headings[first]))
            before = next(itertools.chain(twins, results), None)
            if before is None:
                return record
            return _with_torch(record, headings[before], headings[first])

        return track_record

    def _streak(self, strip: str, evidence: Evidence) -> tuple[int | None, list[int]]:
        """The default branch's last run in which it passed, and its plain failures since then."""
        failures: list[int] = []
        flaky = set(evidence.flaky)
        for position in reversed(self._trunk):
            if strip[position] == PASSED or position in flaky:
                return position, failures[::-1]
            if strip[position] == FAILED:
                failures.append(position)
        return None, failures[::-1]

    @functools.cached_property
    def _numbers(self) -> dict[str, int]:
        return dict(zip(self._ids, itertools.count()))

    @functools.cached_property
    def _letters(self) -> bytes:
        """Runs × tests, so that a strip is one slice."""
        return b"".join(row.letters.ljust(len(self._ids), NOT_RUN.encode()) for row in self._rows)

    @functools.cached_property
    def _codes(self) -> list[Hashable]:
        return [_code(heading.revision, heading.torch) for heading in self._headings]

    @functools.cached_property
    def _same_code(self) -> list[list[int]]:
        return _positions(self._codes)

    @functools.cached_property
    def _trunk(self) -> list[int]:
        return [at for at, heading in enumerate(self._headings) if on_trunk(heading.revision)]


def current_runs(headings: Sequence[Heading]) -> list[int]:
    """The positions of the runs whose tests no later run was asked for in full.

    A run of another branch speaks only for that branch.
    """
    later: defaultdict[str | None, set[Extent]] = defaultdict(set)
    current = []
    for position, heading in reversed(list(enumerate(headings))):
        branch = None if heading.revision.on_default_branch else heading.revision.branch
        if not any(each.covers(heading.extent) for each in later[None] | later[branch]):
            current.append(position)
        later[branch].add(heading.extent)
    return current[::-1]


@functools.lru_cache(maxsize=1024)
def wilson_interval(events: int, trials: int) -> tuple[float, float]:
    """A 95% interval for a rate, which stays wide when the trials are few."""
    if not trials:
        return 0.0, 1.0
    z = 1.96
    centre = events + z**2 / 2
    half = z * math.sqrt(events * (trials - events) / trials + z**2 / 4)
    low, high = ((centre + sign * half) / (trials + z**2) for sign in (-1, 1))
    return round(max(0.0, low), 4), round(min(1.0, high), 4)


def _weigh(strip: str, same_code: Sequence[list[int]], trunk: Sequence[int]) -> Evidence:
    failures = [found.start() for found in _FAILURE.finditer(strip)]
    passing = {
        code
        for code in {same_code[at][0] for at in failures if len(same_code[at]) > 1}
        if any(strip[at] in _PASSING for at in same_code[code])
    }
    flaky = tuple([at for at in failures if strip[at] == FLAKY or same_code[at][0] in passing])
    runs = strip.count(PASSED) + len(failures)
    if flaky:
        return Evidence(runs, flaky, suspect=False)
    settled = "".join([strip[at] for at in trunk[-RECENT_RUNS:] if strip[at] in (PASSED, FAILED)])
    flips = settled.count(PASSED + FAILED) + settled.count(FAILED + PASSED)
    return Evidence(runs, flaky, suspect=flips >= SUSPICIOUS_FLIPS)


def _with_torch(record: TrackRecord, before: Heading, after: Heading) -> TrackRecord:
    if not (before.torch and after.torch) or before.torch == after.torch:
        return record
    return replace(record, torch=(before.torch, after.torch), same_code=_same_files(before, after))


def _same_files(one: Heading, other: Heading) -> bool:
    return _code(one.revision, "") == _code(other.revision, "")


def _positions(codes: Sequence[Hashable]) -> list[list[int]]:
    """For each run, the positions of all runs of its code."""
    positions = defaultdict(list)
    for at, code in enumerate(codes):
        positions[code].append(at)
    return [positions[code] for code in codes]


def _code(revision: Revision, torch: str) -> Hashable:
    """Equal for runs of the same code. Code without a commit equals no other."""
    return (revision.commit, revision.changes, torch) if revision.commit else object()
