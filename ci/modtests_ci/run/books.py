"""Turns what workers report into the journal's events, and keeps the scheduler informed."""

import re
import time
from collections import Counter
from collections.abc import Sequence
from typing import TextIO

from modtests_ci.records.journal import (
    Attempt,
    AttemptOutcome,
    Collected,
    Note,
    Problem,
    Ran,
)
from modtests_ci.run.job import Job
from modtests_ci.run.ledger import Ledger
from modtests_ci.run.messages import Found
from modtests_ci.run.progress import Progress
from modtests_ci.run.recorder import Recorder
from modtests_ci.run.schedule.scheduler import FAILURE_BUDGET, Scheduler
from modtests_ci.text import excerpt

LONGEST_MESSAGE = 50_000
"""Characters. The middle of a longer one is left out."""

_MASS_FAILURE = (
    f"Mass failure: more than {FAILURE_BUDGET} tests failed in one shard, which is past the retry "
    "budget. Retries stopped, and workers were kept after ordinary failures, so one failure may "
    "have caused others."
)
_UNSTEADY = (
    "The workers did not all collect the same tests, and those that only some of them had did "
    "not run. Make the ids independent of time, chance and device."
)


class Books:
    def __init__(self, job: Job, recorder: Recorder, stream: TextIO | None) -> None:
        self._job, self._recorder = job, recorder
        self._ledger = Ledger(job.plan, job.shard, recorder.attempts)
        errors = (error for error in job.plan.errors if error.backend == job.shard.backend)
        self._planned_errors = {error.message.partition("\n")[0] for error in errors}
        self.has_collection = False
        left = sum(test not in recorder.attempts for test in job.shard.tests)
        replayed = {test for replay in job.replays for test in replay.tests}
        self.progress = Progress(job.shard.id, len(replayed) or left, stream)
        self.scheduler = Scheduler(
            workers=job.workers,
            devices=job.devices,
            retries=job.plan.retries,
            seed=job.plan.seed,
            expected=left,
            replays=job.replays,
            first_serial=recorder.first_serial,
        )
        for test, attempts in recorder.attempts.items():
            self.scheduler.recall(test, attempts)

    def collected(self, worker: str, found: Found) -> None:
        if not self.has_collection:
            self.has_collection = True
            self._first_collection(found)
        elif not self._job.replays and len(self.scheduler.seats[worker].devices) == 1:
            surplus = self._ledger.surplus(found)
            if surplus.unplanned:
                self._recorder.write(surplus)
                self.note(_UNSTEADY)

    def ran(
        self,
        worker: str,
        test: str,
        verdicts: Sequence[tuple[AttemptOutcome, str]],
        seconds: float,
        *,
        retiring: bool,
    ) -> None:
        """No verdict means that this worker has not collected the test."""
        device = ",".join(self.scheduler.seats[worker].devices)
        started, attempt = time.time() - seconds, None
        for outcome, message in verdicts:
            share = seconds / len(verdicts)
            text = excerpt(message, LONGEST_MESSAGE)
            attempt = Attempt(
                outcome, round(share, 6), text, worker, self._job.host, device, round(started, 6)
            )
            self._recorder.write(Ran(test, attempt))
            self.progress.count(test, attempt)
            started += share
        if attempt is None:
            self._recorder.write(Collected(absent=(test,)))
        self.scheduler.finish(worker, attempt, retiring=retiring)
        if self.scheduler.mass_failure:
            self.note(_MASS_FAILURE)

    def ignored(self, options: Sequence[str]) -> None:
        if options:
            self.note(
                f"Ignored pytest's {' and '.join(options)}: a shard runs all of its tests, "
                "unattended, and modtests writes junit.xml itself."
            )

    def hook_failed(self) -> None:
        """Only the log says why, as in `ERROR: Coverage failure: total of 71 is less than...`."""
        tail = self._job.log_tail()
        errors = re.findall(r"^ERROR: (.+)", tail, re.MULTILINE)
        headline = errors[-1] if errors else "A plugin or a session hook failed the run"
        self.problem(f"{headline}\n\n{tail}")

    def problem(self, message: str) -> None:
        """Each worker meets the planner's collection errors again; the plan has them already."""
        if message.partition("\n")[0] not in self._planned_errors:
            self._recorder.say(Problem(excerpt(message, LONGEST_MESSAGE)))

    def note(self, message: str) -> None:
        self._recorder.say(Note(message))

    def _first_collection(self, found: Found) -> None:
        tests: list[str] = []
        if not self._job.replays:
            tests, differences = self._ledger.compare(found)
            self._recorder.write(differences)
            self.progress.total = len(tests)
            if len(set(found.tests)) < len(found.tests) and not self._planned_errors:
                ((test, times),) = Counter(found.tests).most_common(1)
                self.problem(
                    f"The runner collected {times} tests with the id {test}, and can run only "
                    "one of them. Give each its own name."
                )
            if skipped := [f"{file} ({why})" for file, why in found.skipped_files.items()]:
                more = f", and {len(skipped) - 10} more" if len(skipped) > 10 else ""
                self.note(
                    "Skipped at collection, so their tests are not counted: "
                    f"{', '.join(skipped[:10])}{more}."
                )
        seconds = self._ledger.estimates(tests)
        self.scheduler.learn(tests, seconds, found.groups, found.devices_needed)
