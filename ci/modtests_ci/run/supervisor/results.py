"""Turns what workers report into the journal's events, and keeps the scheduler informed."""

import datetime
import re
import statistics
import time
from typing import TextIO

import msgspec

from modtests_ci.impact.conditions import spared_here
from modtests_ci.records.coverage import Coverage
from modtests_ci.records.journal import Collected, Finished, Note, Problem, Ran
from modtests_ci.records.outcome import decide
from modtests_ci.records.plan import Axes
from modtests_ci.run.protocol.messages import LONGEST_MESSAGE, Executed, Found, Listening
from modtests_ci.run.schedule.failures import Victim
from modtests_ci.run.schedule.scheduler import Scheduler
from modtests_ci.run.supervisor import removals
from modtests_ci.run.supervisor.job import Job
from modtests_ci.run.supervisor.journal_writer import JournalWriter
from modtests_ci.run.supervisor.progress import Progress
from modtests_ci.text import excerpt
from modtests_ci.wording import listed, plural

_UNSTEADY = (
    "The workers did not all collect the same tests, and those that only some of them had did "
    "not run. Make the ids independent of time, chance and device."
)


class Results:
    def __init__(self, job: Job, journal: JournalWriter, stream: TextIO | None) -> None:
        self._job, self._journal = job, journal
        backend = job.shard.backend
        self._known = {t for each in job.plan.shards if each.backend == backend for t in each.tests}
        self._known.update(spared_here(job.plan.choices.get(backend)))
        self._uncollectable = {error.file for error in job.plan.errors if error.backend == backend}
        self.has_collection = False
        self.coverage: Coverage | None = None
        self._last_failed: dict[str, bool] = {}
        self._nodeids: dict[str, str] = {}
        self._problems: dict[str, str] = {}
        """The first of each source."""
        left = sum(test not in journal.attempts for test in job.shard.tests)
        replayed = {test for replay in job.replays for test in replay.tests}
        self.progress = Progress(job.shard.id, len(replayed) or left, stream)
        self.scheduler = Scheduler(
            workers=job.workers,
            devices=job.devices,
            retries=job.plan.retries,
            seed=job.plan.seed,
            expected=left,
            maxfail=job.maxfail,
            budget=job.plan.failure_budget,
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
        self, worker: str, test: str, result: Executed, seconds: float, start_up: float
    ) -> None:
        device = ",".join(self.scheduler.slots[worker].devices)
        started, share = time.time() - seconds, seconds / max(1, len(result.attempts))
        attempts = [
            msgspec.structs.replace(
                reported,
                seconds=round(share, 6),
                message=excerpt(reported.message, LONGEST_MESSAGE),
                worker=worker,
                host=self._job.host,
                device=device,
                started=round(started + index * share, 6),
            )
            for index, reported in enumerate(result.attempts)
        ]
        self._nodeids[test] = result.nodeid or test
        cost = start_up + result.setup_seconds
        if self.scheduler.finish(worker, attempts, lost=result.lost, cost=cost):
            for attempt in attempts:
                self._journal.write(Ran(test, attempt))
                self.progress.count(test, attempt)
            if not attempts:
                self._journal.write(Collected(absent=(test,)))
        while self.scheduler.victims:
            self._clear(self.scheduler.victims.pop())

    def record_removals(self) -> None:
        while self.scheduler.removals:
            removal, withdrawals = self.scheduler.removals.pop(0)
            self._journal.write(removals.note(removal, withdrawals, self._problems, self._job.host))
            for each in withdrawals:
                self.progress.correct(each.test, decide(each.rest) if each.rest else None)
                if not each.rest:
                    self._nodeids.pop(each.test, None)

    def controller_is_ready(self, listening: Listening) -> None:
        self._last_failed = dict.fromkeys(listening.last_failed, True)
        if options := listening.ignored_options:
            self.note(
                f"Ignored pytest's {' and '.join(options)}: a shard runs unattended, "
                "and modtests writes junit.xml itself."
            )

    def last_failed(self) -> tuple[str, ...] | None:
        """What pytest's `--lf` is to pick after this shard."""
        if self._job.replays:
            return None
        standing = self.scheduler.failures.standing
        ran = {nodeid: test in standing for test, nodeid in self._nodeids.items()}
        # A file that could not be collected stands for its tests, until one of them has run.
        files = dict.fromkeys((nodeid.partition("::")[0] for nodeid in ran), False)
        broken = dict.fromkeys(filter(None, self._uncollectable), True)
        known = self._last_failed | files | ran | broken
        return tuple(nodeid for nodeid, failed in known.items() if failed)

    def end(self, *, interrupted: bool) -> None:
        """Says what the failures have changed about the shard, and ends its journal."""
        scheduler, plan, stopped = self.scheduler, self._job.plan, ""
        scheduler.take_out_devices()
        self.record_removals()
        if scheduler.failures.over_budget:
            changes = "Retries stopped, and workers" if plan.retries else "Workers"
            self.note(
                f"Mass failure: more than {plural(plan.failure_budget, 'test')} failed in one "
                f"shard. {changes} were kept after ordinary failures, so one failure may have "
                "caused others."
            )
        elif doubtful := scheduler.failures.doubtful():
            self.note(
                f"To save time, {plural(len(doubtful), 'failed test')} ran only in workers in "
                "which another had failed. `modtests rerun --failed` runs each alone."
            )
        if death := scheduler.endless_death:
            where = "".join(f" at {each.line}" for each in death.findings[:1] if each.line)
            stopped = f"Stopped, since every test died of one cause: {death.headline}{where}"
            if self._job.devices and not scheduler.devices.vouched:
                stopped = removals.all_died(scheduler.devices.live, f"{death.headline}{where}")
                self.note(stopped)
        elif scheduler.at_maxfail:
            limit = plan.maxfail_of(self._job.shard.backend)
            stopped = f"Stopped after {plural(limit, 'failure')} (--maxfail)."
        elif self._job.devices and scheduler.has_tests_left and not interrupted:
            stopped = removals.too_few(scheduler.devices.names, scheduler.devices.live)
        self._journal.write(Finished(time.time(), interrupted, stopped, self.coverage))

    def hook_failed(self) -> None:
        """Only the log says why, as in `ERROR: Coverage failure: total of 71 is less than...`."""
        tail = self._job.log_tail()
        errors = re.findall(r"^ERROR: (.+)", tail, re.MULTILINE)
        headline = errors[-1] if errors else "A plugin or a session hook failed the run"
        self.problem(f"{headline}\n\n{tail}")

    def is_news(self, file: str | None) -> bool:
        """Each worker meets the planner's collection errors again; the plan has them already."""
        return file is None or file not in self._uncollectable

    def problem(self, message: str, source: str = "") -> None:
        problem = Problem(excerpt(message, LONGEST_MESSAGE), source)
        self._problems.setdefault(source, problem.message)
        self._journal.say(problem)

    def note(self, message: str) -> None:
        self._journal.say(Note(message))

    def _clear(self, victim: Victim) -> None:
        if victim.unrecorded_pass:
            self._journal.write(Ran(victim.test, victim.unrecorded_pass))
        culprits = listed(victim.after[::-1], 3)
        message = (
            f"{victim.test} counts as passed: it fails only in a worker in which {culprits} "
            "failed before it. Look for state that such a failure leaves broken."
        )
        self._journal.write(Note(message, victim.test))
        self.progress.correct(victim.test, "passed")

    def _unplanned(self, found: Found) -> dict[str, Axes]:
        """The tests that neither the planner nor an earlier worker had."""
        if found.last_failed_only:
            return {}
        new = {test.id: test.axes for test in found.tests if test.id not in self._known}
        self._known.update(new)
        return new

    def _first_collection(self, found: Found) -> None:
        plan, shard = self._job.plan, self._job.shard
        due: list[str] = []
        if not self._job.replays:
            present, unplanned = {test.id for test in found.tests}, self._unplanned(found)
            absent = tuple(test for test in shard.tests if test not in present)
            self._journal.write(Collected(unplanned, absent, found.skipped_files))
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
        today = datetime.date.today()
        known = dict(zip(shard.tests, shard.estimates, strict=False))
        usual = statistics.median(shard.estimates or [0.0])
        self.scheduler.learn(
            due,
            seconds={test: known.get(test, usual) for test in due},
            groups={test.id: test.group for test in found.tests if test.group is not None},
            devices_needed={test.id: test.devices for test in found.tests if test.devices > 1},
            exclusive=[test.id for test in found.tests if test.exclusive],
            quarantined={
                test.id
                for entry in (self._job.quarantine if plan.maxfail_of(shard.backend) else ())
                for test in found.tests
                if today <= entry.until and entry.selects(test.id, shard.backend, test.axes)
            },
        )
