"""How a shard ended, and what it reported beside its tests."""

from collections.abc import Iterator
from typing import TypeVar

from modtests_ci.merge.inputs.uploads import Upload
from modtests_ci.merge.parts import Part, incomplete
from modtests_ci.records import journal
from modtests_ci.records.plan import Shard
from modtests_ci.records.summary import Error, Note, ShardRun, ShardState
from modtests_ci.wording import plural

E = TypeVar("E")

_ENDINGS = {
    "absent": "sent no results",
    "cut-off": "was cut off before its end",
    "interrupted": "was interrupted",
    "finished": "ended without a result for it",
}


def review(shard: Shard, variant: str, upload: Upload | None, tests: int) -> Iterator[Part]:
    yield _shard_run(shard, variant, upload, tests)
    state = _state(upload)
    if state != "finished":
        name = f"{shard.id} of {variant}" if variant else shard.id
        cure = (
            "Check that its job ran, and that its folder was uploaded."
            if upload is None
            else f"Run its job again, or finish it with `modtests shard {shard.id} --resume`."
        )
        yield incomplete(f"Shard {name} {_ENDINGS[state]}. {cure}", shard.id)
    if shard.unlisted:
        yield incomplete(
            f"No plan.json here lists the {plural(shard.unlisted, 'test')} of shard {shard.id}, so "
            "they are not counted as missing. Add the plan.json of the whole run.",
            shard.id,
        )
    if upload and upload.journal.damaged_lines:
        lines = plural(upload.journal.damaged_lines, "unreadable line")
        yield incomplete(
            f"{upload.file.path} has {lines}. Copy it again, or run the shard.", shard.id
        )
    for problem in events(upload, journal.Problem):
        yield Error(shard.id, problem.message)
    for note in events(upload, journal.Note):
        yield Note(f"{shard.id}: {note.message}")


def events(upload: Upload | None, kind: type[E]) -> list[E]:
    return [event for event in upload.journal.events if type(event) is kind] if upload else []


def why_missing(shard: Shard, upload: Upload | None) -> str:
    finished = upload and upload.journal.finished
    return (finished and finished.stopped) or f"Shard {shard.id} {_ENDINGS[_state(upload)]}."


def _state(upload: Upload | None) -> ShardState:
    if upload is None:
        return "absent"
    finished = upload.journal.finished
    if finished is None:
        return "cut-off"
    return "interrupted" if finished.interrupted else "finished"


def _shard_run(shard: Shard, variant: str, upload: Upload | None, tests: int) -> ShardRun:
    planned = (
        shard.id,
        shard.backend,
        variant,
        _state(upload),
        tests + shard.unlisted,
        shard.seconds,
    )
    if upload is None:
        return ShardRun(*planned)
    started = upload.journal.started
    return ShardRun(
        *planned,
        started=started.time,
        seconds=_busy_seconds(upload.journal),
        workers=started.workers,
        job_attempt=started.job_attempt,
        environment=started.environment,
    )


def _busy_seconds(record: journal.Journal) -> float:
    """From each start to the last sign of life after it, so without the pause before a resume."""
    total = 0.0
    start = end = record.started.time
    for event in record.events:
        if isinstance(event, journal.Ran):
            end = max(end, event.attempt.started + event.attempt.seconds)
        elif isinstance(event, journal.Finished):
            end = max(end, event.time)
        elif isinstance(event, journal.Started):
            total += end - start
            start = end = event.time
    return total + end - start
