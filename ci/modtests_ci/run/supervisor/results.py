"""Turns what workers report into the journal's events, and keeps the scheduler informed."""

import re
import statistics
import time
from collections.abc import Sequence
from typing import TextIO

import msgspec

from modtests_ci.records.journal import Attempt, Collected, Note, Problem, Ran
from modtests_ci.records.plan import Axes
from modtests_ci.run.protocol.messages import Found
from modtests_ci.run.schedule.scheduler import FAILURE_BUDGET, Scheduler
from modtests_ci.run.supervisor.job import Job
from modtests_ci.run.supervisor.journal_writer import JournalWriter
from modtests_ci.run.supervisor.progress import Progress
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


class Results:
    def __init__(self, job: Job, journal: JournalWriter, stream: TextIO | None) -> None:
        self._job, self._journal = job, journal
        backend = job.shard.backend
        self._known = {t for each in job.plan.shards if each.backend == backend for t in each.tests}
        self._uncollectable = {error.file for error in job.plan.errors if error.backend == backend}
        self.has_collection = False
        left = sum(test not in journal.attempts for test in job.shard.tests)
        replayed = {test for replay in job.replays for test in replay.tests}
        self.progress = Progress(job.shard.id, len(replayed) or left, stream)
        self.scheduler = Scheduler(
            workers=job.workers,
            devices=job.devices,
            retries=job.plan.retries,
            seed=job.plan.seed,
            expected=left,
            replays=job.replays,
            first_serial=journal.first_serial,
        )
        for test, attempts in journal.attempts.items():
            self.scheduler.recall(test, attempts)

    def collected(self, worker: str, found: Found) -> None:
        if not self.has_collection:
            self.has_collection = True
            self._first_collection(found)
        elif not self._job.replays and len(self.scheduler.slots[worker].devices) == 1:
            surplus = self._unplanned(found)
            if surplus:
                self._journal.write(Collected(surplus))
                self.note(_UNSTEADY)

    def ran(
        self, worker: str, test: str, attempts: Sequence[Attempt], seconds: float, *, retiring: bool
    ) -> None:
        """No attempt means that this worker has not collected the test."""
        device = ",".join(self.scheduler.slots[worker].devices)
        started, share, attempt = time.time() - seconds, seconds / max(1, len(attempts)), None
        for index, reported in enumerate(attempts):
            attempt = msgspec.structs.replace(
                reported,
                seconds=round(share, 6),
                message=excerpt(reported.message, LONGEST_MESSAGE),
                worker=worker,
                host=self._job.host,
                device=device,
                started=round(started + index * share, 6),
            )
            self._journal.write(Ran(test, attempt))
            self.progress.count(test, attempt)
        if attempt is None:
            self._journal.write(Collected(absent=(test,)))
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

    def problem(self, message: str, file: str | None = None) -> None:
        """Each worker meets the planner's collection errors again; the plan has them already."""
        if file is None or file not in self._uncollectable:
            self._journal.say(Problem(excerpt(message, LONGEST_MESSAGE)))

    def note(self, message: str) -> None:
        self._journal.say(Note(message))

    def _unplanned(self, found: Found) -> dict[str, Axes]:
        """The tests that neither the planner nor an earlier worker had."""
        new = {test.id: test.axes for test in found.tests if test.id not in self._known}
        self._known.update(new)
        return new

    def _first_collection(self, found: Found) -> None:
        plan, shard = self._job.plan, self._job.shard
        due: list[str] = []
        if not self._job.replays:
            present, unplanned = {test.id for test in found.tests}, self._unplanned(found)
            absent = tuple(test for test in shard.tests if test not in present)
            self._journal.write(Collected(unplanned, absent))
            adopted = [test for test in unplanned if plan.adopter(test, shard.backend) is shard]
            present -= self._journal.attempts.keys()
            due = [test for test in (*shard.tests, *adopted) if test in present]
            self.progress.total = len(due)
            for message in [] if self._uncollectable else found.repeats():
                self.problem(message)
            if skipped := [f"{file} ({why})" for file, why in found.skipped_files.items()]:
                more = f", and {len(skipped) - 10} more" if len(skipped) > 10 else ""
                self.note(
                    "Skipped at collection, so their tests are not counted: "
                    f"{', '.join(skipped[:10])}{more}."
                )
        known = dict(zip(shard.tests, shard.estimates, strict=False))
        usual = statistics.median(shard.estimates or [0.0])
        self.scheduler.learn(
            due,
            seconds={test: known.get(test, usual) for test in due},
            groups={test.id: test.group for test in found.tests if test.group is not None},
            devices_needed={test.id: test.devices for test in found.tests if test.devices > 1},
        )
