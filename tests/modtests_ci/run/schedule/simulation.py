"""Plays the supervisor and the workers to a scheduler, without a process."""

import heapq
import itertools
import math
import random
from collections import Counter
from dataclasses import dataclass, field

from modtests_ci.records.finding import Finding, raised_from
from modtests_ci.records.journal import Attempt
from modtests_ci.records.plan import FAILURE_BUDGET
from modtests_ci.run.schedule.scheduler import Scheduler

NO_OPERATOR = "Could not run 'aten::erf' with arguments from the 'Lazy' backend."

FINDINGS = {
    "passed": (),
    "failed": (Finding("failure", raised=raised_from(ValueError("wrong"))),),
    "hungry": (Finding("failure", raised=raised_from(RuntimeError("CUDA out of memory"))),),
    "poisons": (Finding("failure", raised=raised_from(KeyError())),),
    "poisoned": (Finding("failure", raised=raised_from(OSError())),),
    "lacks": (Finding("failure", raised=raised_from(NotImplementedError(NO_OPERATOR))),),
    "crashed": (Finding("failure", "Worker crashed"),),
    "timeout": (Finding("failure", "Timeout"),),
    "sticky": (Finding("failure", raised=raised_from(RuntimeError("CUDA error"))),),
    "garbled": (Finding("failure", raised=raised_from(ArithmeticError())),),
}
FATAL = ("crashed", "timeout", "sticky")


@dataclass
class Sickness:
    fate: str
    """Of the tests on the device; or `unstartable`: they crash, and no worker starts."""
    after: int = 0
    """How many tests it runs before that."""
    spares: frozenset = frozenset()


@dataclass
class World:
    fates: dict
    """For each test, what its attempts come to, as keys of `FINDINGS`. After those it passes."""
    workers: int = 2
    devices: tuple = ()
    retries: int = 2
    seconds: dict = field(default_factory=dict)
    groups: dict = field(default_factory=dict)
    needs: dict = field(default_factory=dict)
    exclusive: frozenset = frozenset()
    replays: tuple = ()
    cost: float = 0.0
    """What a fresh worker takes."""
    sensitive: frozenset = frozenset()
    """The tests that fail in a worker in which one has failed with the fate `poisons`."""
    maxfail: int | None = None
    budget: int = FAILURE_BUDGET
    sick: dict = field(default_factory=dict)
    """The `Sickness` of some devices."""
    leaky: bool = False
    """A session fixture fails as each worker ends."""
    seed: int | None = None
    """With one, every step takes a random time, and workers also die between tests."""


@dataclass
class Worker:
    name: str
    devices: tuple
    born: float
    died: float = math.inf
    steps: list = field(default_factory=list)

    def lives_beside(self, other):
        return self is not other and self.born < other.died and other.born < self.died


@dataclass
class Step:
    test: str
    fate: str
    worker: Worker = field(repr=False)
    run: object
    began: float
    ended: float
    kept: bool = True
    purpose: str = "pool"
    by_device: bool = False
    """Its fate is not the test's own."""

    @property
    def attempt(self):
        outcome = self.fate if self.fate in ("passed", "crashed", "timeout") else "failed"
        device = ",".join(self.worker.devices)
        return Attempt(
            outcome, 0.0, "", self.worker.name, "", device, self.began, FINDINGS[self.fate]
        )


class Simulation:
    """Runs at once. `earlier` are the steps from before a resume."""

    def __init__(self, world, *, earlier=()):
        self.world, self.workers, self.steps, self.now = world, [], list(earlier), 0.0
        self._chance = None if world.seed is None else random.Random(world.seed)
        self._tried = Counter(step.test for step in earlier if step.kept)
        self._due = [] if world.replays else [t for t in world.fates if t not in self._tried]
        self._learnt, self.removed, self._load = False, set(), Counter()
        self.scheduler = Scheduler(
            workers=world.workers,
            devices=world.devices,
            retries=world.retries,
            seed=0,
            expected=len(self._due),
            maxfail=world.maxfail,
            budget=world.budget,
            replays=world.replays,
        )
        for test in self._tried:
            self.scheduler.recall(test, [step.attempt for step in self.of(test)])
        self._play()

    def of(self, test):
        return [step for step in self.steps if step.test == test and step.kept]

    def _play(self):
        lives, order = [], itertools.count()
        for _ in range(100_000):
            for slot in self.scheduler.fill_slots():
                self.workers.append(Worker(slot.name, slot.devices, self.now))
                heapq.heappush(lives, (self.now, next(order), self._live(self.workers[-1])))
            assert len(self.workers) < 20_000, "The shard does not end."
            while self.scheduler.removals:
                self._withdraw(*self.scheduler.removals.pop())
            if not lives:
                assert not self.scheduler.slots
                return
            self.now, _, life = heapq.heappop(lives)
            if (pause := next(life, None)) is not None:
                heapq.heappush(lives, (self.now + pause, next(order), life))
        raise AssertionError("the shard never ends")

    def _live(self, worker):
        world, scheduler = self.world, self.scheduler
        yield self._pause(0.0)
        if any(sickness.fate == "unstartable" for sickness in self._sicknesses(worker)):
            worker.died = self.now
            scheduler.leave(worker.name, failed_to_start=True)
            return
        if not self._learnt:
            self._learnt = True
            scheduler.learn(self._due, world.seconds, world.groups, world.needs, world.exclusive)
        while run := scheduler.assign(worker.name):
            if self._chance and self._chance.random() < 0.05:
                break  # As in the teardown of what the last test left standing.
            fate = [*world.fates[run.test][self._tried[run.test] :], "passed"][0]
            if run.test in world.sensitive and any(s.fate == "poisons" for s in worker.steps):
                fate = "poisoned"
            pause = self._pause(world.seconds.get(run.test, 1.0))
            step = Step(run.test, fate, worker, run, self.now, self.now + pause)
            step.purpose = scheduler.slots[worker.name].purpose
            for sickness in self._sicknesses(worker):
                if run.test not in sickness.spares:
                    fate = step.fate = sickness.fate.replace("unstartable", "crashed")
                    step.by_device = True
            yield pause
            self._load.update(worker.devices)
            self.steps.append(step)
            worker.steps.append(step)
            lost = fate in FATAL
            step.kept = scheduler.finish(worker.name, [step.attempt], lost=lost, cost=world.cost)
            self._tried[run.test] += step.kept and fate != "poisoned" and not step.by_device
            if lost:
                break
        yield self._pause(0.0)
        worker.died = self.now
        if world.leaky:
            scheduler.devices.source_of_problem(scheduler.slots[worker.name])
        scheduler.leave(worker.name)

    def _sicknesses(self, worker):
        sick = self.world.sick
        return [sick[d] for d in worker.devices if d in sick and self._load[d] >= sick[d].after]

    def _withdraw(self, removal, withdrawals):
        """As a reader of the journal does."""
        self.removed.add(removal.device)
        for each in withdrawals:
            for step in self.of(each.test):
                if step.worker.name in each.workers and step.fate != "passed":
                    step.kept = False
                    self._tried[step.test] -= not step.by_device

    def _pause(self, usual):
        return self._chance.lognormvariate(0, 2) if self._chance else usual
