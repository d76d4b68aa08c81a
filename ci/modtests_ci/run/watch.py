"""What one pytest process is doing and since when, so that its death or silence has a culprit."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from modtests_ci.processes import describe_exit
from modtests_ci.records.journal import AttemptOutcome
from modtests_ci.run.stacks import read_stack

LEAST_SECONDS = 20.0
"""For work outside the tests, however short `--timeout` is: an import may bring in torch."""

STARTING = "loading conftest.py and plugins"
ENDING = "ending its session"


@dataclass(slots=True)
class Watch:
    stack_file: Path
    timeout: float
    doing: str | None = STARTING
    """Work that belongs to no test. `None` in a test, and for a controller that only waits."""
    test: str | None = None
    file: str | None = None
    """The file that is being imported."""
    failing: str = ""
    """The headline of the running test's failure, once it has one."""
    since: float = field(default_factory=time.monotonic)
    left_out: frozenset[str] = frozenset()
    """The files that it was told not to import."""
    collected: bool = False
    complained: bool = False
    timed_out: bool = False
    ended: bool = False

    def begin(self, doing: str | None, file: str | None = None) -> None:
        self.doing, self.file, self.failing, self.since = doing, file, "", time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.since

    @property
    def limit(self) -> float:
        return self.timeout if self.doing is None else max(self.timeout, LEAST_SECONDS)

    @property
    def overdue(self) -> bool:
        waiting = self.doing is None and self.test is None
        return not (waiting or self.timed_out) and self.seconds > self.limit

    def blame_test(self, status: int) -> tuple[AttemptOutcome, str]:
        """The attempt of the test during which the process ended."""
        before = f"Before that, the test had failed: {self.failing}" if self.failing else ""
        if self.timed_out:
            advice = "If it is merely slow, raise --timeout."
            return "timeout", self._report(
                f"Timeout: no result after {self.limit:g} s", before, advice
            )
        killed = status == -9
        advice = "The system sends SIGKILL when it runs out of memory." if killed else ""
        return "crashed", self._report(f"Worker crashed: {describe_exit(status)}", before, advice)

    def blame_work(self, status: int) -> str:
        """The problem, when it ended outside any test."""
        ending = f"hung (timeout of {self.limit:g} s)" if self.timed_out else "crashed"
        cause = "" if self.timed_out else f": {describe_exit(status)}"
        return self._report(f"pytest {ending} while {self.doing or 'directing the workers'}{cause}")

    def _report(self, headline: str, *remarks: str) -> str:
        return "\n\n".join(filter(None, (headline, read_stack(self.stack_file), *remarks)))
