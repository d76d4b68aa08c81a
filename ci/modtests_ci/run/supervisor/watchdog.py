"""What one pytest process is doing and since when, so that its death or silence has a culprit."""

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from modtests_ci.processes import describe_exit
from modtests_ci.records.finding import Finding
from modtests_ci.records.journal import Attempt
from modtests_ci.run.protocol.messages import OUT_OF_MEMORY
from modtests_ci.run.protocol.stacks import innermost_line, read_stack

LEAST_SECONDS = 20.0
"""For work outside the tests, however short `--timeout` is: an import may bring in torch."""

KILL_SECONDS = 10.0
"""For a killed process to go. One that is stuck in a driver may never."""

STARTING = "loading conftest.py and plugins"
EXITING = "running its exit handlers"

_LONGEST_STEP = 0.5
_SIGKILL = 9
_OUTPUT_BYTES = 10_000


class Clock:
    """Seconds in which the supervisor was running. Those after Ctrl-Z count against no test."""

    def __init__(self) -> None:
        self._now, self._read_at = 0.0, time.monotonic()

    def now(self) -> float:
        before, self._read_at = self._read_at, time.monotonic()
        self._now += min(self._read_at - before, _LONGEST_STEP)
        return self._now


@dataclass(slots=True)
class Watchdog:
    clock: Clock
    stack_file: Path
    timeout: float
    doing: str | None = STARTING
    """Work that belongs to no test. `None` in a test, and for a controller that only waits."""
    test: str | None = None
    file: str | None = None
    """The file that is being imported."""
    so_far: list[Attempt] | None = None
    """What the test has come to, if `doing` interrupts one."""
    failing: str = ""
    """The headline of the running test's failure, once it has one."""
    since: float = 0.0
    _lap_at: float = 0.0
    start_up: float = 0.0
    """The seconds that it took to get ready."""
    ready: bool = False
    """It has got through its start: a worker has collected, the controller listens."""
    complained: bool = False
    broken_files: list[str] = field(default_factory=list)
    """Those that the planner could collect, and it could not."""
    turned_away: bool = False
    """It gets no test, since its device may be to blame for those."""
    timed_out: bool = False
    ended: bool = False
    """pytest has returned."""
    _captures: list[int] = field(default_factory=list)

    def begin(self, doing: str | None, file: str | None = None) -> None:
        self.doing, self.file, self.since = doing, file, self.clock.now()

    def lap(self) -> float:
        """The seconds since the last call."""
        before, self._lap_at = self._lap_at, self.clock.now()
        return self._lap_at - before

    def keep_output(self, capture_files: tuple[str, ...]) -> None:
        with contextlib.suppress(OSError):
            self._captures.extend(os.open(path, os.O_RDONLY) for path in capture_files)

    def close(self) -> None:
        while self._captures:
            os.close(self._captures.pop())

    @property
    def seconds(self) -> float:
        return self.clock.now() - self.since

    @property
    def limit(self) -> float:
        if self.ended:
            return LEAST_SECONDS
        return self.timeout if self.doing is None else max(self.timeout, LEAST_SECONDS)

    @property
    def overdue(self) -> bool:
        waiting = self.doing is None and self.test is None
        return not waiting and self.seconds > self.limit

    @property
    def unkillable(self) -> bool:
        return self.timed_out and self.seconds > self.limit + KILL_SECONDS

    def blame_test(self, status: int) -> Attempt:
        """The attempt of the test during which the process ended."""
        remarks = [f"Before that, the test had failed: {self.failing}"] if self.failing else []
        remarks += self._output()
        if self.timed_out:
            remarks.append("If the test is merely slow, raise --timeout.")
            symptom = f"Timeout: no result after {self.timeout:g} s"
            finding = Finding("failure", symptom)
            return Attempt("timeout", 0.0, self._report(symptom, *remarks), findings=(finding,))
        cure = ""
        if status == -_SIGKILL:
            cure = "The system sends SIGKILL when it is out of memory. Try fewer --workers."
        symptom = f"Worker crashed: {describe_exit(status)}"
        line = innermost_line(self.stack_file)
        finding = Finding("failure", symptom, line=line, cure=cure, cause=cure and OUT_OF_MEMORY)
        return Attempt("crashed", 0.0, self._report(symptom, *remarks, cure), findings=(finding,))

    def blame_work(self, status: int) -> str:
        """The problem, when it ended outside any test."""
        doing = self.doing or "directing the workers"
        if self.timed_out:
            return self._report(f"pytest hung while {doing}: timeout after {self.limit:g} s")
        return self._report(f"pytest crashed while {doing}: {describe_exit(status)}")

    def _report(self, headline: str, *remarks: str) -> str:
        return "\n\n".join(filter(None, (headline, read_stack(self.stack_file), *remarks)))

    def _output(self) -> Iterator[str]:
        """What a library wrote before it aborted is often the only clue."""
        for name, descriptor in zip(("stdout", "stderr"), self._captures, strict=False):
            os.lseek(descriptor, max(0, os.fstat(descriptor).st_size - _OUTPUT_BYTES), os.SEEK_SET)
            if text := os.read(descriptor, _OUTPUT_BYTES).decode(errors="replace").rstrip():
                yield f"--- Captured {name} ---\n{text}"
