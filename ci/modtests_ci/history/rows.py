"""History's compact form: tests are numbered, and a run is a letter and its hardware for each.

A row for each test and run would be 4,000,000 rows at 200 runs of 20,000 tests.
"""

import itertools
from collections.abc import Mapping, Sequence

from msgspec import Struct, field

from modtests_ci.history.run import FAILED, FLAKY, NOT_RUN, PASSED, Run, hardware_of, letter
from modtests_ci.records.plan import Revision

MAX_HARDWARE = 256


class Roster(Struct, frozen=True):
    """The tests of one backend and variant. A test's number is its index in each list."""

    ids: list[str] = []
    seconds: list[float | None] = []
    """A moving average, in which the newest run weighs half."""
    last_run: list[int] = []


class Heading(Struct, frozen=True):
    revision: Revision
    torch: str
    sources: dict[str, int]

    def same_run(self, run: Run) -> bool:
        """Whether `run` holds some of the same results, for the same code."""
        mine, theirs = self.revision, run.revision
        same_code = (mine.commit, mine.changes) == (theirs.commit, theirs.changes)
        return same_code and not self.sources.keys().isdisjoint(run.sources)


class Row(Struct, frozen=True):
    """One run, by test number. Tests that were numbered later lie past its end."""

    letters: bytes
    hardware: list[str] = field(name="places")
    """Hosts and devices, in words."""
    first_hardware: bytes = field(name="first_places")
    """For each test, the index in `hardware` of where its first attempt ran; 0 is unknown."""
    failed_seconds: dict[int, float]


def enrol(roster: Roster, run: Run, run_id: int, oldest_kept: int) -> tuple[Roster, list[int]]:
    """The roster with this run's tests and times, and the number of each of its results."""
    known = dict(zip(roster.ids, itertools.count()))
    numbers = [known.get(result.id, -1) for result in run.results]
    unknown = numbers.count(-1)
    # The numbers of tests that no kept run has are used again, or renamed tests would pile up.
    forgotten = {number for number, last in enumerate(roster.last_run) if last < oldest_kept}
    reused = sorted(forgotten.difference(numbers))[:unknown]
    added = unknown - len(reused)
    free = itertools.chain(reused, itertools.count(len(roster.ids)))
    ids = roster.ids + [""] * added
    seconds = roster.seconds + [None] * added
    last_run = roster.last_run + [0] * added
    for index, result in enumerate(run.results):
        number, before = numbers[index], None
        if number < 0:
            number = numbers[index] = next(free)
            ids[number] = result.id
        else:
            before = seconds[number]
        now = result.attempts[-1].seconds if result.attempts else before
        seconds[number] = now if before is None or now is None else (before + now) / 2
        last_run[number] = run_id
    return Roster(ids, seconds, last_run), numbers


def pack(run: Run, numbers: Sequence[int], width: int) -> Row:
    letters = [NOT_RUN] * width
    first_hardware = bytearray(width)
    hardware = {"": 0}
    indices: dict[tuple[str, str], int] = {}
    failed_seconds = {}
    for number, result in zip(numbers, run.results, strict=True):
        mark = letters[number] = PASSED if result.outcome == "passed" else letter(result)
        if not result.attempts:
            continue
        first = result.attempts[0]
        index = indices.get((first.host, first.device))
        if index is None:
            index = indices[first.host, first.device] = _index(hardware, hardware_of(first))
        first_hardware[number] = index
        if mark in (FAILED, FLAKY):
            failed_seconds[number] = sum(each.seconds for each in result.attempts if each.failed)
    return Row("".join(letters).encode(), list(hardware), bytes(first_hardware), failed_seconds)


def overlay(old: Row, new: Row) -> Row:
    """One run from two merges of it, as before and after a job was re-run."""
    letters, first_hardware = list(new.letters.decode()), bytearray(new.first_hardware)
    hardware = dict(zip(new.hardware, itertools.count()))
    for number, before in enumerate(old.letters.decode()):
        now = letters[number]
        if now == NOT_RUN:
            letters[number] = before
            first_hardware[number] = _index(hardware, old.hardware[old.first_hardware[number]])
        elif before == FLAKY or {before, now} == {PASSED, FAILED}:
            letters[number] = FLAKY
    failed_seconds = old.failed_seconds | new.failed_seconds
    return Row("".join(letters).encode(), list(hardware), bytes(first_hardware), failed_seconds)


def joint_sources(*sources: Mapping[str, int]) -> dict[str, int]:
    pairs = [pair for each in sources for pair in each.items()]
    return dict(sorted(pairs))  # Of equal names, the highest count comes last and stays.


def _index(hardware: dict[str, int], name: str) -> int:
    if len(hardware) < MAX_HARDWARE:
        return hardware.setdefault(name, len(hardware))
    return hardware.get(name, 0)
