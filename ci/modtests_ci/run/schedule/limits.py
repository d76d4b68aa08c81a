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
WORTH_STOPPING = 20
"""Tests left. Fewer are run, however surely they will die."""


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
    """Tests in a row that took their workers with them, all in one way."""

    def __init__(self) -> None:
        self.count = 0
        self._signature: Signature | None = None
        self._samples: set[str] = set()

    def are_endless(self, test: str, attempt: Attempt, died: bool, pool: Pool) -> bool:
        """Neighbours may share a fault, so tests from all over the pool have to die too."""
        self._samples.discard(test)
        if attempt.outcome == "skipped":
            return False
        seen = signature(attempt) if died else None
        if seen != self._signature:
            self._signature, self.count = seen, 0
        self.count += died
        if self.count == DEATHS_BEFORE_SAMPLING:
            self._samples |= {task.tests[0] for task in pool.sample(SAMPLES)}
        return self.count >= DEATHS_BEFORE_SAMPLING + SAMPLES and not self._samples
