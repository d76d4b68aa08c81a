"""What has failed in a shard, and whether a test or its worker is to blame.

A worker that is kept after a failure may be poisoned. A test that has failed only in such workers
is a suspect. If it passes elsewhere, and fails again after the same tests, it is their victim.
"""

import re
from collections import Counter
from dataclasses import dataclass

from modtests_ci.records.journal import Attempt
from modtests_ci.records.operators import lacks_only_operators
from modtests_ci.records.plan import FAILURE_BUDGET
from modtests_ci.run.protocol.messages import OUT_OF_MEMORY

PROOFS = 3
"""How often in a row a victim fails again. Fewer would too often clear a test that is flaky."""

_NO_MEMORY = re.compile(r"out of memory|MemoryError|can't allocate memory", re.IGNORECASE)

Signature = tuple[str, ...]


def signature(attempt: Attempt) -> Signature:
    """Equal for failures that look alike, whatever values their messages show."""
    for finding in attempt.failures:
        return finding.symptom, finding.line, *(each.types[0] for each in finding.raised)
    return ()


@dataclass(frozen=True, slots=True)
class Failure:
    attempt: Attempt
    after: tuple[str, ...] = ()
    """The tests outside its group that had failed in the same worker."""
    cost: float = 0.0
    """The seconds that a fresh worker needs to get as far."""

    @property
    def out_of_memory(self) -> bool:
        return any(
            finding.cause == OUT_OF_MEMORY
            or any(_NO_MEMORY.search(f"{each.name} {each.text}") for each in finding.raised)
            for finding in self.attempt.findings
        )


@dataclass(frozen=True, slots=True)
class Victim:
    test: str
    after: tuple[str, ...]
    unrecorded_pass: Attempt | None


class Failures:
    def __init__(self, retries: int, budget: int = FAILURE_BUDGET) -> None:
        self.of: dict[str, list[Failure]] = {}
        self.standing: set[str] = set()
        """The tests that have failed, and have not passed since."""
        self._retries, self._budget = retries, budget
        self._lacking: set[str] = set()
        """Those that stand for a missing operator, which harms no worker and no retry can cure."""
        self._symptoms: set[Signature] = set()
        """Of failures that went away in another worker."""
        self._charged: set[str] = set()
        self._passes: dict[str, Attempt | None] = {}
        self._unproven: list[str] = []
        self._proofs: Counter[str] = Counter()

    @property
    def over_budget(self) -> bool:
        return 0 < self._budget < len(self._charged)

    def has_attempt_left(self, test: str) -> bool:
        return len(self.of.get(test, ())) <= self._retries

    def is_due(self, test: str) -> bool:
        """Without retries a suspect still runs once more, though that is no attempt."""
        if test in self._lacking:
            return False
        return self.has_attempt_left(test) or (len(self.of[test]) == 1 and self.is_suspect(test))

    def is_suspect(self, test: str) -> bool:
        return test in self.of and all(failure.after for failure in self.of[test])

    def add(self, test: str, failure: Failure) -> None:
        self.standing.add(test)
        if lacks_only_operators(failure.attempt):
            self._lacking.add(test)
            return
        self.of.setdefault(test, []).append(failure)
        if not self._is_excused(test):
            self._charged.add(test)

    def add_pass(self, test: str, attempt: Attempt) -> None:
        recorded = self.has_attempt_left(test)
        if recorded:
            self.standing.discard(test)
        if self.is_suspect(test):
            self._passes[test] = None if recorded else attempt
            self._unproven.append(test)
            self._symptoms.add(signature(self.of[test][0].attempt))
            self._charged = {each for each in self._charged if not self._is_excused(each)}

    def forget(self, test: str) -> None:
        for tests in (self.standing, self._lacking, self._charged):
            tests.discard(test)
        self.of.pop(test, None)
        self._unproven = [each for each in self._unproven if each != test]

    def points_to_worker(self, test: str, failure: Failure) -> bool:
        """Whether it looks like poison: as one that went away, or unlike the test's last."""
        seen, earlier = signature(failure.attempt), self.of.get(test, [])
        if not failure.after or any(not f.after and signature(f.attempt) == seen for f in earlier):
            return False
        return seen in self._symptoms or bool(earlier and signature(earlier[-1].attempt) != seen)

    def next_proof(self) -> tuple[str, ...]:
        """One worker's failures in their order, with the suspects that have since passed."""
        if not self._unproven:
            return ()
        worker = self.of[self._unproven[0]][0].attempt.worker
        suspects = [test for test in self._unproven if self.of[test][0].attempt.worker == worker]
        self._unproven = [test for test in self._unproven if test not in suspects]
        self._proofs.update(dict.fromkeys(suspects, PROOFS))
        suspects.sort(key=lambda test: len(self.of[test][0].after))
        order = dict.fromkeys(each for test in suspects for each in (*self.of[test][0].after, test))
        return tuple(test for test in order for _ in range(PROOFS if test in suspects else 1))

    def add_proof(self, test: str, attempt: Attempt) -> Victim | None:
        if not self._proofs[test]:
            return None
        first = self.of[test][0]
        again = attempt.failed and signature(attempt) == signature(first.attempt)
        self._proofs[test] = self._proofs[test] - 1 if again else 0
        if self._proofs[test] or not again:
            return None
        self.standing.discard(test)
        return Victim(test, first.after, self._passes[test])

    def doubtful(self) -> list[str]:
        """The suspects that still fail, and in a way that no unharmed worker has shown."""
        seen = {signature(f.attempt) for each in self.of.values() for f in each if not f.after}
        suspects = (test for test in self.of if test in self.standing and self.is_suspect(test))
        return [test for test in suspects if signature(self.of[test][0].attempt) not in seen]

    def _is_excused(self, test: str) -> bool:
        return self.is_suspect(test) and signature(self.of[test][0].attempt) in self._symptoms
