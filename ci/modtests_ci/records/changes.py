"""What a run covered, what it cost, and how it differs from another."""

from typing import Literal

from msgspec import Struct

from modtests_ci.records.plan import Revision

KINDS = ("broken", "fixed", "changed_cause", "newly_skipped", "gone", "added", "slower")
"""The fields of `Changes` that each list one kind of change."""


class Extent(Struct, frozen=True, omit_defaults=True):
    """Which tests a run was asked for. It decides whether a test that is not in the run is gone."""

    suite: Literal["", "own", "builtin", "junit"] = ""
    """Empty when unknown."""
    filters: tuple[str, ...] | None = ()
    """`None` if there may have been some, and the release that ran it did not record them."""
    arguments: str = ""
    """A digest of what was typed to choose the tests; empty when unknown."""
    slow: bool = False
    partial: bool = False
    """The same options would choose other tests another time, as for a rerun or one shard."""
    lost: bool = False
    """It may lack tests by accident, as after a collection error."""

    def covers(self, other: "Extent") -> bool:
        """Whether this run would have had every test of the other that still existed."""
        other_suite = self.suite and other.suite and self.suite != other.suite
        if self.partial or self.lost or other_suite or other.slow > self.slow:
            return False
        if self.filters is None or (self.filters and other.filters is None):
            return bool(self.arguments) and self.arguments == other.arguments
        return self.filters in ((), other.filters)


class Setting(Struct, frozen=True, omit_defaults=True):
    """What one backend and variant ran, and on what."""

    backend: str
    variant: str
    revision: Revision = Revision()
    torch: str = ""
    devices: tuple[str, ...] = ()
    """The names of their models."""
    extent: Extent = Extent()
    skipped_files: dict[str, str] = {}
    """As `Collected.skipped_files`."""


class Change(Struct, frozen=True, omit_defaults=True, gc=False):
    id: str
    """As the new run spells it, if that has the test."""
    before: str = ""
    """Its outcome in the old run; under `changed_cause`, its error."""
    now: str = ""
    reason: str = ""
    """Why it is skipped or missing now, or the error with which it fails."""
    seconds: tuple[float, float] | None = None
    """Under `slower`: before and now."""
    absent: bool = False
    """The new run does not have it."""


class Changes(Struct, frozen=True):
    """Two runs, test by test. A test stands in one list at most."""

    old: Setting
    new: Setting
    compared: int = 0
    """How many tests have a result in both."""
    broken: tuple[Change, ...] = ()
    fixed: tuple[Change, ...] = ()
    changed_cause: tuple[Change, ...] = ()
    newly_skipped: tuple[Change, ...] = ()
    gone: tuple[Change, ...] = ()
    added: tuple[Change, ...] = ()
    slower: tuple[Change, ...] = ()
    missing: tuple[Change, ...] = ()
    """Those that cannot be compared, because one of the runs lost their result."""
    unselected: tuple[int, int] = (0, 0)
    """How many tests of the old run the new one was not asked for, and the reverse."""
    seconds: tuple[float, float] = (0.0, 0.0)
    """What the tests that passed in both took together, before and now."""


class Spent(Struct, frozen=True, gc=False):
    """The time that all attempts of one file's tests took on one backend and variant."""

    backend: str
    variant: str
    file: str
    tests: int
    seconds: float
