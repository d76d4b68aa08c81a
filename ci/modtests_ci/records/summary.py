"""summary.json: the merged run. Every output is a view of this record and nothing else."""

from typing import Literal

from msgspec import Struct, field

from modtests_ci.records.changes import Changes, Setting, Spent
from modtests_ci.records.coverage import Total
from modtests_ci.records.finding import Finding
from modtests_ci.records.journal import Attempt, Environment, Explanation
from modtests_ci.records.plan import Axes, Revision
from modtests_ci.text import clip, top_line

SUMMARY_FILE = "summary.json"

Verdict = Literal["passed", "failed", "incomplete"]
Outcome = Literal["passed", "failed", "flaky", "skipped", "xfailed", "quarantined", "missing"]
ShardState = Literal["finished", "interrupted", "cut-off", "absent"]

Properties = tuple[tuple[str, str], ...]
Target = tuple[str, str]
"""A backend and a variant."""

OWN_PROPERTY = "modtests."
"""Starts the name of each property that junit.xml needs for itself."""

EXIT_CODES: dict[Verdict, int] = {"passed": 0, "failed": 1, "incomplete": 3}


class Counts(Struct, frozen=True):
    total: int = 0
    passed: int = 0
    failed: int = 0
    flaky: int = 0
    skipped: int = 0
    xfailed: int = 0
    quarantined: int = 0
    missing: int = 0


class TrackRecord(Struct, frozen=True, gc=False):
    """How a test stands in history. The counts and `recent` include this run."""

    status: Literal["new", "already-failing", "known-flaky"]
    since: str = ""
    """The first commit of the default branch's failing streak, if known. A failure that is `new`
    has one only in a run of that branch."""
    runs: int = 0
    flaky_runs: int = 0
    interval: tuple[float, float] = (0.0, 1.0)
    """A 95% interval for the flake rate."""
    recent: str = ""
    """One letter a run, oldest first: p passed, F failed, k flaky, s skipped, - not run."""
    suspect: bool = False
    """It flips often across commits, which hints at flakiness and does not prove it."""
    last_good: str = ""
    """The last commit at which it passed on the default branch before it began to fail."""
    torch: tuple[str, str] | None = None
    """If torch changed when it began to fail in this way: the version before, and after."""
    same_code: bool = False
    """Whether torch changed and the code did not."""
    earlier_error: str = ""
    """For `new`: the other error with which it fails on the default branch."""


class Result(Struct, frozen=True, omit_defaults=True, gc=False):
    """One test, counted once."""

    id: str
    backend: str
    variant: str
    shard: str
    outcome: Outcome
    axes: Axes
    attempts: tuple[Attempt, ...]
    """Oldest first, those of earlier attempts of the CI job included."""
    reason: str = ""
    """Why it is missing or quarantined."""
    command: str = ""
    """Reproduces it; for a failed, flaky or quarantined test of a planned run."""
    track_record: TrackRecord | None = field(default=None, name="past")
    """With a history: for a failed, flaky or quarantined test, and one that was flaky of late."""
    explanation: Explanation | None = None
    properties: dict[str, str] | None = None
    """Its last attempt's. Of a name that was recorded twice, the attempt has both values."""
    missing_operators: tuple[str, ...] = ()
    """Those that the backend refused it, even if that is a known failure or an advisory."""

    @property
    def last_failure(self) -> Attempt:
        """The attempt to show as evidence; a blank one if none failed."""
        failed = (attempt for attempt in reversed(self.attempts) if attempt.failed)
        return next(failed, None) or Attempt("failed", 0.0, "")

    @property
    def used_device(self) -> bool | None:
        """True if any attempt did, false if each is known not to have, and else `None`."""
        seen = {attempt.used_device for attempt in self.attempts}
        return True if True in seen else False if seen == {False} else None

    @property
    def findings(self) -> list[Finding]:
        """Those of its last failure, and of its last attempt."""
        if not any(attempt.findings for attempt in self.attempts):
            return []
        return list(dict.fromkeys((*self.last_failure.findings, *self.attempts[-1].findings)))


class Group(Struct, frozen=True, omit_defaults=True):
    """Tests with one fault, one advisory, or one reason why something was left out."""

    title: str
    """As in `212 failures: every bfloat16 cell of Conv1d and Conv2d on cuda; cpu passes`."""
    tests: tuple[str, ...]
    cause: str
    """The first line of the error or reason, without the numbers in which its tests differ."""
    members: tuple[int, ...]
    """Indices into `Summary.tests`, since an id may stand there once a backend and variant.
    The first is the example to show."""
    finding: Finding | None = None
    """Of an advisory: the example's."""
    missing_operator: str = ""
    """If that is the fault."""


class Error(Struct, frozen=True):
    """Something wrong outside the tests."""

    shard: str
    message: str
    verdict: Literal["failed", "incomplete"] = "failed"

    @property
    def headline(self) -> str:
        return clip(top_line(self.message), 300)


class Note(Struct, frozen=True):
    """Advice that changes no verdict."""

    message: str
    snippet: str = ""
    """Text to copy as it is, such as a quarantine entry."""


class ShardRun(Struct, frozen=True):
    id: str
    backend: str
    variant: str
    state: ShardState
    tests: int
    planned_seconds: float
    started: float = 0.0
    seconds: float = 0.0
    workers: int = 0
    job_attempt: int = 1
    environment: Environment = Environment()


class DeviceUse(Struct, frozen=True):
    """How many tests of one backend and variant used its device."""

    backend: str
    variant: str
    used: int
    unused: int
    unknown: int
    with_children: int
    """Those of the unknown whose child processes may have."""
    seconds: float
    """Of all their attempts."""
    unused_seconds: float
    unused_by_file: dict[str, float]
    """The few files that have most of those."""
    peak_bytes: int | None
    peak_test: str

    @property
    def tests(self) -> int:
        return self.used + self.unused + self.unknown


class Portion(Struct, frozen=True):
    """How much of one backend and variant `--changed-since` chose."""

    backend: str
    variant: str
    ref: str
    chosen: int
    tests: int
    share: float | None
    """Of the expected time, if the history has durations."""
    everything: str
    """Why all were chosen, if for one reason."""


class Summary(Struct, frozen=True):
    format: int
    verdict: Verdict
    counts: Counts
    tests: tuple[Result, ...]
    groups: tuple[Group, ...]
    """Largest first."""
    errors: tuple[Error, ...]
    notes: tuple[Note, ...] = ()
    shards: tuple[ShardRun, ...] = ()
    scope: str = ""
    """Empty for a whole run; else what the verdict covers, as in `shard cpu-2 of 4 alone`."""
    revision: Revision = Revision()
    seed: int | None = None
    advisories: tuple[Group, ...] = ()
    """What may be a deliberate choice, in cells that did not fail."""
    skips: tuple[Group, ...] = ()
    """The skipped tests, by reason."""
    unchecked: tuple[Group, ...] = ()
    """Cells in which one case was checked and another was not, by reason."""
    excused: tuple[Group, ...] = ()
    """Cells in which a rule let a miss pass, by rule."""
    filters: tuple[str, ...] = ()
    """What kept tests out of the plan, as in `-k conv` or `--dtype float32`."""
    untested_backends: tuple[str, ...] = ()
    """Configured, and in no plan of this run."""
    baselined: tuple[Group, ...] = ()
    """The xfailed tests that the baseline covers, by entry."""
    missing_operators: tuple[Group, ...] = ()
    """The cells that each blocks on one backend and variant, be they failed or not. Most first."""
    slow: bool = False
    """It was run with `--slow`."""
    coverage: tuple[Total, ...] = ()
    """Under pytest-cov: one for each variant."""
    is_rerun: bool = False
    """It replays some of the tests of another run."""
    settings: tuple[Setting, ...] = ()
    """What each backend and variant ran, and on what."""
    changes: tuple[Changes, ...] = ()
    """For each of those that the history has a run of the default branch for."""
    time_by_file: tuple[Spent, ...] = ()
    """Longest first."""
    device_use: tuple[DeviceUse, ...] = ()
    """For each backend and variant that is not on the CPU."""
    portions: tuple[Portion, ...] = ()
    chosen: tuple[Group, ...] = ()
    """Under `--changed-since`: the tests by why they were chosen."""


class FlakyTest(Struct, frozen=True):
    """A row of `modtests flaky`."""

    id: str
    backend: str
    variant: str
    runs: int
    flaky_runs: int
    interval: tuple[float, float]
    wasted_seconds: float
    """What its failed attempts on code that also passed have cost."""
    recent: str
    """As `TrackRecord.recent`."""
    suspect: bool = False
    """Listed apart: it only flips across commits, or was flaky only in untrusted runs."""
    gone: bool = False
    """It was deleted or renamed: a later run that would have had it did not."""
    untrusted: bool = False
    """It is a suspect because only untrusted runs found it flaky."""
