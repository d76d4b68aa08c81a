"""When a fresh worker is not worth its time, and when the rest of a shard is not."""

from modtests_ci.records.journal import Attempt
from modtests_ci.run.schedule.failures import Signature, signature
from modtests_ci.run.schedule.pool import Pool

FREE_SECONDS = 3.0
SHARE = 0.1
"""Workers that are started only to part failures may cost this part of the tests' time, and
`FREE_SECONDS` more."""

DEATHS_BEFORE_SAMPLING = 3
SAMPLES = 5
HANGS_BEFORE_SAMPLING, HUNG_SAMPLES = 1, 3
"""The same on a device, for tests that each take the whole timeout."""
WORTH_STOPPING = 20
"""Tests left. Fewer are run, however surely they will die."""
PATIENCE = 30.0
"""On a device, only if that would take no more seconds than these."""


class Allowance:
    def __init__(self) -> None:
        self._seconds = FREE_SECONDS
        self._used = False

    def earn(self, test_seconds: float) -> None:
        self._seconds += SHARE * test_seconds

    def spend(self, cost: float) -> bool:
        """Whether a fresh worker can be had. The first always can."""
        if self._used and cost > self._seconds:
            return False
        self._seconds, self._used = self._seconds - cost, True
        return True


class Deaths:
    """Tests in a row that took their workers with them, all in one way.

    On a device the way may differ, since a broken one kills each test at a line of its own.
    """

    def __init__(self, *, on_devices: bool) -> None:
        self.count = 0
        self._on_devices = on_devices
        self._signature: Signature | None = None
        self._samples: set[str] = set()
        self._enough: int | None = None

    def are_endless(self, test: str, attempt: Attempt, died: bool, pool: Pool) -> bool:
        """Neighbours may share a fault, so tests from all over the pool have to die too."""
        self._samples.discard(test)
        if attempt.outcome == "skipped":
            return False
        seen = None if not died else () if self._on_devices else signature(attempt)
        if seen != self._signature:
            self._signature, self.count, self._enough = seen, 0, None
        self.count += died
        before, samples = DEATHS_BEFORE_SAMPLING, SAMPLES
        if self._on_devices and attempt.outcome == "timeout":
            before, samples = HANGS_BEFORE_SAMPLING, HUNG_SAMPLES
        if self._enough is None and self.count >= before:
            self._enough = self.count + samples
            self._samples |= {task.tests[0] for task in pool.sample(samples)}
        return self._enough is not None and self.count >= self._enough and not self._samples

    def are_worth_stopping(self, left: int, seconds_a_test: float) -> bool:
        """Those that have died are still to be retried."""
        slow = self._on_devices and (left + self.count) * seconds_a_test > PATIENCE
        return left > WORTH_STOPPING or slow
