"""The failed tests that wait for a fresh worker, and which of them share one."""

import itertools
from collections.abc import Callable, Iterator

from modtests_ci.run.schedule.failures import Failures
from modtests_ci.run.schedule.groups import Groups
from modtests_ci.run.schedule.limits import SHARE, Allowance
from modtests_ci.run.schedule.slots import Batch


class Retries:
    def __init__(self, failures: Failures, allowance: Allowance, seed: int) -> None:
        self.groups = Groups({})
        self.due: list[str] = []
        self.skipped: set[str] = set()
        """The tests that have only ever been skipped."""
        self._failures, self._allowance, self._seed = failures, allowance, seed

    def candidates(self) -> Iterator[Batch]:
        """A batch for each due test. Suspects come first: before whatever may have harmed them."""
        failures = self._failures
        self.due.sort(key=lambda test: (len(failures.of[test]), not failures.is_suspect(test)))
        return map(self._batch_of, self.due)

    def take(self, batch: Batch, fits: Callable[[str], bool]) -> tuple[str, ...]:
        """That candidate's test, and others while a fresh worker is dear beside their own time."""
        (first,) = batch.tests
        cost = self._failures.of[first][-1].cost
        room = 0.0 if batch.alone or self._allowance.spend(cost) else cost / SHARE
        due = set(self.due)
        taken: dict[str, None] = {}
        for test in (first, *self.due):
            other = self._batch_of(test)
            if not taken or (
                room > 0 and not other.alone and other.avoid == batch.avoid and fits(test)
            ):
                # A skip after a failure in its group may be for that failure.
                later = itertools.dropwhile(lambda each: each not in due, self.groups.members(test))
                taken |= dict.fromkeys(t for t in later if t in due or t in self.skipped)
                room -= self._failures.of[test][-1].attempt.seconds
        self.due = [test for test in self.due if test not in taken]
        return tuple(taken)

    def _batch_of(self, test: str) -> Batch:
        of, standing = self._failures.of, self._failures.standing
        failing = (t for t in self.groups.members(test) if t in standing and t in of)
        alone = any(of[t][-1].out_of_memory for t in failing)
        avoid = tuple(of[test][-1].attempt.device.split(","))
        return Batch("retry", (test,), self._seed, alone=alone, avoid=avoid)
