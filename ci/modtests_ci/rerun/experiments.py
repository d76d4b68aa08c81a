"""Runs the experiments of an investigation on real workers, within a time budget."""

import dataclasses
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from modtests_ci.errors import UsageError
from modtests_ci.records.journal import (
    JOURNAL_FILE,
    Attempt,
    Environment,
    Explained,
    Explanation,
    Problem,
    Ran,
    encode,
    read_journal,
)
from modtests_ci.records.plan import Plan
from modtests_ci.rerun.investigation import Investigation, OutOfTime
from modtests_ci.rerun.recorded import RecordedShard
from modtests_ci.run.replay import Replay, replay_index
from modtests_ci.run.resources import Resources
from modtests_ci.run.shard import run_shard

BUDGET = 180.0
"""Seconds for one test. No experiment starts that is expected to end later, except the first."""

MOST_EXPLAINED = 5
"""Flaky tests a shard, under `--explain`."""


def explain(
    record: RecordedShard, test: str, resources: Resources, budget: float = BUDGET
) -> Explanation:
    history = record.run_up_to(test)
    seconds = {ran.test: ran.attempt.seconds for ran in history}
    # An investigation runs the test about four batches' worth of times.
    repeats = max(2, min(8, int(budget / 4 / max(seconds.get(test, 0.0), 0.1))))
    runner = _Runner(record, dataclasses.replace(resources, workers=1), seconds, budget)
    predecessors = tuple(ran.test for ran in history[:-1])
    return Investigation(test, record.plan.seed, predecessors, runner.run, repeats).explain()


def explain_flaky(
    plan: Plan, shard: str, folder: Path, resources: Resources, say: Callable[[str], None]
) -> None:
    """Add the explanations of a finished shard's flaky tests to its journal."""
    path = folder / JOURNAL_FILE
    record = RecordedShard(plan, plan.shard(shard), (read_journal(path),))
    flaky = record.having("flaky")
    if len(flaky) > MOST_EXPLAINED:
        say(f"Explaining {MOST_EXPLAINED} of {len(flaky)} flaky tests, the first to fail.")
    for test in flaky[:MOST_EXPLAINED]:
        say(f"Explaining {test}")
        try:
            explanation = explain(record, test, resources)
        except UsageError as error:
            say(str(error))
            continue
        with path.open("ab") as journal:
            journal.write(encode(Explained(test, explanation)))


class _Runner:
    """One worker at a time: copies of a test side by side could fail each other."""

    def __init__(
        self, record: RecordedShard, resources: Resources, seconds: dict[str, float], budget: float
    ) -> None:
        self._record = record
        self._resources = resources
        self._seconds = seconds
        self._deadline = time.monotonic() + budget
        self._start_up: float | None = None

    def run(self, replays: Sequence[Replay]) -> list[bool]:
        testing = sum(self._seconds.get(test, 0.0) for replay in replays for test in replay.tests)
        began = time.monotonic()
        if self._start_up is not None and (
            began + testing + self._start_up * len(replays) > self._deadline
        ):
            raise OutOfTime
        attempts = self._last_attempts(replays)
        self._start_up = max(0.0, time.monotonic() - began - testing) / len(replays)
        return [attempt.failed for attempt in attempts]

    def _last_attempts(self, replays: Sequence[Replay]) -> list[Attempt]:
        """The attempt at each replay's last test."""
        with tempfile.TemporaryDirectory(prefix="modtests-") as folder:
            if run_shard(
                self._record.plan,
                self._record.shard.id,
                Path(folder),
                self._resources,
                environment=Environment(),
                replays=replays,
                progress=False,
            ):
                raise KeyboardInterrupt
            events = read_journal(Path(folder, JOURNAL_FILE)).events
        test = replays[0].tests[-1]
        last = {
            replay_index(event.attempt): event.attempt
            for event in events
            if isinstance(event, Ran) and event.test == test
        }
        if len(last) < len(replays):
            problems = [event.message for event in events if isinstance(event, Problem)]
            cause = (
                problems[0] if problems else "Check out the recorded commit, and run from its root."
            )
            raise UsageError(f"{test} cannot be run here. {cause}")
        attempts = [last[index] for index in range(len(replays))]
        if all(attempt.outcome == "skipped" for attempt in attempts):
            raise UsageError(f"{test} is skipped here, so nothing shows: {attempts[0].headline}")
        return attempts
