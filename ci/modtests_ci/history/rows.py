"""History's compact form: tests are numbered, and a run is a letter and its hardware for each.

A row for each test and run would be 4,000,000 rows at 200 runs of 20,000 tests.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import TypeVar

from msgspec import Struct, field

from modtests_ci.comparison.causes import Cause
from modtests_ci.history.run import NOT_RUN, on_trunk
from modtests_ci.records.changes import Extent
from modtests_ci.records.plan import Revision

T = TypeVar("T")

UNKNOWN_EXTENT = Extent(filters=None)
"""That of a run which format 1 recorded."""

_RAN = bytes(code != ord(NOT_RUN) for code in range(256))


class Roster(Struct, frozen=True):
    """The tests of one backend and variant. A test's number is its index in each list."""

    ids: list[str] = []
    last_run: list[int] = []


class Heading(Struct, frozen=True):
    revision: Revision
    torch: str
    sources: dict[str, int]
    devices: tuple[str, ...] = ()
    extent: Extent = UNKNOWN_EXTENT
    """It counts as `lost` if any result is missing."""
    rank: tuple[int, int, float] = (0, 0, 0.0)
    """Of several merges of one run, the highest has the last word."""

    def same_run(self, other: "Heading") -> bool:
        """Whether the other holds some of the same results, for the same code."""
        mine, theirs = self.revision, other.revision
        same_code = (mine.commit, mine.changes) == (theirs.commit, theirs.changes)
        shared = not self.sources.keys().isdisjoint(other.sources)
        return shared and same_code and on_trunk(mine) == on_trunk(theirs)


class Row(Struct, frozen=True):
    """One run, by test number. Tests that were numbered later lie past its end."""

    letters: bytes
    hardware: list[str] = field(name="places")
    """Hosts and devices, in words."""
    first_hardware: bytes = field(name="first_places")
    """For each test, the index in `hardware` of where its first attempt ran; 0 is unknown."""
    failed_seconds: dict[int, float]

    def ran(self, ids: Sequence[T]) -> Iterator[T]:
        """Of a list by test number, the items of the tests that have a result."""
        return itertools.compress(ids, self.letters.translate(_RAN))


class Details(Struct, frozen=True):
    """What only the newest runs keep, by test number."""

    lanes: list[dict[int, int]]
    """As `Lanes`, in microseconds."""
    causes: dict[int, Cause] = {}
    xfailed: list[int] = []
    importers: list[int] = []


def implied_extent(test: str) -> Extent:
    """In the place of `UNKNOWN_EXTENT`: what a run of format 1 was asked for, if it had this test.

    That release had one check under `--slow`, and one folder under `--builtin`.
    """
    is_builtin, is_slow = test.startswith("modtests/suites/"), "-compile-" in test.partition("[")[2]
    return Extent("builtin" if is_builtin else "", filters=None, slow=is_slow)


def enrol(
    roster: Roster, tests: Sequence[str], run_id: int, oldest_kept: int
) -> tuple[Roster, list[int]]:
    """The roster with a run's tests, and the number of each."""
    if not roster.ids or roster.ids == tests:
        return Roster([*tests], [run_id] * len(tests)), [*range(len(tests))]
    known = dict(zip(roster.ids, itertools.count()))
    numbers = [known.get(test, -1) for test in tests]
    unknown = numbers.count(-1)
    # The numbers of tests that no kept run has are used again, or renamed tests would pile up.
    forgotten = {number for number, last in enumerate(roster.last_run) if last < oldest_kept}
    reused = sorted(forgotten.difference(numbers))[:unknown]
    added = unknown - len(reused)
    free = itertools.chain(reused, itertools.count(len(roster.ids)))
    ids, last_run = roster.ids + [""] * added, roster.last_run + [0] * added
    for index, number in enumerate(numbers):
        if number < 0:
            number = numbers[index] = next(free)
            ids[number] = tests[index]
        last_run[number] = run_id
    return Roster(ids, last_run), numbers
