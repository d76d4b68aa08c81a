"""The SQLite file: opening it safely, reading timelines, and recording a merge."""

import contextlib
import datetime
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from modtests_ci.errors import UsageError
from modtests_ci.history import rows, schema
from modtests_ci.history.rows import Heading, Roster, Row
from modtests_ci.history.run import Run, on_trunk
from modtests_ci.history.timeline import Timeline

KEPT_RUNS = 200
"""For each backend and variant: so many of the default branch, and as many others."""
KEPT_DAYS = 180
LOCK_SECONDS = 120

_OF_TARGET = "backend = ? AND variant = ?"


class History:
    """The file, within one transaction."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database

    def targets(self) -> list[tuple[str, str]]:
        """Each backend and variant."""
        return self.database.execute("SELECT backend, variant FROM rosters").fetchall()

    def roster(self, backend: str, variant: str) -> Roster:
        query = f"SELECT tests FROM rosters WHERE {_OF_TARGET}"
        found = self.database.execute(query, (backend, variant)).fetchone()
        roster = msgspec.json.decode(found[0], type=Roster) if found else Roster()
        if not len(roster.ids) == len(roster.seconds) == len(roster.last_run):
            raise ValueError("its list of tests is uneven")
        return roster

    def timeline(self, backend: str, variant: str, before: Run | None = None) -> Timeline:
        """With `before`, the runs that preceded it, whether or not it was recorded already."""
        runs = []
        for run_id, heading in self._headings(backend, variant).items():
            if before is not None and heading.same_run(before):
                break
            runs.append((heading, self._row(run_id)))
        return Timeline(self.roster(backend, variant).ids, runs)

    def record(self, run: Run, today: datetime.date) -> None:
        target = run.backend, run.variant
        headings = self._headings(*target)
        earlier = {run_id: each for run_id, each in headings.items() if each.same_run(run)}
        known = rows.joint_sources(*(heading.sources for heading in earlier.values()))
        sources = rows.joint_sources(known, run.sources)
        if sources == known:
            return
        run_id = self._next_id()
        roster, numbers = rows.enrol(
            self.roster(*target), run, run_id, min(headings, default=run_id)
        )
        row = rows.pack(run, numbers, len(roster.ids))
        for earlier_id in reversed(earlier):
            row = rows.overlay(self._row(earlier_id), row)
            self.database.execute("DELETE FROM runs WHERE id = ?", (earlier_id,))
        heading = Heading(run.revision, run.torch, sources)
        self.database.execute(
            "INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?)",
            (
                min(earlier, default=run_id),  # A re-run job of an old commit stays in its place.
                *target,
                today.isoformat(),
                on_trunk(run.revision),
                msgspec.json.encode(heading),
                zlib.compress(msgspec.msgpack.encode(row), 1),
            ),
        )
        self.database.execute(
            "REPLACE INTO rosters VALUES (?, ?, ?)", (*target, msgspec.json.encode(roster))
        )
        self._prune(today)

    def _prune(self, today: datetime.date) -> None:
        self.database.execute(
            """DELETE FROM runs WHERE day < ? OR id IN (
                SELECT id FROM (
                    SELECT id, row_number() OVER (
                        PARTITION BY backend, variant, on_trunk ORDER BY id DESC) AS age
                    FROM runs)
                WHERE age > ?)""",
            ((today - datetime.timedelta(days=KEPT_DAYS)).isoformat(), KEPT_RUNS),
        )
        self.database.execute(
            """DELETE FROM rosters
            WHERE (backend, variant) NOT IN (SELECT backend, variant FROM runs)"""
        )

    def _next_id(self) -> int:
        (last,) = self.database.execute("SELECT max(seq) FROM sqlite_sequence").fetchone()
        return int(last or 0) + 1

    def _headings(self, backend: str, variant: str) -> dict[int, Heading]:
        query = f"SELECT id, heading FROM runs WHERE {_OF_TARGET} ORDER BY id"
        found = self.database.execute(query, (backend, variant))
        return {run_id: msgspec.json.decode(heading, type=Heading) for run_id, heading in found}

    def _row(self, run_id: int) -> Row:
        query = "SELECT results FROM runs WHERE id = ?"
        (packed,) = self.database.execute(query, (run_id,)).fetchone()
        return msgspec.msgpack.decode(zlib.decompress(packed), type=Row)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[History]:
    """An absent file reads as empty, and is not created. One of an earlier format is migrated in
    memory, and stays as it is. Raises `UsageError`, naming the file."""
    with _named_failures(path), _connect("file::memory:") as copy:
        found = 0
        if path.exists():
            # Not read-only: SQLite must be free to roll back what a killed merge left half done.
            with _connect(f"{path.absolute().as_uri()}?mode=rw") as database:
                database.execute("BEGIN")
                found = schema.format_of(database, path)
                if found == schema.FORMAT:
                    yield History(database)
                    return
                if found:
                    database.backup(copy)
        schema.migrate(copy, found)
        yield History(copy)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[History]:
    """One transaction, the migration included. Raises `UsageError`, with the file as it was."""
    with _named_failures(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with _connect(path.absolute().as_uri()) as database:
            database.execute("BEGIN IMMEDIATE")
            schema.migrate(database, schema.format_of(database, path))
            yield History(database)
            database.execute("COMMIT")


def record(path: Path, runs: Sequence[Run], today: datetime.date) -> None:
    with writing(path) as history:
        for run in runs:
            history.record(run, today)


def _connect(uri: str) -> contextlib.closing[sqlite3.Connection]:
    database = sqlite3.connect(uri, uri=True, timeout=LOCK_SECONDS, isolation_level=None)
    return contextlib.closing(database)


@contextlib.contextmanager
def _named_failures(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        raise UsageError(
            f"Cannot use the history file {path}: {error}. Name another with --history."
        ) from None
    except (sqlite3.DatabaseError, zlib.error, msgspec.DecodeError, ValueError) as error:
        raise UsageError(
            f"The history file {path} is damaged ({error}), and was left untouched. "
            "Restore it, or delete it to start afresh."
        ) from None
