"""Sets a run beside its history, and then adds it."""

import dataclasses
import datetime
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from modtests_ci.comparison.compare import compare
from modtests_ci.comparison.snapshot import snapshot_of
from modtests_ci.errors import UsageError
from modtests_ci.history import store
from modtests_ci.history.exchange import write_record
from modtests_ci.history.record import Record, record_of
from modtests_ci.history.run import Run, letter
from modtests_ci.history.timeline import RECENT_RUNS, Timeline
from modtests_ci.history.trunk import default_branch
from modtests_ci.merge.analysis import hardware
from modtests_ci.records.changes import Changes
from modtests_ci.records.outcome import TROUBLED
from modtests_ci.records.summary import Note, Result
from modtests_ci.wording import listed


@dataclass(slots=True)
class Past:
    """What came before the runs of a merge."""

    timelines: dict[tuple[str, str], Timeline] = field(default_factory=dict)
    changes: dict[int, Changes] = field(default_factory=dict)
    """Against the default branch, by the run's index."""
    records: list[Record] = field(default_factory=list)
    """The runs themselves, as the history took them or would have."""
    faults: list[Note] = field(default_factory=list)


def consult_and_record(path: Path | None, runs: Sequence[Run], today: datetime.date) -> Past:
    """A fault of the file becomes a note, and the merge goes on."""
    past = Past()
    if path is None:
        return past
    chosen = {index: run for index, run in enumerate(runs) if run.sources}
    snapshots = {index: snapshot_of(run.setting, run.results) for index, run in chosen.items()}
    now = time.time()
    past.records = [
        record_of(run, snapshots[index], now, today) for index, run in chosen.items() if run.results
    ]
    try:
        with store.reading(path) as history:
            for index, run in chosen.items():
                target = run.backend, run.variant
                past.timelines[target] = history.timeline(*target, before=run)
                if trunk := default_branch(history, run):
                    past.changes[index] = compare(trunk, snapshots[index])
        if past.records:
            with store.writing(path) as history:
                past.records = [history.append(record) for record in past.records]
                history.prune(today)
    except UsageError as error:
        past.faults.append(Note(f"{error} This run was not recorded."))
    return past


def leave_record(past: Past, folder: Path | None) -> Iterator[Note]:
    if folder and past.records:
        try:
            write_record(past.records, folder)
        except UsageError as error:
            yield Note(f"{error} This run has no record.")


def with_track_records(run: Run, timeline: Timeline, changes: Changes | None) -> Run:
    """Marks each test that failed, and each that passed and was flaky in its recent runs."""
    judge, lately = timeline.judge(run), set(timeline.troubled(last=RECENT_RUNS - 1))
    earlier_errors = {each.id: each.before for each in changes.changed_cause} if changes else {}

    def marked(result: Result) -> Result:
        strip = timeline.strip(result.id) + letter(result)
        record = judge(strip, earlier_errors.get(result.id, ""))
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
