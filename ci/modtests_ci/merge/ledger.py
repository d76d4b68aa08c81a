"""Holds a backend's results against its plan: each test is counted once, or is missing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec

from modtests_ci.history.run import Run, label
from modtests_ci.merge import outcomes, shards
from modtests_ci.merge.findings import Findings, gap, note
from modtests_ci.merge.uploads import Lane, Upload
from modtests_ci.records.journal import Attempt, Collected, Explained, Problem, Ran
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


def settle(lane: Lane, only_shard: str | None) -> Findings:
    plan = lane.plan
    planned = [shard for shard in plan.shards if shard.backend == lane.backend]
    chosen = [shard for shard in planned if only_shard in (None, shard.id)]
    if only_shard and not chosen:
        return Findings()
    uploads = [lane.newest[shard.id] for shard in chosen if shard.id in lane.newest]
    comparable = [old for old in lane.older if all(_same_code(old, new) for new in uploads)]
    earlier = _attempts(comparable)
    ran = {upload.shard.id: _attempts([upload]) for upload in uploads}
    owed = _owed(lane, planned, ran)

    results: list[Result] = []
    errors = [Error("", each.message) for each in plan.errors if each.backend == lane.backend]
    findings = Findings(notes=tuple(_notes(lane, comparable, planned, owed)))
    for shard in chosen:
        upload, attempts = lane.newest.get(shard.id), ran.get(shard.id, {})
        results += _results(lane, shard, owed[shard.id], attempts, earlier)
        errors += _trespasses(shard, owed[shard.id], attempts)
        findings += shards.review(shard, plan.variant, upload, len(owed[shard.id]))
    errors += _mixed_commits(uploads)

    sources = {u.journal.started.execution: _size(u) for u in (*comparable, *uploads)}
    torch = ", ".join(sorted({upload.torch for upload in uploads}))
    run = Run(lane.backend, plan.variant, results, _revision(lane, uploads), torch, sources)
    whole = len(results) == sum(map(len, owed.values()))
    if whole and not outcomes.any_ran(results):
        errors.append(ran_nothing(run))
    scopes = (f"shard {only_shard} of {len(plan.shards)} alone",) if only_shard else ()
    return Findings(runs=(run,), errors=tuple(errors), scopes=scopes) + findings


def ran_nothing(run: Run) -> Error:
    counts = outcomes.count(run.results)
    if not counts.total:
        return gap(f"No test ran on {run.label}: none was collected. Check the paths and filters.")
    return gap(
        f"No test ran on {run.label}: {counts.skipped:,} skipped, {counts.missing:,} missing. "
        "A backend must really run at least one."
    )


def _attempts(uploads: Iterable[Upload]) -> dict[str, list[Attempt]]:
    attempts = defaultdict(list)
    for upload in uploads:
        for event in upload.journal.events:
            if isinstance(event, Ran):
                attempts[event.test].append(event.attempt)
    return dict(attempts)


def _owed(
    lane: Lane, planned: Sequence[Shard], ran: Mapping[str, Attempts]
) -> dict[str, dict[str, Axes]]:
    """By shard, the tests that it answers for, with their axes. No test stands twice."""
    owed: dict[str, dict[str, Axes]] = {}
    taken: set[str] = set()
    for shard in planned:
        axes = shard.axes
        owed[shard.id] = {t: axes.get(t, _NO_AXES) for t in shard.tests if t not in taken}
        taken.update(shard.tests)
    for upload in lane.newest.values():
        for event in shards.events(upload, Collected):
            for test in sorted(event.unplanned.keys() - taken):
                owed[lane.plan.adopter(test, lane.backend).id][test] = event.unplanned[test]
            taken.update(event.unplanned)
    for shard_id, attempts in ran.items():
        unannounced = sorted(attempts.keys() - taken)
        owed[shard_id] |= dict.fromkeys(unannounced, _NO_AXES)
        taken.update(unannounced)
    return owed


def _results(
    lane: Lane, shard: Shard, owed: Mapping[str, Axes], ran: Attempts, earlier: Attempts
) -> Iterator[Result]:
    upload = lane.newest.get(shard.id)
    absent = {test for event in shards.events(upload, Collected) for test in event.absent}
    explained = {event.test: event.explanation for event in shards.events(upload, Explained)}
    where = lane.backend, lane.plan.variant, shard.id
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
    if strays := sorted(ran.keys() - owed.keys()):
        message = (
            f"Shard {shard.id} ran {listed(strays)}, which the plan gives to another shard. "
            "Run the shard again from this plan."
        )
        yield gap(message, shard.id)


def _same_code(old: Upload, new: Upload) -> bool:
    """Attempts of one CI job check out the same files, whatever their runs then leave behind."""
    same_changes = old.revision.changes == new.revision.changes or old.rank[0] != new.rank[0]
    same_torch = old.torch == new.torch or old.shard.id != new.shard.id
    return old.revision.commit == new.revision.commit and same_changes and same_torch


def _mixed_commits(uploads: Sequence[Upload]) -> Iterator[Error]:
    commits = {u.revision.commit: u.shard.id for u in uploads if u.revision.commit}
    if len(commits) > 1:
        sides = [f"{shard} on {commit[:12]}" for commit, shard in commits.items()]
        yield gap(f"Shards ran different commits: {listed(sides)}. Run them all on one.")


def _revision(lane: Lane, uploads: Sequence[Upload]) -> Revision:
    known = [upload.revision for upload in uploads if upload.revision.commit]
    if not known:
        return uploads[0].revision if uploads else lane.plan.revision
    changes = "+".join(sorted({revision.changes for revision in known}))
    return msgspec.structs.replace(known[0], changes=changes)


def _size(upload: Upload) -> int:
    return sum(isinstance(event, Ran) for event in upload.journal.events)


def _notes(
    lane: Lane,
    comparable: Sequence[Upload],
    planned: Sequence[Shard],
    owed: Mapping[str, Mapping[str, Axes]],
) -> Iterator[Note]:
    for old in lane.older:
        if not any(old is each for each in comparable):
            yield note(
                f"Left out {old.found.path.parent}: an earlier execution of {old.shard.id}, "
                "on other code or another torch version."
            )
    for old in comparable:
        for problem in shards.events(old, Problem):
            yield note(f"An earlier attempt of {old.shard.id} failed: {problem.message}")
    adopted = [test for each in planned for test in sorted(owed[each.id].keys() - set(each.tests))]
    if adopted:
        yield note(
            f"The runners of {label(lane.backend, lane.plan.variant)} collected "
            f"{plural(len(adopted), 'test')} that the planner did not: {listed(adopted, 3)}."
        )
