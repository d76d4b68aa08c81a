"""What a reader needs of a run: what broke, whether it is new, and how to reproduce it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from modtests_ci.records.bulk import without_gc
from modtests_ci.records.filters import CHANGED_SINCE
from modtests_ci.records.summary import Group, Outcome, Result, ShardRun, Summary, TrackRecord
from modtests_ci.report.phrases import (
    SIMULATED,
    novelty_phrase,
    portion_sentence,
    revision_phrase,
    target_label,
    track_record_phrase,
)
from modtests_ci.wording import duration, listed, no_use, plural


class _Status(NamedTuple):
    order: int
    words: str
    answer: str
    """To "is it my change?"."""


_ANSWERS = ("Likely", "Unknown", "Unlikely")
_STATUSES = {
    "already-failing": _Status(1, "already failing on the default branch", "Unlikely"),
    "known-flaky": _Status(2, "known to be flaky", "Unlikely"),
}
_WITHOUT_HISTORY = _Status(3, "without history", "Unknown")


@dataclass(frozen=True, slots=True)
class FailureGroup:
    """A group of failures, with the new ones first."""

    number: int
    """Its index in `Summary.groups`."""
    group: Group
    example: Result
    new: int
    history: str
    """Empty without a history."""


@dataclass(frozen=True, slots=True)
class Gap:
    """The tests that one shard owes for one reason."""

    title: str
    reason: str
    tests: Sequence[Result]


@dataclass(frozen=True, slots=True)
class Grid:
    """Counts by backend and dtype. A test without a dtype stands under the empty one."""

    targets: Mapping[tuple[str, str], str]
    """The label of each backend and variant."""
    dtypes: Mapping[str, str]
    """The label of each dtype."""
    cells: Mapping[tuple[str, str], Mapping[str, int]]
    """By the target's label and the dtype."""


@dataclass(frozen=True, slots=True)
class Digest:
    summary: Summary
    counts: Mapping[str, int]
    errors: str
    """How many there are outside the tests, in words; empty for none."""
    context: str
    """The commit and the seed."""
    advisories: str
    """How many there are, and in how many cells, in words; empty for none."""
    limits: Sequence[str]
    """What the verdict does not cover."""
    simulated: bool
    novelty: str
    """The answer to "is it my change?"; empty when nothing failed."""
    failures: Sequence[FailureGroup]
    """Groups with new failures first, then by size."""
    gaps: Sequence[Gap]
    flaky: Sequence[Result]
    quarantined: Sequence[Result]
    grid: Grid
    balance: Sequence[str]


@without_gc()
def digest_of(summary: Summary) -> Digest:
    notable: defaultdict[str, list[Result]] = defaultdict(list)
    for test in summary.tests:
        if test.outcome != "passed":
            notable[test.outcome].append(test)
    failures = [_failure(*each, summary.tests) for each in enumerate(summary.groups)]
    tallies = Counter(
        [(t.backend, t.variant, t.axes.get("dtype", ""), t.outcome) for t in summary.tests]
    )
    return Digest(
        summary=summary,
        counts=msgspec.structs.asdict(summary.counts),
        errors=f"{plural(len(summary.errors), 'error')} outside the tests"
        if summary.errors
        else "",
        context=_context(summary),
        advisories=_advisories(summary.advisories),
        limits=list(_limits(summary)),
        simulated=any(backend == SIMULATED for backend, *_ in tallies),
        novelty="" if summary.is_rerun else _novelty(notable["failed"]),
        failures=sorted(failures, key=lambda failure: not failure.new),
        gaps=_gaps(notable["missing"]),
        flaky=notable["flaky"],
        quarantined=notable["quarantined"],
        grid=_grid(tallies),
        balance=_balance(summary.shards),
    )


def _context(summary: Summary) -> str:
    seed = "" if summary.seed is None else f"seed {summary.seed}"
    return ", ".join(filter(None, (revision_phrase(summary.revision), seed)))


def _advisories(groups: Sequence[Group]) -> str:
    cells = len({index for group in groups for index in group.members})
    return f"{plural(len(groups), 'advisory')} in {plural(cells, 'cell')}" if groups else ""


def _limits(summary: Summary) -> Iterator[str]:
    if summary.scope:
        yield f"This verdict covers {summary.scope}, not the whole run."
    if lost := [target_label(s.id, s.variant) for s in summary.shards if s.state != "finished"]:
        yield f"{'Shard' if len(lost) == 1 else 'Shards'} {listed(lost)} did not finish."
    if covered := len({index for group in summary.baselined for index in group.members}):
        yield f"The baseline covers {plural(covered, 'failure')}, counted as xfailed."
    yield from map(portion_sentence, summary.portions)
    told = CHANGED_SINCE if summary.portions else ()
    if filters := [each for each in summary.filters if not each.startswith(told)]:
        yield f"This verdict covers only what these select: {listed(filters, 10)}"
    # Of a backend that cannot tell at all, there is nothing to remark in every run.
    yield from (no_use(u) for u in summary.device_use if not u.used and u.unused + u.with_children)
    if summary.untested_backends:
        yield f"Configured, and left out of this run: {listed(summary.untested_backends, 10)}."


def _status(record: TrackRecord | None) -> _Status:
    if record is None:
        return _WITHOUT_HISTORY
    if record.status != "new":
        return _STATUSES[record.status]
    answer = "Unlikely" if record.same_code else "Unknown" if record.torch else "Likely"
    return _Status(0, novelty_phrase(record), answer)


def _statuses(counts: Counter[_Status]) -> str:
    return ", ".join(f"{counts[status]:,} {status.words}" for status in sorted(counts))


def _novelty(failed: Sequence[Result]) -> str:
    counts = Counter(_status(test.track_record) for test in failed)
    if not counts:
        return ""
    if set(counts) == {_WITHOUT_HISTORY}:
        return "Unknown: there is no history to compare these failures with."
    answer = min((status.answer for status in counts), key=_ANSWERS.index)
    if len(counts) == 1:
        few = {1: "the failure is", 2: "both failures are"}
        subject = few.get(len(failed), f"all {len(failed):,} failures are")
        return f"{answer}: {subject} {next(iter(counts)).words}."
    return f"{answer}: of {len(failed):,} failures, {_statuses(counts)}."


def _failure(number: int, group: Group, tests: Sequence[Result]) -> FailureGroup:
    example = tests[group.members[0]]
    records = Counter(tests[index].track_record for index in group.members)
    counts = Counter(map(_status, records.elements()))
    history = "" if set(counts) == {_WITHOUT_HISTORY} else _statuses(counts)
    if (
        example.track_record
        and len({record and track_record_phrase(record) for record in records}) == 1
    ):
        history = track_record_phrase(example.track_record)
    new = sum(count for record, count in records.items() if record and record.status == "new")
    return FailureGroup(number, group, example, new, history)


def _gaps(missing: Sequence[Result]) -> list[Gap]:
    owed: defaultdict[tuple[str, str, str], list[Result]] = defaultdict(list)
    for test in missing:
        owed[test.shard or test.backend, test.variant, test.reason].append(test)
    gaps = [
        Gap(
            f"{target_label(shard, variant)}: {plural(len(tests), 'test')} without a result",
            reason,
            tests,
        )
        for (shard, variant, reason), tests in owed.items()
    ]
    return sorted(gaps, key=lambda gap: -len(gap.tests))


def _grid(tallies: Mapping[tuple[str, str, str, Outcome], int]) -> Grid:
    cells: defaultdict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for (backend, variant, dtype, outcome), count in tallies.items():
        cells[target_label(backend, variant), dtype][outcome] = count
    targets = sorted({(backend, variant) for backend, variant, *_ in tallies})
    dtypes = sorted({dtype for _, dtype in cells}, key=lambda dtype: (not dtype, dtype))
    return Grid(
        targets={each: target_label(*each) for each in targets},
        dtypes={dtype: dtype or ("no dtype" if dtypes[0] else "all") for dtype in dtypes},
        cells=dict(cells),
    )


def _balance(shards: Sequence[ShardRun]) -> list[str]:
    """One sentence a backend, since only the shards of one backend are balanced together."""
    finished: defaultdict[str, list[ShardRun]] = defaultdict(list)
    for shard in shards:
        if shard.state == "finished":
            finished[target_label(shard.backend, shard.variant)].append(shard)
    return [f"{name}: {_spread(peers)}." for name, peers in finished.items()]


def _spread(shards: Sequence[ShardRun]) -> str:
    slowest = max(shards, key=lambda shard: shard.seconds)
    if len(shards) == 1:
        return (
            f"{slowest.id} took {duration(slowest.seconds)} on {plural(slowest.workers, 'worker')}"
        )
    times = [shard.seconds for shard in shards]
    over = slowest.seconds * len(times) / sum(times) - 1 if any(times) else 0
    return (
        f"{len(shards)} shards took {duration(min(times))} to {duration(max(times))}; "
        f"{slowest.id}, the slowest, is {over:.0%} over the mean"
    )
