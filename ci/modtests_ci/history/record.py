"""One run as the history keeps it, with its own list of tests, so that any history can take it."""

import datetime
import itertools
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from modtests_ci.comparison.snapshot import Snapshot
from modtests_ci.history.rows import Details, Heading, Row
from modtests_ci.history.run import (
    FAILED,
    FLAKY,
    LETTERS,
    NOT_RUN,
    PASSED,
    Run,
    hardware_of,
    letter,
)

MAX_HARDWARE = 256
MAX_SECONDS = 10**9


class Record(Struct, frozen=True):
    backend: str
    variant: str
    time: float
    """When it was first merged, which gives its place among the runs."""
    day: datetime.date
    """When it was last merged, from which it expires."""
    heading: Heading
    ids: list[str]
    """By the numbers of `row` and `details`."""
    row: Row
    details: Details | None

    def renumbered(self, numbers: Sequence[int], ids: list[str]) -> "Record":
        """`numbers` gives the place in `ids` of each of its tests, or -1 for one to leave out,
        which must have no details."""
        if ids == self.ids:
            return self
        row, details = self.row, self.details
        letters, first = bytearray(NOT_RUN.encode() * len(ids)), bytearray(len(ids))
        for number, mark, place in zip(numbers, row.letters, row.first_hardware, strict=False):
            if number >= 0:
                letters[number], first[number] = mark, place
        failed = {
            numbers[at]: seconds for at, seconds in row.failed_seconds.items() if numbers[at] >= 0
        }
        if details:
            details = Details(
                [{numbers[at]: time for at, time in lane.items()} for lane in details.lanes],
                {numbers[at]: cause for at, cause in details.causes.items()},
                [numbers[at] for at in details.xfailed],
                [numbers[at] for at in details.importers],
            )
        row = Row(bytes(letters), row.hardware, bytes(first), failed)
        return replace(self, ids=ids, row=row, details=details)

    def among(self, ids: list[str]) -> "Record":
        numbers = dict(zip(ids, itertools.count()))
        return self.renumbered([numbers.get(test, -1) for test in self.ids], ids)

    def trimmed(self) -> "Record":
        """Without the tests of which it says nothing."""
        used = {*self.row.ran(range(len(self.ids)))}
        if more := self.details:
            used.update(more.causes, more.xfailed, more.importers, *more.lanes)
        return self.among([self.ids[number] for number in sorted(used)])


def record_of(run: Run, snapshot: Snapshot, time: float, day: datetime.date) -> Record:
    ids = [result.id for result in run.results]
    numbers = dict(zip(ids, itertools.count()))
    details = Details(
        [
            {numbers[test]: int(s * 1e6 + 0.5) for test, s in lane.items() if 0 <= s < MAX_SECONDS}
            for lane in snapshot.lanes
        ],
        {numbers[test]: cause for test, cause in snapshot.causes.items()},
        [numbers[test] for test in snapshot.reasons if snapshot.outcomes.get(test) == "xfailed"],
        sorted(numbers[test] for test in snapshot.importers),
    )
    row = _row(run)
    extent = replace(run.extent, lost=run.extent.lost or NOT_RUN.encode() in row.letters)
    rank = len(run.sources), sum(run.sources.values()), time
    heading = Heading(
        run.revision, run.torch, joint_sources(run.sources), run.devices, extent, rank
    )
    return Record(run.backend, run.variant, time, day, heading, ids, row, details)


def join(one: Record, other: Record) -> Record:
    """One run from two merges of it, as before and after a job was re-run, in either order."""
    low, high = sorted((one, other), key=lambda each: (each.heading.rank, bool(each.details)))
    ids = list(dict.fromkeys(high.ids + low.ids))
    low, high = low.among(ids), high.among(ids)
    letters, first_hardware, hardware = [], bytearray(), {"": 0}
    for sides in zip(_entries(low.row), _entries(high.row), strict=True):
        marks = {mark for _, _, mark in sides}
        letters.append(FLAKY if marks == {PASSED, FAILED} else max(marks, key=LETTERS.index))
        first_hardware.append(_index(hardware, max(sides)[1]))
    failed_seconds = {
        number: max(each.row.failed_seconds.get(number, 0.0) for each in (low, high))
        for number in low.row.failed_seconds | high.row.failed_seconds
    }
    sources = joint_sources(low.heading.sources, high.heading.sources)
    return replace(
        high,
        time=min(low.time, high.time),
        day=max(low.day, high.day),
        heading=replace(high.heading, sources=sources),
        row=Row("".join(letters).encode(), list(hardware), bytes(first_hardware), failed_seconds),
    )


def joint_sources(*sources: Mapping[str, int]) -> dict[str, int]:
    pairs = [pair for each in sources for pair in each.items()]
    return dict(sorted(pairs))  # Of equal names, the highest count comes last and stays.


def _entries(row: Row) -> list[tuple[bool, str, str]]:
    """Ordered so that the hardware of a failure outweighs that of a pass."""
    pairs = zip(row.letters.decode(), row.first_hardware, strict=True)
    return [(mark in (FAILED, FLAKY), row.hardware[place], mark) for mark, place in pairs]


def _row(run: Run) -> Row:
    letters = [PASSED if result.outcome == "passed" else letter(result) for result in run.results]
    first_hardware = bytearray(len(letters))
    hardware = {"": 0}
    indices: dict[tuple[str, str], int] = {}
    failed_seconds = {}
    for number, result in enumerate(run.results):
        if not result.attempts:
            continue
        first = result.attempts[0]
        index = indices.get((first.host, first.device))
        if index is None:
            index = indices[first.host, first.device] = _index(hardware, hardware_of(first))
        first_hardware[number] = index
        if letters[number] in (FAILED, FLAKY):
            failed_seconds[number] = sum(each.seconds for each in result.attempts if each.failed)
    return Row("".join(letters).encode(), list(hardware), bytes(first_hardware), failed_seconds)


def _index(hardware: dict[str, int], name: str) -> int:
    if len(hardware) < MAX_HARDWARE:
        return hardware.setdefault(name, len(hardware))
    return hardware.get(name, 0)
