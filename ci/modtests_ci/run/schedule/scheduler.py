"""Decides which workers start, what each runs next, and what follows a failure."""

import dataclasses
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence

from modtests_ci.records.journal import Attempt
from modtests_ci.records.operators import lacks_only_operators
from modtests_ci.records.plan import FAILURE_BUDGET
from modtests_ci.run.protocol.messages import Assignment
from modtests_ci.run.replay import Replay
from modtests_ci.run.schedule.devices import Devices, Removal
from modtests_ci.run.schedule.failures import Failure, Failures, Victim
from modtests_ci.run.schedule.groups import Groups, Step
from modtests_ci.run.schedule.limits import Allowance, Deaths
from modtests_ci.run.schedule.pool import Pool, Task, make_tasks
from modtests_ci.run.schedule.record import Record, Withdrawal
from modtests_ci.run.schedule.retries import Retries
from modtests_ci.run.schedule.seating import Need, Seating
from modtests_ci.run.schedule.slots import Batch, Slot

FIRST_STREAK = 2
"""After so many failures in a row a worker is replaced at any cost, to see whether it is poisoned.
The next streak has to be four times as long, unless it was."""


class Scheduler:
    """Retries wait until every test has had its first attempt: by then a mass failure is known."""

    def __init__(
        self,
        *,
        workers: int,
        devices: Sequence[str],
        retries: int,
        seed: int,
        expected: int,
        maxfail: int | None = None,
        budget: int = FAILURE_BUDGET,
        replays: Sequence[Replay] = (),
        first_serial: int = 0,
    ) -> None:
        """`expected` is how many tests there seem to be, until a worker has collected them."""
        self.devices = Devices(devices)
        self._seating = Seating(workers, self.devices, first_serial)
        self.slots = self._seating.slots
        self.failures = Failures(retries, budget)
        self.victims: list[Victim] = []
        self.removals: list[tuple[Removal, list[Withdrawal]]] = []
        self.endless_death: Attempt | None = None
        """What every test dies of, if that has halted the shard."""
        self._workers, self._rounds, self._replaying = workers, retries + 1, bool(replays)
        self._seed, self._maxfail = seed, maxfail
        self._left = max(1, expected)
        self._pool = Pool((), workers) if replays else None
        self._batches = [Batch("replay", r.tests, r.seed, n) for n, r in enumerate(replays)]
        self._groups = Groups({})
        self._record = Record()
        self._quarantined: Collection[str] = ()
        self._urgent: list[str] = []
        """Suspects that the next worker retries first."""
        self._fatal: set[str] = set()
        self._allowance, self._deaths = Allowance(), Deaths(on_devices=bool(devices))
        self._retries = Retries(self.failures, self._allowance, seed)
        self._streak, self._halted = FIRST_STREAK, False

    @property
    def at_maxfail(self) -> bool:
        """Only retries run, until one of them passes."""
        standing = self.failures.standing
        if self._maxfail is None or len(standing) < self._maxfail:
            return False
        return len(standing.difference(self._quarantined)) >= self._maxfail

    @property
    def has_tests_left(self) -> bool:
        """Of the shard's own, without an attempt."""
        return self._left > 0 and not self._replaying

    def recall(self, test: str, attempts: Sequence[Attempt]) -> None:
        """Takes over a test's attempts from before a resume, with the retries still owed."""
        for attempt in attempts:
            self._note(test, attempt, Failure(attempt))
            self._record.add(test, attempt)
        if attempts[-1].failed and self.failures.is_due(test):
            self._retries.due.append(test)

    def learn(
        self,
        tests: Sequence[str],
        seconds: Mapping[str, float],
        groups: Mapping[str, str],
        devices_needed: Mapping[str, int],
        exclusive: Collection[str] = (),
        quarantined: Collection[str] = (),
    ) -> None:
        """The first collection is in: these `tests` are to run, besides any replays."""
        self._groups, self._left, self._quarantined = Groups(groups), len(tests), quarantined
        self._retries.groups = self._groups
        self._seating.learn(self._groups, devices_needed, exclusive)
        by_need: dict[Need, list[Task]] = {Need(): []}
        for task in make_tasks(tests, seconds, groups):
            by_need.setdefault(self._seating.need(task.tests), []).append(task)
        self._pool = Pool(by_need.pop(Need()), self._workers)
        for (width, _), tasks in by_need.items():
            at_once = min(len(tasks), self._workers, len(self.devices.names) // width)
            for start in range(at_once):
                share = tuple(test for task in tasks[start::at_once] for test in task.tests)
                self._batches.append(Batch("first", share, self._seed))

    def fill_slots(self) -> list[Slot]:
        """The workers to start now. The shard is over when there are none, and no slots."""
        filled = []
        while len(self.slots) < self._workers and (slot := self._next_slot()):
            self.slots[slot.name] = slot
            filled.append(slot)
        return filled

    def assign(self, worker: str) -> Assignment | None:
        """A waiting worker's next test, or `None` if it is to end."""
        slot = self.slots[worker]
        if slot.fresh:
            slot.fresh = False
            self.devices.started(slot)
            self._hold(slot, [slot.held.popleft().test for _ in range(len(slot.held))])
            slot.lost = not self._seating.settle(slot)  # A replay's starts before any collection.
        slot.lost |= self._halted or (self.at_maxfail and not slot.repeats)
        pool = None if slot.batch or slot.retiring or slot.lost else self._pool
        if not slot.held and pool and (task := pool.take(worker)):
            self._hold(slot, task.tests)
        if slot.lost or not slot.held:
            return None
        test = slot.held[0].test
        if slot.retiring and not self._groups.together(slot.last, test):
            return None
        following = slot.held[1].test if len(slot.held) > 1 else None
        if following is None and pool and (task := pool.peek(worker)):
            following = task.tests[0]
        elif following is None and slot.shares_retries:
            following = test
        # Session fixtures end with a test that has no successor, and are never set up twice.
        slot.retiring |= following is None
        seed = slot.batch.seed if slot.batch else self._seed
        self.devices.begin(slot)
        return Assignment(test, following, seed, self.failures.over_budget)

    def finish(
        self, worker: str, attempts: Sequence[Attempt], *, lost: bool = False, cost: float = 0.0
    ) -> bool:
        """Returns whether the attempts are kept. A worker that lacks the test has none.

        `lost` says that the worker is dead or beyond use, and `cost` how long a new one takes.
        """
        slot = self.slots[worker]
        test, prerequisite = slot.held.popleft()
        slot.last, slot.lost = test, lost
        if slot.examination:
            slot.lost |= not slot.examination.hear(slot.devices[0], [None, *attempts][-1])
            return False
        if lost:
            self._fatal.add(test)
        if not attempts or slot.purpose == "replay":
            return not prerequisite
        last = attempts[-1]
        if slot.purpose == "proof":
            if not prerequisite:
                self._add_proof(slot, test, last)
            return False
        self.devices.observe(slot, test, last, lost)
        slot.retiring |= self.devices.turns_away(slot, last.failed)
        kept = not prerequisite and self._judge(slot, test, attempts, cost)
        if kept and not self._record.add(test, last) and self._seating.runs_alone(test):
            self.devices.add_control(test, last.seconds)
        return kept

    def leave(self, worker: str, *, failed_to_start: bool = False) -> None:
        """Its process is gone. What it had not finished goes to another."""
        slot = self.slots.pop(worker)
        if failed_to_start:
            self.devices.failed_to_start(worker, slot.devices)
        self._retries.due += reversed(slot.due)  # So that a victim comes before what harmed it.
        if self._pool is not None:
            self._pool.leave(worker)
        if not slot.tests or slot.purpose in ("proof", "check"):
            return
        if slot.purpose == "retry":
            standing, of = self.failures.standing, self.failures.of
            self._retries.due[:0] = [test for test in slot.tests if test in standing and test in of]
        elif slot.batch:
            self._batches.insert(0, dataclasses.replace(slot.batch, tests=slot.tests))
        elif self._pool is not None:
            self._pool.put_back(Task(slot.tests))

    def halt(self) -> None:
        """Lets running tests finish, and starts no other."""
        self._halted = True

    def take_out_devices(self) -> bool:
        """While no worker runs: takes back what the devices that are out have spoiled."""
        removals = self.devices.removals(self.has_tests_left)
        for removal in removals:
            self._fatal.difference_update(test for test, _ in removal.attempts)
            withdrawals = self._record.withdraw(removal.attempts, self._groups)
            self._begin_anew(withdrawals)
            self.removals.append((removal, withdrawals))
        return bool(removals)

    def _judge(self, slot: Slot, test: str, attempts: Sequence[Attempt], cost: float) -> bool:
        last, failures, lost = attempts[-1], self.failures, slot.lost
        self._allowance.earn(last.seconds)
        alone = lost or not last.failed or lacks_only_operators(last)
        failure = Failure(last, () if alone else self._before(slot, test), cost)
        poisoned = not failures.over_budget and failures.points_to_worker(test, failure)
        if poisoned and test in failures.of:
            slot.held.appendleft(Step(test))
            slot.lost = True
            return False
        kept, was_over_budget = failures.has_attempt_left(test), failures.over_budget
        if test not in failures.of and test not in self._retries.skipped:
            self._count_first(test, last, lost, cost)
        self._note(test, last, failure)
        if not lacks_only_operators(last):
            slot.streak = slot.streak + 1 if last.failed else 0
        if any(each.failed and not lacks_only_operators(each) for each in attempts):
            slot.failed.append(test)
            if not (slot.retiring or lost or was_over_budget):
                slot.retiring = poisoned or failure.out_of_memory or self._allowance.spend(cost)
        if last.failed and failures.is_due(test):
            self._owe_retry(slot, test, was_over_budget)
        return kept

    def _begin_anew(self, withdrawals: Sequence[Withdrawal]) -> None:
        tests = {each.test for each in withdrawals}
        self._urgent = [test for test in self._urgent if test not in tests]
        self._retries.due = [test for test in self._retries.due if test not in tests]
        self._retries.skipped -= tests
        for each in withdrawals:
            self.failures.forget(each.test)
            if each.rest:
                self.recall(each.test, each.rest)
        unrun = dict.fromkeys(each.test for each in withdrawals if not each.rest)
        self._left += len(unrun)
        for task in reversed(make_tasks(list(unrun), {}, self._groups.names)):
            assert self._pool is not None
            ordered = tuple(test for test in self._groups.members(task.tests[0]) if test in unrun)
            if task.tests[0] in self._groups.names or self._seating.need(ordered).exclusive:
                self._batches.append(Batch("first", ordered, self._seed))
            else:
                self._pool.put_back(task)

    def _add_proof(self, slot: Slot, test: str, attempt: Attempt) -> None:
        if victim := self.failures.add_proof(test, attempt):
            self.victims.append(victim)
            self._record.close(test)
        while not attempt.failed and slot.held and slot.held[0].test == test:
            slot.held.popleft()

    def _hold(self, slot: Slot, tests: Iterable[str]) -> None:
        slot.held += self._groups.steps(tests, without=self._fatal)

    def _before(self, slot: Slot, test: str) -> tuple[str, ...]:
        recent = slot.failed[-FAILURE_BUDGET:]
        return tuple(each for each in recent if not self._groups.together(each, test))

    def _count_first(self, test: str, attempt: Attempt, lost: bool, cost: float) -> None:
        assert self._pool is not None
        self._left -= 1
        endless = self._deaths.are_endless(test, attempt, lost and attempt.failed, self._pool)
        seconds = self._rounds * (cost + attempt.seconds) / self._workers
        worth_it = endless and self._deaths.are_worth_stopping(self._left, seconds)
        if worth_it and self.devices.none_is_better:
            self.endless_death, self._halted = attempt, True

    def _note(self, test: str, attempt: Attempt, failure: Failure) -> None:
        self._retries.skipped.discard(test)
        if attempt.failed:
            self.failures.add(test, failure)
        elif test not in self.failures.of:
            if attempt.outcome == "skipped":
                self._retries.skipped.add(test)
        elif attempt.outcome != "skipped":
            self.failures.add_pass(test, attempt)
            if self.failures.is_suspect(test):
                self._streak = FIRST_STREAK

    def _owe_retry(self, slot: Slot, test: str, too_late: bool) -> None:
        stays = not (too_late or slot.retiring or slot.lost or test in self._groups.names)
        alarming = slot.streak >= self._streak or self.failures.over_budget
        if (
            stays
            and alarming
            and not (slot.batch or self._maxfail)
            and self.failures.is_suspect(test)
        ):
            slot.retiring, self._streak = True, 4 * self._streak
            self._urgent.append(test)
        elif stays and slot.shares_retries:
            slot.held.append(Step(test))
        else:
            slot.due.append(test)

    def _next_slot(self) -> Slot | None:
        if self._halted:
            return None
        checks = map(self._seating.slot, self.devices.checks(self.slots.values(), self._seed))
        slot = next(filter(None, checks), None) or self._slot_for_tests()
        if slot or self.slots:
            return slot
        if self.take_out_devices():
            return self._next_slot()
        witnesses = self._record.failed_in_one_place(self._seating.runs_alone)
        if self.devices.examine_the_rest(witnesses):
            return self._next_slot()
        tests = () if self.failures.over_budget else self.failures.next_proof()
        return self._seating.slot(Batch("proof", tests, self._seed)) if tests else None

    def _slot_for_tests(self) -> Slot | None:
        slots, closed = self.slots.values(), self.at_maxfail and self._pool is not None
        waiting = self._left if self._pool is None else len(self._pool) + len(self._urgent)
        if waiting and not closed:
            coming = sum(slot.fresh and not slot.batch for slot in slots)
            deciding = self._maxfail and any(slot.purpose in ("retry", "proof") for slot in slots)
            if waiting <= coming or deciding:
                return None
            if (slot := self._seating.slot(None)) and self._urgent:
                slot.held.append(Step(self._urgent.pop()))
            return slot
        for index, batch in enumerate(() if closed else self._batches):
            if slot := self._seating.slot(batch):
                del self._batches[index]
                return slot
        for batch in () if self.failures.over_budget else self._retries.candidates():
            if slot := self._seating.slot(batch):
                return self._with_retries(slot, batch)
        return None

    def _with_retries(self, slot: Slot, first: Batch) -> Slot:
        need = self._seating.need(first.tests)

        def fits(test: str) -> bool:
            return self._seating.need([test]) == need and not self._seating.group_in_use([test])

        tests = self._retries.take(first, fits)
        slot.batch, slot.held = dataclasses.replace(first, tests=tests), deque(map(Step, tests))
        return slot
