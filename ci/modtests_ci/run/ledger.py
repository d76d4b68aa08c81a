"""Holds what the workers collect against the plan. Pure."""

import statistics
from collections.abc import Mapping, Sequence

from modtests_ci.records.journal import Attempt, Collected
from modtests_ci.records.plan import Plan, Shard
from modtests_ci.run.messages import Found


class Ledger:
    def __init__(self, plan: Plan, shard: Shard, done: Mapping[str, Sequence[Attempt]]) -> None:
        """`done` holds the attempts from before a resume."""
        self._plan, self._shard, self._done = plan, shard, done
        siblings = (each for each in plan.shards if each.backend == shard.backend)
        self._known = {test for each in siblings for test in each.tests}

    def compare(self, found: Found) -> tuple[list[str], Collected]:
        """From the first collection: the tests to run here, and how it differs from the plan."""
        shard, present = self._shard, set(found.tests)
        unplanned = self.surplus(found).unplanned
        adopted = [test for test in unplanned if self._plan.adopter(test, shard.backend) is shard]
        due = (test for test in (*shard.tests, *adopted) if test not in self._done)
        absent = tuple(test for test in shard.tests if test not in present)
        return [test for test in due if test in present], Collected(unplanned, absent)

    def surplus(self, found: Found) -> Collected:
        """The tests that neither the planner nor an earlier worker had."""
        new = {test: found.axes.get(test, {}) for test in found.tests if test not in self._known}
        self._known.update(new)
        return Collected(unplanned=new)

    def estimates(self, tests: Sequence[str]) -> dict[str, float]:
        if not self._shard.estimates:
            return {}
        known = dict(zip(self._shard.tests, self._shard.estimates, strict=True))
        usual = statistics.median(self._shard.estimates)
        return {test: known.get(test, usual) for test in tests}
