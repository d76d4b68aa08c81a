"""Makes a plan from what was collected and what history knows. Pure."""

import hashlib
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec

from modtests_ci.errors import UsageError
from modtests_ci.plan.affected import Affected
from modtests_ci.plan.balance import balance, shards_for
from modtests_ci.plan.collect import Collection
from modtests_ci.records.filters import CHANGED_SINCE
from modtests_ci.records.formats import FORMAT
from modtests_ci.records.plan import (
    FAILURE_BUDGET,
    Choice,
    Conditions,
    Plan,
    PlanError,
    Revision,
    Selection,
    Setup,
    Shard,
)
from modtests_ci.run.protocol.messages import Test

MOST_SHARDS = 256
"""GitHub's limit on the jobs of a matrix."""

GUESS = 0.05
"""Seconds a test, when history knows none."""

LEAST = 0.001
"""No test costs less, whatever it recorded: pytest spends as much around it."""


@dataclass(frozen=True, slots=True)
class Workload:
    """One backend's tests, and how they are to be spread."""

    backend: str
    collection: Collection
    durations: Mapping[str, float]
    workers: int
    shards: int = 1
    target_seconds: float | None = None
    """If given, it decides the number of shards, but never by a guess over several `shards`."""
    affected: Affected | None = None
    """Under `--changed-since`."""
    fixed: bool = False
    """Whether it keeps its number of shards, however few tests are chosen."""

    @property
    def target(self) -> float | None:
        is_known = any(test.id in self.durations for test in self.collection.tests)
        return self.target_seconds if is_known or self.shards == 1 else None

    def estimates(self) -> dict[str, float]:
        ids = [test.id for test in self.collection.tests]
        known = [self.durations[test] for test in ids if test in self.durations]
        usual = statistics.fmean(known) if known else GUESS
        return {test: max(LEAST, self.durations.get(test, usual)) for test in ids}


def make_plan(
    workloads: Sequence[Workload],
    selection: Selection,
    revision: Revision,
    *,
    seed: int,
    variant: str,
    retries: int,
    timeout: float,
    configured: Sequence[str] = (),
    maxfail: int = 0,
    own_maxfail: Mapping[str, int] | None = None,
    failure_budget: int = FAILURE_BUDGET,
    require_device: bool = False,
    setups: Mapping[str, Setup] | None = None,
    conditions: Mapping[str, Conditions] | None = None,
) -> Plan:
    """`configured` are the backends that the project means to test, in this run or another."""
    choices = {each.backend: _choice(each, each.affected) for each in workloads if each.affected}
    workloads = [_chosen_part(each) for each in workloads]
    collections = [workload.collection for workload in workloads]
    estimates = [workload.estimates() for workload in workloads]
    counts = _shard_counts(workloads, estimates)
    shards = tuple(
        shard
        for workload, seconds, count in zip(workloads, estimates, counts, strict=True)
        for shard in _deal(workload, seconds, count, choices.get(workload.backend))
    )
    left_out = {file for workload in workloads for file in workload.collection.left_out}
    contents = (seed, variant, revision.commit, [(each.id, sorted(each.tests)) for each in shards])
    return Plan(
        format=FORMAT,
        id=hashlib.sha256(msgspec.json.encode((*contents, *sorted(choices)))).hexdigest()[:12],
        shards=shards,
        selection=msgspec.structs.replace(selection, left_out=tuple(sorted(left_out))),
        seed=seed,
        variant=variant,
        retries=retries,
        timeout=timeout,
        revision=revision,
        errors=tuple(
            PlanError(workload.backend, fault.message, fault.file)
            for workload in workloads
            for fault in workload.collection.errors
        ),
        filters=_filters(workloads),
        backend_filters={each.backend: each.collection.filters for each in workloads},
        untested_backends=tuple(sorted({*configured} - {each.backend for each in workloads})),
        preload=tuple(dict.fromkeys(m for each in collections for m in each.preload)),
        durations=collections[0].durations,
        maxfail=maxfail,
        own_maxfail=dict(own_maxfail or {}),
        failure_budget=failure_budget,
        require_device=require_device,
        setups=dict(setups or {}),
        choices=choices,
        conditions=dict(conditions or {}),
    )


def _choice(workload: Workload, affected: Affected) -> Choice:
    seconds = workload.estimates()
    chosen = math.fsum(seconds.get(test, 0.0) for test in affected.reasons)
    is_timed = affected.spared and seconds and workload.durations
    return Choice(
        ref=affected.ref,
        tests=len(affected.reasons) + len(affected.spared) or len(seconds),
        is_part=bool(affected.spared),
        share=round(chosen / math.fsum(seconds.values()), 4) if is_timed else None,
        everything=affected.everything,
        reasons=tuple(dict.fromkeys(affected.reasons.values())),
        spared=tuple(affected.spared),
        runners=tuple(affected.runners),
        used_device=affected.used_device,
    )


def _chosen_part(workload: Workload) -> Workload:
    """With no shard that would be idle. One may be needed for tests that only runners collect."""
    affected, found = workload.affected, workload.collection
    if not (affected and affected.spared):
        return workload
    tests = tuple(test for test in found.tests if test.id in affected.reasons)
    found = replace(found, tests=tests, filters=(*found.filters, CHANGED_SINCE + affected.ref))
    if workload.fixed:
        return replace(workload, collection=found)
    return replace(
        workload,
        collection=found,
        shards=min(
            workload.shards, len({t.group or t.id for t in tests}) or bool(affected.reasons)
        ),
        target_seconds=workload.target_seconds if tests else None,
    )


def _filters(workloads: Sequence[Workload]) -> tuple[str, ...]:
    """One that not all backends have names those that do."""
    backends: dict[str, list[str]] = {}
    for workload in workloads:
        for each in dict.fromkeys(workload.collection.filters):
            backends.setdefault(each, []).append(workload.backend)
    return tuple(
        each if len(names) == len(workloads) else f"{each} (on {', '.join(names)})"
        for each, names in backends.items()
    )


def _shard_counts(
    workloads: Sequence[Workload], estimates: Sequence[Mapping[str, float]]
) -> list[int]:
    counts = [
        each.shards
        if (target := each.target) is None
        else shards_for(seconds, target, each.workers)
        for each, seconds in zip(workloads, estimates, strict=True)
    ]
    flexible = [index for index, each in enumerate(workloads) if each.target_seconds is not None]
    while sum(counts) > MOST_SHARDS:
        largest = max(flexible, key=counts.__getitem__, default=None)
        if largest is None or counts[largest] == 1:
            raise UsageError(
                f"That makes {sum(counts)} shards, and a plan holds at most {MOST_SHARDS}. "
                "Ask for fewer, with more workers each."
            )
        counts[largest] = min(counts[largest] - 1, MOST_SHARDS)
    return counts


def _deal(
    workload: Workload, seconds: Mapping[str, float], count: int, choice: Choice | None
) -> list[Shard]:
    if not count:
        return []
    reasons = workload.affected.reasons if workload.affected else {}
    numbers = {why: number for number, why in enumerate(choice.reasons if choice else ())}
    collected = workload.collection.tests
    groups = {test.id: test.group for test in collected if test.group is not None}
    shares = balance(seconds, count, workload.workers, groups)
    home = {test: index for index, share in enumerate(shares) for test in share.tests}
    members: list[list[Test]] = [[] for _ in shares]
    for test in collected:
        members[home[test.id]].append(test)
    return [
        Shard(
            id=f"{workload.backend}-{number}",
            backend=workload.backend,
            tests=tuple(test.id for test in tests),
            seconds=round(share.seconds, 3),
            estimates=tuple(round(seconds[t.id], 4) for t in tests) if workload.durations else (),
            axes={test.id: test.axes for test in tests if test.axes},
            small=all(test.small for test in tests),
            reasons=tuple(numbers[reasons[test.id]] for test in tests) if reasons else (),
        )
        for number, (share, tests) in enumerate(zip(shares, members, strict=True), start=1)
    ]
