"""The steps of a merge, in order."""

import contextlib
import dataclasses
import datetime
import gc
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from modtests_ci.config import Config
from modtests_ci.history.run import Run
from modtests_ci.merge import entries, ledger, outcomes, past, places
from modtests_ci.merge.commands import with_commands
from modtests_ci.merge.findings import Findings, failure, gap
from modtests_ci.merge.groups import group_failures
from modtests_ci.merge.inputs import find_inputs
from modtests_ci.merge.junit.combine import read_junit
from modtests_ci.merge.uploads import Lane, read_lanes
from modtests_ci.records.formats import FORMAT
from modtests_ci.records.plan import Revision
from modtests_ci.records.summary import Error, Summary
from modtests_ci.wording import listed, plural

_DEFAULTS = Config()
_UNKNOWN = Revision()


@contextlib.contextmanager
def _without_gc() -> Iterator[None]:
    """The records hold no cycles, and looking for some among millions costs a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_gc()
def merge(
    paths: Sequence[str | Path],
    *,
    config: Config = _DEFAULTS,
    history: Path | None = None,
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
    overrides what any result says. `problems` are losses that the files cannot show.
    """
    today = today or datetime.date.today()
    lanes, found = _read(paths, only_shard, backend, variant, revision)
    found = Findings(errors=tuple(map(gap, problems))) + found
    if not found.runs and not found.errors:
        found += Findings(errors=(_nothing_found(paths, only_shard),))
    runs = [_at_commit(run, commit) for run in found.runs]
    runs = [entries.apply_quarantine(run, config.quarantine, today) for run in runs]

    timelines, notes = past.consult_and_record(history, runs, today) if history else ({}, [])
    for index, run in enumerate(runs):
        timeline = timelines.get((run.backend, run.variant))
        if run.sources and timeline is not None and len(timeline) > 0:
            runs[index] = past.with_past(run, timeline)
            notes += past.history_notes(runs[index], timeline)
        notes += places.within_run(run)

    results = [result for run in runs for result in run.results]
    results = with_commands(results, lanes, Path(config.out or "test-results"))
    counts = outcomes.count(results)
    errors = list(dict.fromkeys(found.errors))
    narrowed = any(entries.is_narrowed(lane.plan) for lane in lanes)
    whole = not (errors or counts.missing or found.scopes or narrowed)
    notes += entries.review_entries(config, runs, timelines, today, whole)
    notes += entries.propose_quarantine(results, today)
    if fail_on_flaky and counts.flaky:
        flaky = plural(counts.flaky, "flaky test")
        errors.append(failure(f"{flaky}, and that fails a rerun or a run with --fail-on-flaky."))
    seeds = {lane.plan.seed for lane in lanes}
    return Summary(
        format=FORMAT,
        verdict=outcomes.verdict(counts, errors),
        counts=counts,
        tests=tuple(results),
        groups=group_failures(results),
        errors=tuple(errors),
        notes=tuple(dict.fromkeys((*found.notes, *notes))),
        shards=found.shards,
        scope=listed(list(dict.fromkeys(found.scopes))),
        revision=runs[0].revision if runs else revision,
        seed=seeds.pop() if len(seeds) == 1 else None,
    )


def _read(
    paths: Sequence[str | Path],
    only_shard: str | None,
    backend: str,
    variant: str,
    revision: Revision,
) -> tuple[list[Lane], Findings]:
    inputs = find_inputs(paths)
    lanes, refusals = read_lanes(inputs)
    found = sum((ledger.settle(lane, only_shard) for lane in lanes), inputs.findings + refusals)
    planned = {(lane.backend, lane.plan.variant) for lane in lanes}
    junit = read_junit(inputs.junit, backend, variant, revision, planned)
    idle = [run for run in junit.runs if not junit.scopes and not outcomes.any_ran(run.results)]
    found += junit + Findings(errors=tuple(map(ledger.ran_nothing, idle)))
    return lanes, found


def _nothing_found(paths: Sequence[str | Path], only_shard: str | None) -> Error:
    what = f"shard {only_shard}" if only_shard else "test"
    where = listed([str(path) for path in paths]) or "the input"
    return gap(f"Found no {what} in {where}. Give the folders of a run's shards, or JUnit files.")


def _at_commit(run: Run, commit: str) -> Run:
    """A commit that is given names the code whole, as it does when a run starts."""
    if not commit:
        return run
    revision = msgspec.structs.replace(run.revision, commit=commit, changes="")
    return dataclasses.replace(run, revision=revision)
