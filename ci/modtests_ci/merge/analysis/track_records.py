"""Sets a run beside its history, and then adds it."""

import dataclasses
import datetime
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from modtests_ci.errors import UsageError
from modtests_ci.history import store
from modtests_ci.history.run import Run, letter
from modtests_ci.history.timeline import RECENT_RUNS, Timeline
from modtests_ci.merge.analysis import hardware
from modtests_ci.records.outcome import TROUBLED
from modtests_ci.records.summary import Note, Result
from modtests_ci.wording import listed


def consult_and_record(
    path: Path | None, runs: Sequence[Run], today: datetime.date
) -> tuple[dict[tuple[str, str], Timeline], list[Note]]:
    """What came before these runs. A fault of the file becomes a note, and the merge goes on."""
    if path is None:
        return {}, []
    runs = [run for run in runs if run.sources and run.results]
    timelines = {}
    try:
        with store.reading(path) as history:
            timelines = {
                (run.backend, run.variant): history.timeline(run.backend, run.variant, before=run)
                for run in runs
            }
        if runs:
            store.record(path, runs, today)
    except UsageError as error:
        return timelines, [Note(f"{error} This run was not recorded.")]
    return timelines, []


def with_track_records(run: Run, timeline: Timeline) -> Run:
    """Marks each test that failed, and each that passed and was flaky in its recent runs."""
    judge, lately = timeline.judge(run), set(timeline.troubled(last=RECENT_RUNS - 1))

    def marked(result: Result) -> Result:
        record = judge(timeline.strip(result.id) + letter(result))
        if result.outcome == "passed" and record.status != "known-flaky":
            return result
        return msgspec.structs.replace(result, track_record=record)

    results = [
        marked(r) if r.outcome in TROUBLED or (r.id in lately and r.outcome == "passed") else r
        for r in run.results
    ]
    return dataclasses.replace(run, results=results)


def history_notes(run: Run, timeline: Timeline) -> Iterator[Note]:
    if failed := timeline.failed_on_code_of(run):
        recovered = [
            each.id for each in run.results if each.id in failed and each.outcome == "passed"
        ]
        if recovered:
            yield Note(
                f"Flaky across runs on {run.label}, having failed on this same code before and "
                f"passed now: {listed(recovered, 3)}. See `modtests flaky`."
            )
    yield from hardware.across_runs(run, timeline)
