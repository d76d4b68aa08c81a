"""Decides which workers start, what each runs next, and what follows a failure."""

import dataclasses
import itertools
import re
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence

from modtests_ci.records.journal import Attempt
from modtests_ci.run.protocol.messages import OUT_OF_MEMORY, Run
from modtests_ci.run.replay import Replay, worker_name
from modtests_ci.run.schedule.pool import Pool, Task, make_tasks
from modtests_ci.run.schedule.slots import Batch, Slot, place

FAILURE_BUDGET = 40
"""When more tests than this have failed, retries stop and a failure no longer retires a worker."""

MOST_FAILED_STARTS = 2
"""Of workers in a row that never finished collecting, before no other is started."""

_NO_MEMORY = re.compile(r"out of memory|MemoryError|can't allocate memory", re.IGNORECASE)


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
        replays: Sequence[Replay] = (),
        first_serial: int = 0,
    ) -> None:
        """`expected` is how many tests there seem to be, until a worker has collected them."""
        self.slots: dict[str, Slot] = {}
        self._workers = workers
        self._devices = tuple(devices) or ("",)
        self._retries = retries
        self._seed = seed
        self._expected = max(1, expected)
        self._serials = itertools.count(first_serial)
        self._pool = Pool((), workers) if replays else None
        self._batches = [
            Batch(replay.tests, replay.seed, replay=index) for index, replay in enumerate(replays)
        ]
        self._groups: Mapping[str, str] = {}
        self._devices_needed: Mapping[str, int] = {}
        self._failures: Counter[str] = Counter()
        self._failed_starts = 0
        self._halted = False

    @property
    def mass_failure(self) -> bool:
        return len(self._failures) > FAILURE_BUDGET

    def recall(self, test: str, attempts: Sequence[Attempt]) -> None:
        """Takes over a test's attempts from before a resume, with the retries still owed."""
        if failures := sum(attempt.failed for attempt in attempts):
            self._failures[test] = failures - attempts[-1].failed
            self._judge(test, attempts[-1])

    def learn(
        self,
        tests: Sequence[str],
        seconds: Mapping[str, float],
        groups: Mapping[str, str],
        devices_needed: Mapping[str, int],
    ) -> None:
        """The first collection is in: these `tests` are to run, besides any replays."""
        self._groups, self._devices_needed = groups, devices_needed
        by_width: dict[int, list[Task]] = {1: []}
        for task in make_tasks(tests, seconds, groups):
            by_width.setdefault(self._width(task.tests), []).append(task)
        self._pool = Pool(by_width.pop(1), self._workers)
        for width, tasks in by_width.items():
            at_once = min(len(tasks), self._workers, len(self._devices) // width)
            for start in range(at_once):
                share = tuple(test for task in tasks[start::at_once] for test in task.tests)
                self._batches.append(Batch(share, self._seed))

    def fill_slots(self) -> list[Slot]:
        """The workers to start now. The shard is over when there are none, and no slots."""
        filled = []
        while len(self.slots) < self._workers and (slot := self._next_slot()):
            self.slots[slot.name] = slot
            filled.append(slot)
        return filled

    def assign(self, worker: str) -> Run | None:
        """A waiting worker's next test, or `None` if it is to end."""
        slot = self.slots[worker]
        if slot.fresh:
            slot.fresh, self._failed_starts = False, 0
            # A replay's worker may have started before the needs of its tests were known.
            slot.retiring = self._width(slot.held) > len(slot.devices)
        pool = None if slot.batch else self._pool
        if (
            not (slot.retiring or self._halted or slot.held)
            and pool
            and (task := pool.take(worker))
        ):
            slot.held.extend(task.tests)
        if slot.retiring or self._halted or not slot.held:
            slot.retiring = True
            return None
        following = slot.held[1] if len(slot.held) > 1 else None
        if following is None and pool and (task := pool.peek(worker)):
            following = task.tests[0]
        # Session fixtures end with a test that has no successor, and are never set up twice.
        slot.retiring = following is None
        replaying = slot.batch is not None and slot.batch.replay is not None
        return Run(
            slot.held[0],
            following,
            seed=slot.batch.seed if slot.batch else self._seed,
            retire_on_failure=not (replaying or self.mass_failure),
            mass_failure=self.mass_failure,
        )

    def finish(self, worker: str, attempt: Attempt | None, *, retiring: bool = False) -> None:
        """The worker's test is over. There is no attempt if it had not collected that test."""
        slot = self.slots[worker]
        test = slot.held.popleft()
        slot.retiring |= retiring
        if attempt and (slot.batch is None or slot.batch.replay is None):
            self._judge(test, attempt)

    def leave(self, worker: str, *, failed_to_start: bool = False) -> None:
        """Its process is gone. What it had not finished goes to another."""
        slot = self.slots.pop(worker)
        self._failed_starts += failed_to_start
        if self._pool is not None:
            self._pool.leave(worker)
        if slot.held and slot.batch:
            self._batches.insert(0, dataclasses.replace(slot.batch, tests=tuple(slot.held)))
        elif slot.held and self._pool is not None:
            self._pool.put_back(Task(tuple(slot.held)))

    def halt(self) -> None:
        """Lets running tests finish, and starts no other."""
        self._halted = True

    def _judge(self, test: str, attempt: Attempt) -> None:
        if not attempt.failed:
            return
        self._failures[test] += 1
        if self._failures[test] <= self._retries and not self.mass_failure:
            alone = any(
                finding.cause == OUT_OF_MEMORY
                or any(_NO_MEMORY.search(f"{each.name} {each.text}") for each in finding.raised)
                for finding in attempt.findings
            )
            avoid = tuple(attempt.device.split(","))
            self._batches.append(Batch((test,), self._seed, retry=True, alone=alone, avoid=avoid))

    def _next_slot(self) -> Slot | None:
        if self._halted or self._failed_starts >= MOST_FAILED_STARTS:
            return None
        waiting = self._expected if self._pool is None else len(self._pool)
        if waiting:
            coming = sum(slot.fresh and not slot.batch for slot in self.slots.values())
            return self._slot(None) if waiting > coming else None
        if self.mass_failure:
            self._batches = [batch for batch in self._batches if not batch.retry]
        for index, batch in enumerate(self._batches):
            if not self._group_in_use(batch) and (slot := self._slot(batch)):
                del self._batches[index]
                return slot
        return None

    def _slot(self, batch: Batch | None) -> Slot | None:
        tests, avoid = (batch.tests, batch.avoid) if batch else ((), ())
        width = self._width(tests)
        exclusive = width > 1 or (batch is not None and batch.alone)
        slots = self.slots.values()
        devices = place(
            self._devices, self._workers, slots, width=width, exclusive=exclusive, avoid=avoid
        )
        if devices is None:
            return None
        name = worker_name(next(self._serials), batch.replay if batch else None)
        return Slot(name, devices, exclusive, batch, deque(tests))

    def _width(self, tests: Iterable[str]) -> int:
        """With too few devices a test gets all there are, and skips itself."""
        needed = max((self._devices_needed.get(test, 1) for test in tests), default=1)
        return min(needed, len(self._devices))

    def _group_in_use(self, batch: Batch) -> bool:
        """Tests of one group never run at the same time: they may share a port or a file."""
        if not self._groups:
            return False
        held = (test for slot in self.slots.values() for test in slot.held)
        in_use = {self._groups[test] for test in held if test in self._groups}
        return any(self._groups.get(test) in in_use for test in batch.tests)
