"""Holds a backend's results against its plan: each test is counted once, or is missing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec

from modtests_ci.history.run import Run, label
from modtests_ci.merge.inputs.extents import extent_of
from modtests_ci.merge.inputs.uploads import PlannedRun, Upload
from modtests_ci.merge.ledger import shards
from modtests_ci.merge.ledger.verdict import idleness
from modtests_ci.merge.parts import Part, Scope, incomplete
from modtests_ci.records.journal import Attempt, Collected, Explained, Problem, Ran, Started
from modtests_ci.records.outcome import decide
from modtests_ci.records.plan import Axes, Revision, Shard
from modtests_ci.records.summary import Error, Note, Result
from modtests_ci.wording import listed, plural

_NO_AXES: Axes = {}
_NOT_COLLECTED = (
    "The planner collected it and the runner did not. Start both in the same folder of the same "
    "code. If collection depends on the hardware, plan on the backend's own runner."
)

Attempts = Mapping[str, Sequence[Attempt]]


def settle(planned: PlannedRun, only_shard: str | None) -> Iterator[Part]:
    plan = planned.plan
    its_shards = [shard for shard in plan.shards if shard.backend == planned.backend]
    chosen = [shard for shard in its_shards if only_shard in (None, shard.id)]
    if only_shard and not chosen:
        return
    uploads = [planned.newest[shard.id] for shard in chosen if shard.id in planned.newest]
    comparable = [old for old in planned.older if all(_same_code(old, new) for new in uploads)]
    earlier = _attempts(comparable)
    ran = {upload.shard.id: _attempts([upload]) for upload in uploads}
    owed = _owed(planned, its_shards, ran)

    yield from (Error("", each.message) for each in plan.errors if each.backend == planned.backend)
    yield from _notes(planned, comparable, its_shards, owed)
    results: list[Result] = []
    for shard in chosen:
        attempts = ran.get(shard.id, {})
        results += _results(planned, shard, owed[shard.id], attempts, earlier)
        yield from _trespasses(shard, owed[shard.id], attempts)
    yield from _mixed_code(uploads)

    sources = {u.journal.started.execution: _size(u) for u in (*comparable, *uploads)}
    torch = ", ".join(sorted({upload.torch for upload in uploads}))
    revision = _revision(planned, uploads)
    extent = extent_of(plan, planned.backend, alone=bool(only_shard))
    devices = tuple(sorted({d for u in uploads for d in u.journal.started.environment.devices}))
    collected = (event for upload in uploads for event in shards.events(upload, Collected))
    skipped = {file: why for event in collected for file, why in event.skipped_files.items()}
    target = planned.backend, plan.variant
    yield (run := Run(*target, results, revision, torch, sources, extent, devices, skipped))
    is_whole = len(results) == sum(len(owed[each.id]) + each.unlisted for each in its_shards)
    if is_whole and not plan.spares(planned.backend):
        yield from idleness(run)
    if only_shard:
        yield Scope(f"shard {only_shard} of {len(plan.shards)} alone")
    for shard in chosen:
        upload = planned.newest.get(shard.id)
        yield from shards.review(shard, plan.variant, upload, len(owed[shard.id]))


def _attempts(uploads: Iterable[Upload]) -> dict[str, list[Attempt]]:
    attempts = defaultdict(list)
    for upload in uploads:
        for event in upload.journal.events:
            if isinstance(event, Ran):
                attempts[event.test].append(event.attempt)
    return dict(attempts)


def _owed(
    planned: PlannedRun, its_shards: Sequence[Shard], ran: Mapping[str, Attempts]
) -> dict[str, dict[str, Axes]]:
    """By shard, the tests that it answers for, with their axes. No test stands twice."""
    owed: dict[str, dict[str, Axes]] = {}
    taken: set[str] = set()
    for shard in its_shards:
        axes = shard.axes
        owed[shard.id] = {t: axes.get(t, _NO_AXES) for t in shard.tests if t not in taken}
        taken.update(shard.tests)
    for upload in planned.newest.values():
        for event in shards.events(upload, Collected):
            for test in sorted(event.unplanned.keys() - taken):
                owed[planned.plan.adopter(test, planned.backend).id][test] = event.unplanned[test]
            taken.update(event.unplanned)
    for shard_id, attempts in ran.items():
        unannounced = sorted(attempts.keys() - taken)
        owed[shard_id] |= dict.fromkeys(unannounced, _NO_AXES)
        taken.update(unannounced)
    return owed


def _results(
    planned: PlannedRun, shard: Shard, owed: Mapping[str, Axes], ran: Attempts, earlier: Attempts
) -> Iterator[Result]:
    upload = planned.newest.get(shard.id)
    absent = {test for event in shards.events(upload, Collected) for test in event.absent}
    explained = {event.test: event.explanation for event in shards.events(upload, Explained)}
    where = planned.backend, planned.plan.variant, shard.id
    unreached = shards.why_missing(shard, upload)
    for test, axes in owed.items():
        before, now = earlier.get(test, ()), ran.get(test)
        if now is None:
            reason = _NOT_COLLECTED if test in absent else unreached
            yield Result(test, *where, "missing", axes, tuple(before), reason)
            continue
        attempts = (*before, *now)
        # An earlier job's failure is never erased, and its pass does not stand in for a skip.
        failed_before = before and any(attempt.failed for attempt in before)
        outcome = decide(attempts if failed_before else now)
        yield Result(test, *where, outcome, axes, attempts, explanation=explained.get(test))


def _trespasses(shard: Shard, owed: Mapping[str, Axes], ran: Attempts) -> Iterator[Error]:
    if others := sorted(ran.keys() - owed.keys()):
        message = (
            f"Shard {shard.id} ran {listed(others)}, which the plan gives to another shard. "
            "Run the shard again from this plan."
        )
        yield incomplete(message, shard.id)


def _same_code(old: Upload, new: Upload) -> bool:
    """Attempts of one CI job check out the same files, whatever their runs then leave behind."""
    same_changes = old.revision.changes == new.revision.changes or old.rank[0] != new.rank[0]
    same_torch = old.torch == new.torch or old.shard.id != new.shard.id
    return old.revision.commit == new.revision.commit and same_changes and same_torch


def _mixed_code(uploads: Sequence[Upload]) -> Iterator[Error]:
    """Uncommitted files count on one machine. Between machines they may be what a job installs."""
    commits: dict[str, str] = {}
    edits: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for upload in uploads:
        resumes = (event.environment.revision for event in shards.events(upload, Started))
        for revision in (upload.revision, *resumes):
            if revision.commit:
                commits[revision.commit] = upload.shard.id
                edits[upload.journal.started.environment.host][revision.changes] = upload.shard.id
    if len(commits) > 1:
        sides = [f"{shard} on {commit[:12]}" for commit, shard in commits.items()]
        yield incomplete(f"Shards ran different commits: {listed(sides)}. Run them all on one.")
    elif names := next((each for each in edits.values() if len(each) > 1), None):
        yield incomplete(
            f"The code was edited between runs of {listed(sorted({*names.values()}))}. Run every "
            "shard on the same files. If the tests themselves edit them, give each shard --commit."
        )


def _revision(planned: PlannedRun, uploads: Sequence[Upload]) -> Revision:
    known = [upload.revision for upload in uploads if upload.revision.commit]
    if not known:
        return uploads[0].revision if uploads else planned.plan.revision
    changes = "+".join(sorted({revision.changes for revision in known}))
    return msgspec.structs.replace(known[0], changes=changes)


def _size(upload: Upload) -> int:
    return sum(isinstance(event, Ran) for event in upload.journal.events)


def _notes(
    planned: PlannedRun,
    comparable: Sequence[Upload],
    its_shards: Sequence[Shard],
    owed: Mapping[str, Mapping[str, Axes]],
) -> Iterator[Note]:
    for old in planned.older:
        if not any(old is each for each in comparable):
            yield Note(
                f"Left out {old.file.path.parent}: an earlier execution of {old.shard.id}, "
                "on other code or another torch version."
            )
    for old in comparable:
        for problem in shards.events(old, Problem):
            yield Note(f"An earlier attempt of {old.shard.id} failed: {problem.message}")
    adopted = [
        test for each in its_shards for test in sorted(owed[each.id].keys() - set(each.tests))
    ]
    if adopted:
        yield Note(
            f"The runners of {label(planned.backend, planned.plan.variant)} collected "
            f"{plural(len(adopted), 'test')} that the planner did not: {listed(adopted, 3)}."
        )
