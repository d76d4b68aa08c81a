"""A merge's record as a file, and a history as the union of any such records and histories."""

import datetime
import gzip
import hashlib
import time
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec.structs import replace

from modtests_ci.errors import UsageError
from modtests_ci.history import store
from modtests_ci.history.record import MAX_SECONDS, Record
from modtests_ci.history.rows import Details, Row
from modtests_ci.history.run import FLAKY, LETTERS, UNTRUSTED
from modtests_ci.records.changes import Extent
from modtests_ci.records.formats import FORMAT, decode
from modtests_ci.saving import save

RECORD_FILES = "history-*.json.gz"

MAX_BYTES = 2**28
"""Of a record's file, unpacked."""
UNTRUSTED_TESTS, UNTRUSTED_BYTES = 100, 2**16
"""What is kept of one untrusted run."""

_SQLITE = b"SQLite format 3\0"
_SLACK = datetime.timedelta(days=1)


class _File(msgspec.Struct, frozen=True):
    format: int
    runs: list[Record]


@dataclass(slots=True)
class Absorbed:
    added: int = 0
    known: int = 0
    faults: list[str] = field(default_factory=list)
    """One for each path that was left out."""


def write_record(records: Sequence[Record], folder: Path) -> None:
    """Each run's has another name, so that those of many can lie in one folder."""
    runs = [
        (each.backend, each.variant, each.heading.revision, each.heading.sources)
        for each in records
    ]
    name = RECORD_FILES.replace("*", hashlib.sha256(msgspec.json.encode(runs)).hexdigest()[:16])
    packed = gzip.compress(msgspec.json.encode(_File(FORMAT, [*records])), 3, mtime=0)
    save([packed], folder / name)


def absorb(
    history: Path,
    paths: Sequence[Path],
    today: datetime.date,
    *,
    branch: str | None = None,
    untrusted: bool = False,
) -> Absorbed:
    """In any order and however often, with the same result. A bad file costs only itself.

    A record says which branch it is of, but so may any code that ran beside it. `branch` and
    `untrusted` are what the caller knows. No code map is taken, from any file.
    """
    absorbed = Absorbed()
    files = [file for path in paths for file in _files(path, absorbed.faults)]
    for file in files:
        if history.exists() and file.exists() and file.samefile(history):
            continue
        try:
            records = [*_read(file, branch, untrusted, today)]
        except UsageError as error:
            absorbed.faults.append(str(error))
            continue
        with store.writing(history) as opened:
            added = sum(map(opened.absorb, records))
            opened.prune(today)
        absorbed.added += added
        absorbed.known += len(records) - added
    return absorbed


def _files(path: Path, faults: list[str]) -> list[Path]:
    if not path.is_dir():
        return [path]
    if not (found := sorted(each for each in path.rglob(RECORD_FILES) if each.is_file())):
        faults.append(f"{path} holds no record. `modtests merge --history-record` writes one.")
    return found


def _read(
    file: Path, branch: str | None, untrusted: bool, today: datetime.date
) -> Iterator[Record]:
    for record in _records(file, untrusted, without_default_branch=branch is not None):
        if not _is_sound(record):
            raise UsageError(f"{file} is damaged: its lists do not agree. Copy it again.")
        if record.day > today + _SLACK or record.time > time.time() + _SLACK.total_seconds():
            raise UsageError(f"{file} has a run from the future. Check the clocks.")
        revision = record.heading.revision
        if untrusted or (branch is not None and revision.on_default_branch):
            revision = replace(revision, branch=branch or "", on_default_branch=False)
            record = replace(record, heading=replace(record.heading, revision=revision))
        yield _disarmed(record, file) if untrusted else record


def _records(file: Path, untrusted: bool, without_default_branch: bool) -> list[Record]:
    """A branch's history file began as a copy of the default branch's, whose runs are not its."""
    try:
        with file.open("rb") as opened:
            is_history = opened.read(len(_SQLITE)) == _SQLITE
        if not is_history:
            with gzip.open(file) as unpacked:
                content = unpacked.read(MAX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise UsageError(
            f"{file} is no record and no history, or is damaged. Copy it again."
        ) from None
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}. Check the path.") from None
    if not is_history:
        if len(content) > MAX_BYTES:
            raise UsageError(f"{file} unpacks to over {MAX_BYTES >> 20} MB, which no record does.")
        return decode(content, _File, file).runs
    if untrusted:
        raise UsageError(f"{file} is a database, and no untrusted one is opened. Give its records.")
    with store.reading(file) as history:
        records = (each for target in history.targets() for each in history.records(*target))
        return [
            r
            for r in records
            if not (without_default_branch and r.heading.revision.on_default_branch)
        ]


def _is_sound(record: Record) -> bool:
    row, details, size = record.row, record.details or Details([]), len(record.ids)
    numbers = {*row.failed_seconds}.union(
        details.causes, details.xfailed, details.importers, *details.lanes
    )
    return (
        size == len(set(record.ids)) == len(row.letters) == len(row.first_hardware)
        and bool(record.heading.sources)
        and set(row.letters) <= set(LETTERS.encode())
        and max(row.first_hardware, default=0) < len(row.hardware)
        and all(0 <= number < size for number in numbers)
        and all(0 <= each <= MAX_SECONDS for each in row.failed_seconds.values())
        and all(
            0 <= each <= MAX_SECONDS * 10**6 for lane in details.lanes for each in lane.values()
        )
    )


def _disarmed(record: Record, file: Path) -> Record:
    """Only which tests were flaky, under a variant of its own that no merge or plan consults."""
    flaky = [
        id for id, mark in zip(record.ids, record.row.letters, strict=True) if chr(mark) == FLAKY
    ]
    record = replace(record, details=None).among(flaky[:UNTRUSTED_TESTS])
    row = Row(record.row.letters, [""], bytes(len(record.ids)), record.row.failed_seconds)
    heading = replace(record.heading, devices=(), extent=Extent(partial=True))
    record = replace(record, variant=record.variant + UNTRUSTED, heading=heading, row=row)
    if len(msgspec.json.encode(record)) > UNTRUSTED_BYTES:
        raise UsageError(f"{file} has longer names than an untrusted record may.")
    return record
