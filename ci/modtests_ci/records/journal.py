"""results.jsonl: what happened in one shard, one event a line, appended as it happens.

A shard's folder holds this file and a copy of the plan. The first line is `Started`. A resumed
shard appends another `Started`. A journal whose last event is not `Finished` was cut off.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from modtests_ci.errors import UsageError
from modtests_ci.records.coverage import Coverage
from modtests_ci.records.finding import Finding
from modtests_ci.records.formats import decode
from modtests_ci.records.plan import Axes, Revision

JOURNAL_FILE = "results.jsonl"

AttemptOutcome = Literal["passed", "failed", "error", "crashed", "timeout", "skipped", "xfailed"]
FAILURES = frozenset({"failed", "error", "crashed", "timeout"})

Answer = Literal["deterministic", "seed", "order", "random", "not-reproduced"]


class Attempt(Struct, frozen=True, omit_defaults=True, gc=False):
    """One execution of a test: set-up, call and teardown together."""

    outcome: AttemptOutcome
    seconds: float
    message: str
    """Empty for a pass, the reason for a skip. For a failure the first line is the error, as in
    `ValueError: too big`; the traceback or stack and the captured output follow."""
    worker: str = ""
    """One process, named uniquely within a journal. Its attempts are in the order it ran them."""
    host: str = ""
    device: str = ""
    """The entry of the visibility mask that the worker saw; empty without one."""
    started: float = 0.0
    """Seconds since the epoch."""
    findings: tuple[Finding, ...] = ()
    """None in a plain pass, a foreign JUnit file, or a journal of an earlier release."""
    properties: tuple[tuple[str, str], ...] = ()
    """What the test gave to pytest's `record_property`, as names and values."""
    suite_properties: tuple[tuple[str, str], ...] = ()
    """The same of `record_testsuite_property`. JUnit has them under the `<testsuite>`."""
    shared_seconds: float = 0.0
    """The part of its time, in whole tenths, that went to shared fixtures and to its teardown."""
    imported: bool = False
    """It was the first in its process to import a large library."""
    used_device: bool | None = None
    """Whether it used the backend's device. `None` is unknown, as when it started a process,
    crashed or ran on a backend that cannot tell, and on cpu."""
    peak_bytes: int | None = None
    """The most memory that tensors held on one device meanwhile; `None` if unused or unknown."""
    had_children: bool = False
    """Its use is unknown, and another process may have done the work."""
    wants_devices: int = 0
    """Of a skip for want of several devices, which no mark asked for: how many."""

    @property
    def failed(self) -> bool:
        return self.outcome in FAILURES

    @property
    def failures(self) -> list[Finding]:
        return [each for each in self.findings if each.kind == "failure"]

    def fails_only_by(self, holds: Callable[[Finding], object]) -> bool:
        """Whether it failed without a crash or a timeout, and that holds of each failure."""
        failures = self.failures if self.outcome in ("failed", "error") else []
        return bool(failures) and all(map(holds, failures))

    @property
    def headline(self) -> str:
        return self.message.partition("\n")[0]


class Device(Struct, frozen=True, omit_defaults=True):
    """An accelerator. A fact that could not be had is empty."""

    name: str
    id: str = ""
    """Its entry of the visibility mask, as in `Attempt.device`."""
    architecture: str = ""
    """As in `sm_90` or `gfx942`."""
    uuid: str = ""
    driver: str = ""
    memory: int = 0
    """Bytes in all."""


class Environment(Struct, frozen=True):
    host: str = ""
    python: str = ""
    torch: str = ""
    """Empty where torch is not installed."""
    devices: tuple[str, ...] = ()
    """The model name of each device."""
    revision: Revision = Revision()
    accelerators: tuple[Device, ...] = ()
    """Those that the shard was given; none on cpu and sim."""
    libraries: dict[str, str] = {}
    """The backend's own, such as `cuda` and `cudnn`, with their versions."""


class Explanation(Struct, frozen=True):
    """Why a test fails, as far as experiments showed."""

    cause: Answer
    polluter: str | None = None
    failing_seed: int | None = None
    passing_seed: int | None = None
    rate: float | None = None
    evidence: str = ""
    """One sentence on what was tried and seen."""


class _Event(Struct, frozen=True, tag_field="event", tag=str.lower):
    pass


class Started(_Event, frozen=True):
    format: int
    plan: str
    shard: str
    execution: str
    """Unique to this start, so that a second copy of the folder is known for what it is."""
    time: float
    job_attempt: int = 1
    """Which attempt of the CI job this is. The highest decides, then the latest `time`."""
    workers: int = 1
    environment: Environment = Environment()


class Collected(_Event, frozen=True):
    """How the runner's collection differs from the plan's."""

    unplanned: dict[str, Axes] = {}
    """All tests that only the runner has, whichever shard `Plan.adopter` gives them to."""
    absent: tuple[str, ...] = ()
    """This shard's tests that only the planner had."""
    skipped_files: dict[str, str] = {}
    """Those that skipped themselves as a whole, so that their tests are in no plan; and why."""


class Ran(_Event, frozen=True, gc=False):
    test: str
    attempt: Attempt


class Problem(_Event, frozen=True):
    """A failure outside the tests: collection, a session hook, a coverage threshold."""

    message: str
    source: str = ""
    """Names it for a `Note` that may withdraw it."""


class Note(_Event, frozen=True):
    """Something that the summary should say, and that changes no verdict."""

    message: str
    victim: str | None = None
    """A test whose failed attempts so far were other tests' doing. Readers leave them out."""
    withdrawn: tuple[tuple[str, str], ...] = ()
    """Tests and workers whose attempts so far were a sick device's doing, but for passes."""
    withdrawn_problems: tuple[str, ...] = ()
    """The sources of such problems. Readers leave out both."""


class Explained(_Event, frozen=True):
    test: str
    explanation: Explanation


class Finished(_Event, frozen=True):
    time: float
    interrupted: bool = False
    stopped: str = ""
    """Why tests were left without a result on purpose."""
    coverage: Coverage | None = None
    """Under pytest-cov."""


Event = Started | Collected | Ran | Problem | Note | Explained | Finished

_ENCODER = msgspec.json.Encoder()
_DECODER = msgspec.json.Decoder(Event)


@dataclass(frozen=True, slots=True)
class Journal:
    started: Started
    events: tuple[Event, ...]
    """Those after the first line."""
    damaged_lines: int = 0

    @property
    def finished(self) -> Finished | None:
        """`None` if the shard never ended. Explanations come after the end."""
        last = next((e for e in reversed(self.events) if not isinstance(e, Explained)), None)
        return last if isinstance(last, Finished) else None


def encode(event: Event) -> bytes:
    return _ENCODER.encode(event) + b"\n"


def _standing(events: list[Event], note: Note) -> list[Event]:
    attempts, problems = set(note.withdrawn), set(note.withdrawn_problems)

    def is_void(event: Event) -> bool:
        if not isinstance(event, Ran):
            return isinstance(event, Problem) and event.source in problems
        if event.test == note.victim:
            return event.attempt.failed
        return (event.test, event.attempt.worker) in attempts and event.attempt.outcome != "passed"

    return [event for event in events if not is_void(event)]


def read_journal(path: Path) -> Journal:
    """All that can be read of a journal. Raises `UsageError` if not even its first line can."""
    events: list[Event] = []
    damaged = 0
    try:
        with path.open("rb") as lines:
            started = decode(lines.readline(), Started, path)
            for line in filter(bytes.strip, lines):
                try:
                    event = _DECODER.decode(line)
                except (msgspec.DecodeError, UnicodeError, RecursionError):
                    damaged += 1
                    continue
                if type(event) is Note and event != Note(event.message):
                    events = _standing(events, event)
                events.append(event)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Copy the shard again.") from None
    return Journal(started, tuple(events), damaged)
