"""The steps of a merge, in order."""

import dataclasses
import datetime
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from modtests_ci.baseline.evidence import Evidence
from modtests_ci.baseline.file import read_baseline
from modtests_ci.baseline.update import review
from modtests_ci.config import Config
from modtests_ci.history.run import Run
from modtests_ci.merge.analysis import config_entries, device_use, hardware, impact, track_records
from modtests_ci.merge.analysis.commands import with_commands
from modtests_ci.merge.analysis.groups import (
    group_failures,
    group_omissions,
    rank_missing_operators,
    with_missing_operators,
)
from modtests_ci.merge.analysis.spending import time_by_file
from modtests_ci.merge.inputs import extents
from modtests_ci.merge.inputs.junit.combine import read_junit
from modtests_ci.merge.inputs.search import find_inputs
from modtests_ci.merge.inputs.uploads import read_planned_runs
from modtests_ci.merge.ledger.coverage import merge_coverage
from modtests_ci.merge.ledger.results import settle
from modtests_ci.merge.ledger.verdict import count, idleness, verdict
from modtests_ci.merge.parts import Part, Scope, incomplete
from modtests_ci.records.bulk import without_gc
from modtests_ci.records.coverage import Total
from modtests_ci.records.formats import FORMAT
from modtests_ci.records.plan import Revision
from modtests_ci.records.summary import DeviceUse, Error, Note, Result, ShardRun, Summary
from modtests_ci.text import writable
from modtests_ci.wording import listed, plural

T = TypeVar("T")
Remark = TypeVar("Remark", Error, Note)

_DEFAULTS = Config()
_UNKNOWN = Revision()


@without_gc()
def merge(
    paths: Sequence[str | Path],
    *,
    config: Config = _DEFAULTS,
    baseline: Path | None = None,
    history: Path | None = None,
    record_in: Path | None = None,
    revision: Revision = _UNKNOWN,
    commit: str = "",
    fail_on_flaky: bool = False,
    only_shard: str | None = None,
    backend: str = "cpu",
    variant: str = "",
    problems: Sequence[str] = (),
    today: datetime.date | None = None,
) -> Summary:
    """Merge what lies at `paths`, and add it to `history`. Bad input lands in `Summary.errors`.

    `revision`, `backend` and `variant` label the JUnit files of other producers, whereas `commit`
    overrides what any result says. `problems` are losses that the files cannot show. The
    `baseline` was applied as the tests ran, and is read here only for notes on its stale entries.
    What goes to the history is also written as a record into the folder `record_in`.
    """
    today = today or datetime.date.today()
    entries = read_baseline(baseline) if baseline else []
    inputs = find_inputs(paths)
    planned_runs, refusals = read_planned_runs(inputs)
    parts: list[Part] = [*map(incomplete, problems), *refusals]
    for planned in planned_runs:
        parts += (settled := list(settle(planned, only_shard)))
        parts += device_use.review(planned, settled, only_shard)
    parts += () if only_shard else merge_coverage(planned_runs)
    targets = {(planned.backend, planned.plan.variant) for planned in planned_runs}
    parts += (junit := list(read_junit(inputs.junit, backend, variant, revision, targets)))
    if not _only(Scope, junit):
        parts += [error for run in _only(Run, junit) for error in idleness(run)]
    runs = [_at_commit(run, commit) for run in _only(Run, parts)]
    errors, notes, scopes = _only(Error, parts), _only(Note, parts), _only(Scope, parts)
    if not runs and not errors:
        errors.append(_nothing_found(paths, only_shard))

    runs = [config_entries.apply_quarantine(run, config.quarantine, today) for run in runs]
    runs = [extents.with_losses(run, errors, scopes) for run in runs]
    past = track_records.consult_and_record(history, runs, today)
    notes += past.faults
    notes += track_records.leave_record(past, record_in)
    notes += impact.store_maps(history, planned_runs, runs, today)
    for index, run in enumerate(runs):
        if run.sources and (timeline := past.timelines.get((run.backend, run.variant))):
            runs[index] = track_records.with_track_records(run, timeline, past.changes.get(index))
            notes += track_records.history_notes(runs[index], timeline)
        notes += hardware.within_run(run)

    results = [
        _with_details(result)
        if result.attempts and ((last := result.attempts[-1]).properties or last.findings)
        else result
        for run in runs
        for result in run.results
    ]
    results = with_commands(results, planned_runs, Path(config.out or "test-results"))
    counts = count(results)
    narrowed = any(extents.is_narrowed(planned.plan) for planned in planned_runs)
    whole = not (errors or counts.missing or scopes or narrowed)
    notes += config_entries.review_entries(config, runs, past.timelines, today, whole)
    notes += config_entries.propose_quarantine(results, today)
    if fail_on_flaky and counts.flaky:
        flaky = plural(counts.flaky, "flaky test")
        errors.append(Error("", f"{flaky}, and that fails a rerun or a run with --fail-on-flaky."))
    plans = [planned.plan for planned in planned_runs]
    seeds = {plan.seed for plan in plans}
    untested = {name for plan in plans for name in plan.untested_backends}
    summary = Summary(
        format=FORMAT,
        verdict=verdict(counts, errors),
        counts=counts,
        tests=tuple(results),
        groups=group_failures(results),
        errors=_distinct(errors),
        notes=_distinct(notes),
        shards=tuple(_only(ShardRun, parts)),
        scope=listed([scope.text for scope in dict.fromkeys(scopes)]),
        revision=runs[0].revision if runs else revision,
        seed=seeds.pop() if len(seeds) == 1 else None,
        filters=tuple(dict.fromkeys(each for plan in plans for each in plan.filters)),
        untested_backends=tuple(sorted(untested - {backend for backend, _ in targets})),
        missing_operators=rank_missing_operators(results),
        slow=bool(plans) and all(plan.selection.slow for plan in plans),
        coverage=tuple(_only(Total, parts)),
        is_rerun=any(plan.origin != plan.id for plan in plans),
        settings=tuple(run.setting for run in runs),
        changes=tuple(past.changes.values()),
        time_by_file=time_by_file(runs),
        device_use=tuple(_only(DeviceUse, parts)),
        portions=() if only_shard else impact.portions(planned_runs, runs),
        chosen=impact.group_reasons(planned_runs, results),
        **group_omissions(results),
    )
    if baseline and entries:
        notes += review(entries, Evidence(summary, entries, baseline.parent))
        summary = msgspec.structs.replace(summary, notes=_distinct(notes))
    return summary


def _only(kind: type[T], parts: Sequence[Part]) -> list[T]:
    return [part for part in parts if isinstance(part, kind)]


def _distinct(remarks: Sequence[Remark]) -> tuple[Remark, ...]:
    """Their messages may name files, whose names need not be in any encoding."""
    unique = dict.fromkeys(remarks)
    return tuple(msgspec.structs.replace(each, message=writable(each.message)) for each in unique)


def _nothing_found(paths: Sequence[str | Path], only_shard: str | None) -> Error:
    what = f"shard {only_shard}" if only_shard else "test"
    where = listed([str(path) for path in paths]) or "the input"
    return incomplete(
        f"Found no {what} in {where}. Give the folders of a run's shards, or JUnit files."
    )


def _at_commit(run: Run, commit: str) -> Run:
    """A commit that is given names the code whole, as it does when a run starts."""
    if not commit:
        return run
    revision = msgspec.structs.replace(run.revision, commit=commit, changes="")
    return dataclasses.replace(run, revision=revision)


def _with_details(result: Result) -> Result:
    if properties := result.attempts[-1].properties:
        result = msgspec.structs.replace(result, properties=dict(properties))
    return with_missing_operators(result)
