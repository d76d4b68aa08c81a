"""Says what `--changed-since` chose, and stores what `--map-code` recorded."""

import datetime
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from modtests_ci.errors import UsageError
from modtests_ci.history import store
from modtests_ci.history.maps import store_map
from modtests_ci.history.run import Run, on_trunk
from modtests_ci.impact.combining import combine
from modtests_ci.merge.inputs.uploads import PlannedRun, Upload
from modtests_ci.records.code_map import MAP_FORMAT, TRACES_FILE, Traces
from modtests_ci.records.filters import is_by_name
from modtests_ci.records.formats import unpack
from modtests_ci.records.journal import Started
from modtests_ci.records.summary import Group, Note, Portion, Result
from modtests_ci.wording import listed, plural

_ADOPTED = "only the runner collected the test, or its packages are not those that were mapped"


def portions(planned_runs: Sequence[PlannedRun], runs: Sequence[Run]) -> tuple[Portion, ...]:
    counts = {(run.backend, run.variant): len(run.results) for run in runs}
    return tuple(
        Portion(*target, choice.ref, counts[target], choice.tests, choice.share, choice.everything)
        for planned in planned_runs
        if (choice := planned.plan.choices.get(planned.backend))
        and (target := (planned.backend, planned.plan.variant)) in counts
    )


def group_reasons(
    planned_runs: Sequence[PlannedRun], results: Sequence[Result]
) -> tuple[Group, ...]:
    """The chosen tests by why they were chosen, most first."""
    reasons: dict[tuple[str, str], dict[str, str]] = {}
    for planned in planned_runs:
        choice = planned.plan.choices.get(planned.backend)
        if choice and not choice.everything:
            reasons[planned.backend, planned.plan.variant] = {
                test: choice.reasons[number]
                for shard in planned.plan.shards
                if shard.backend == planned.backend
                for test, number in zip(shard.tests, shard.reasons, strict=False)
            }
    members = defaultdict(list)
    for index, result in enumerate(results if reasons else ()):
        if (known := reasons.get((result.backend, result.variant))) is not None:
            members[known.get(result.id, _ADOPTED)].append(index)
    return tuple(
        Group(
            f"{plural(len(each), 'test')}: {why}",
            tuple(results[index].id for index in each),
            why,
            tuple(each),
        )
        for why, each in sorted(members.items(), key=lambda pair: (-len(pair[1]), pair[0]))
    )


def store_maps(
    history: Path | None,
    planned_runs: Sequence[PlannedRun],
    runs: Sequence[Run],
    today: datetime.date,
) -> Iterator[Note]:
    """A test without a trace is only chosen more often, so no fault here changes the verdict."""
    by_target = {(run.backend, run.variant): run for run in runs}
    for planned in planned_runs:
        plan, target = planned.plan, (planned.backend, planned.plan.variant)
        conditions, run = plan.conditions.get(planned.backend), by_target.get(target)
        if not (history and conditions and run and planned.newest):
            continue
        found = {shard: _traces(upload) for shard, upload in planned.newest.items()}
        if lacking := sorted(shard for shard, traces in found.items() if traces is None):
            yield Note(
                f"No readable {TRACES_FILE} came from {listed(lacking)}, so those tests are not "
                "mapped. A shard writes it at its end, and only within a git repository."
            )
        if not (traces := [each for each in found.values() if each]):
            continue
        own = [shard for shard in plan.shards if shard.backend == planned.backend]
        planned_tests = {test for shard in own for test in shard.tests}
        narrow = run.extent.partial or run.extent.lost or _is_picked(run) or len(own) > len(traces)
        code_map = combine(traces, run.results, planned_tests, conditions, narrow=narrow)
        try:
            with store.writing(history) as opened:
                store_map(opened, target, code_map, on_trunk(run.revision), today)
        except UsageError as error:
            yield Note(f"{error} The map was not stored.")
        else:
            yield Note(f"Mapped the code of {plural(len(code_map.tests), 'test')} on {run.label}.")


def _is_picked(run: Run) -> bool:
    """By what a map's conditions leave out, so that it may pass for a whole run's."""
    return any(map(is_by_name, run.extent.filters or ()))


def _traces(upload: Upload) -> Traces | None:
    try:
        traces = unpack(upload.file.path.with_name(TRACES_FILE).read_bytes(), Traces)
    except (OSError, ValueError):
        return None
    starts = (upload.journal.started, *(e for e in upload.journal.events if type(e) is Started))
    is_its_own = any(traces.execution == start.execution for start in starts)
    return traces if is_its_own and traces.format == MAP_FORMAT else None
