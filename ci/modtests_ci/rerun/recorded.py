"""What a results folder tells of each shard: who ran what, in which order."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from modtests_ci.errors import UsageError
from modtests_ci.merge.inputs.uploads import read_run
from modtests_ci.records.journal import Attempt, Collected, Environment, Journal, Problem, Ran
from modtests_ci.records.outcome import decide
from modtests_ci.records.plan import Axes, Plan, Shard
from modtests_ci.records.summary import Outcome
from modtests_ci.wording import listed, plural


@dataclass(frozen=True)
class RecordedShard:
    plan: Plan
    shard: Shard
    journals: tuple[Journal, ...]
    """One for each attempt of its CI job, newest last; none if it left no result."""

    @property
    def environment(self) -> Environment:
        if self.journals:
            return self.journals[-1].started.environment
        return Environment(revision=self.plan.revision)

    @functools.cached_property
    def tests(self) -> dict[str, Axes]:
        """Those that it was given, and those that it adopted."""
        tests = {test: self.shard.axes.get(test, {}) for test in self.shard.tests}
        for journal in self.journals:
            for event in journal.events:
                if isinstance(event, Collected):
                    tests |= {
                        test: axes
                        for test, axes in event.unplanned.items()
                        if self.plan.adopter(test, self.shard.backend) is self.shard
                    }
        return tests

    @functools.cached_property
    def attempts(self) -> dict[str, list[Attempt]]:
        """Of the newest job attempt, by test."""
        attempts = defaultdict(list)
        for ran in _ran(self.journals[-1]) if self.journals else ():
            attempts[ran.test].append(ran.attempt)
        return dict(attempts)

    def having(self, outcome: Outcome) -> list[str]:
        return [test for test, attempts in self.attempts.items() if decide(attempts) == outcome]

    def unreached(self) -> list[str]:
        return [test for test in self.tests if test not in self.attempts]

    def errors(self) -> list[str]:
        """What failed outside the tests."""
        events = self.journals[-1].events if self.journals else ()
        planning = [each.message for each in self.plan.errors if each.backend == self.shard.backend]
        return planning + [event.message for event in events if isinstance(event, Problem)]

    def orders(self) -> list[tuple[str, ...]]:
        """What each worker ran, then what none got to. Workers that only retried are left out."""
        workers: defaultdict[str, list[str]] = defaultdict(list)
        for ran in _ran(self.journals[-1]) if self.journals else ():
            workers[ran.attempt.worker].append(ran.test)
        first = {attempts[0].worker for attempts in self.attempts.values()}
        orders = [tests for worker, tests in workers.items() if worker in first]
        return [tuple(tests) for tests in (*orders, self.unreached()) if tests]

    def run_up_to(self, test: str) -> list[Ran]:
        """What its worker ran, ending with its first failure, or else with its last attempt."""
        found: list[Ran] = []
        for journal in self.journals:
            workers: defaultdict[str, list[Ran]] = defaultdict(list)
            for ran in _ran(journal):
                workers[ran.attempt.worker].append(ran)
                if ran.test == test:
                    found = list(workers[ran.attempt.worker])
                    if ran.attempt.failed:
                        return found
        return found


def load_records(
    folder: Path, variant: str | None, say: Callable[[str], None]
) -> list[RecordedShard]:
    """Every shard of the run in `folder`, whether or not its results are there."""
    planned_runs, errors = read_run(folder)
    causes = [error.message for error in errors]
    if not planned_runs:
        cause = " ".join(causes) or f"There is no plan.json under {folder}."
        raise UsageError(f"{cause} --from names the folder of a run.")
    for cause in causes:
        say(cause)
    variants = {planned.plan.variant for planned in planned_runs}
    if variant not in variants and (variant is not None or len(variants) > 1):
        names = ", ".join(map(repr, sorted(variants)))
        raise UsageError(f"Choose one of the variants in {folder} with --variant: {names}.")
    records = []
    for planned in planned_runs:
        uploads = (*planned.older, *planned.newest.values())
        for shard in planned.plan.shards:
            if shard.backend == planned.backend and variant in (None, planned.plan.variant):
                journals = tuple(each.journal for each in uploads if each.shard.id == shard.id)
                records.append(RecordedShard(planned.plan, shard, journals))
    return records


def beyond_failed(records: Sequence[RecordedShard]) -> Iterator[str]:
    """One line for each thing that keeps the run from being green, and is no failed test."""
    if lacking := [record for record in records if record.unreached()]:
        tests = plural(sum(len(record.unreached()) for record in lacking), "test")
        shards = [record.shard.id for record in lacking]
        yield f"No result is here for {tests} of {listed(shards)}: --shard {shards[0]} runs them."
    headlines = (error.partition("\n")[0] for record in records for error in record.errors())
    yield from (f"Outside the tests: {headline}" for headline in dict.fromkeys(headlines))


def _ran(journal: Journal) -> list[Ran]:
    return [event for event in journal.events if isinstance(event, Ran)]


def differences(recorded: Environment, here: Environment) -> list[str]:
    """One line for each thing that may keep a failure from showing here."""
    pairs = {
        "commit": (_code(recorded), _code(here)),
        "torch version": (recorded.torch, here.torch or "not installed"),
        "Python version": (recorded.python, here.python),
        "device": (_distinct(recorded.devices), _distinct(here.devices)),
    }
    # On another backend, whose driver and libraries are others, the device says it all.
    before, after = _stack(recorded), _stack(here)
    pairs |= {what: (before[what], after[what]) for what in before if after.get(what)}
    return [
        f"The {what} differs: recorded {then}, here {now or 'unknown'}."
        for what, (then, now) in pairs.items()
        if then and then != now
    ]


def _stack(environment: Environment) -> dict[str, str]:
    return {
        "architecture": _distinct(each.architecture for each in environment.accelerators),
        "driver": _distinct(each.driver for each in environment.accelerators),
        **{f"{name} version": version for name, version in environment.libraries.items()},
    }


def _distinct(facts: Iterable[str]) -> str:
    return ", ".join(sorted(set(filter(None, facts))))


def _code(environment: Environment) -> str:
    revision = environment.revision
    edits = f" with uncommitted changes {revision.changes}" if revision.changes else ""
    return revision.commit[:12] + edits
