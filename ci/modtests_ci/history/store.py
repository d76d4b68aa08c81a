"""The SQLite file: opening it safely, reading timelines, and recording a merge."""

import contextlib
import datetime
import functools
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import msgspec

from modtests_ci.errors import UsageError
from modtests_ci.history import rows, schema
from modtests_ci.history.record import Record, join, joint_sources
from modtests_ci.history.rows import Details, Heading, Roster, Row
from modtests_ci.history.run import UNTRUSTED, Run, on_trunk
from modtests_ci.history.timeline import Timeline
from modtests_ci.records.formats import pack, unpack

KEPT_RUNS = 200
"""For each backend and variant: so many of the default branch, and as many others."""
DETAILED_RUNS = 6
"""Among those, so many of each extent keep their times and errors."""
KEPT_DAYS = 180
LOCK_SECONDS = 120

OF_TARGET = "backend = ? AND variant = ?"
_IN_ORDER = "ORDER BY time, heading"
_NEWEST_FIRST = "ORDER BY time DESC, heading DESC"


class History:
    """The file, within one transaction."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database

    def targets(self) -> list[tuple[str, str]]:
        """Each backend and variant."""
        return self.database.execute("SELECT backend, variant FROM rosters").fetchall()

    def roster(self, backend: str, variant: str) -> Roster:
        query = f"SELECT tests FROM rosters WHERE {OF_TARGET}"
        found = self.database.execute(query, (backend, variant)).fetchone()
        roster = msgspec.json.decode(found[0], type=Roster) if found else Roster()
        if len(roster.ids) != len(roster.last_run):
            raise ValueError("its list of tests is uneven")
        return roster

    def headings(self, backend: str, variant: str, before: Run | None = None) -> dict[int, Heading]:
        """By id, oldest first. With `before`, those that preceded it, be it recorded or not."""
        query = f"SELECT id, heading FROM runs WHERE {OF_TARGET} {_IN_ORDER}"
        headings, own = {}, Heading(before.revision, "", {**before.sources}) if before else None
        for run_id, packed in self.database.execute(query, (backend, variant)).fetchall():
            heading = msgspec.json.decode(packed, type=Heading)
            if own and heading.same_run(own):
                break
            headings[run_id] = heading
        return headings

    def row(self, run_id: int) -> Row:
        query = "SELECT results FROM runs WHERE id = ?"
        return unpack(self.database.execute(query, (run_id,)).fetchone()[0], Row)

    def details(self, run_id: int) -> Details | None:
        query = "SELECT content FROM details WHERE run = ?"
        found = self.database.execute(query, (run_id,)).fetchone()
        return unpack(found[0], Details) if found else None

    def timeline(self, backend: str, variant: str, before: Run | None = None) -> Timeline:
        headings = self.headings(backend, variant, before)
        runs = [(heading, self.row(run_id)) for run_id, heading in headings.items()]
        return Timeline(self.roster(backend, variant).ids, runs)

    def records(self, backend: str, variant: str) -> Iterator[Record]:
        ids = self.roster(backend, variant).ids
        for run_id, heading in self.headings(backend, variant).items():
            yield self._record(run_id, heading, ids)

    def append(self, record: Record) -> Record:
        """Adds a run that is being merged, as the newest whatever the clocks say."""
        headings = self.headings(record.backend, record.variant).values()
        known = joint_sources(*(each.sources for each in headings if each.same_run(record.heading)))
        query = f"SELECT max(time) FROM runs WHERE {OF_TARGET}"
        (newest,) = self.database.execute(query, (record.backend, record.variant)).fetchone()
        record = msgspec.structs.replace(record, time=max(record.time, (newest or 0) + 0.001))
        if joint_sources(known, record.heading.sources) != known:
            self.absorb(record)
        return record

    def absorb(self, record: Record) -> bool:
        """Adds it at its own place in time. False if that is a run which was there already."""
        target = record.backend, record.variant
        headings = self.headings(*target)
        earlier = [run_id for run_id, each in headings.items() if each.same_run(record.heading)]
        if any(self._holds(run_id, headings[run_id], record) for run_id in earlier):
            return False
        roster = self.roster(*target)
        others = [self._record(run_id, headings[run_id], roster.ids) for run_id in earlier]
        record = functools.reduce(join, others, record)
        for earlier_id in earlier:
            self.database.execute("DELETE FROM runs WHERE id = ?", (earlier_id,))
        run_id = self.database.execute(
            "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, '', ?)",
            (
                *target,
                record.day.isoformat(),
                on_trunk(record.heading.revision),
                msgspec.json.encode(record.heading),
                record.time,
            ),
        ).lastrowid
        assert run_id is not None
        roster, numbers = rows.enrol(roster, record.ids, run_id, min(headings, default=run_id))
        record = record.renumbered(numbers, roster.ids)
        self.database.execute(
            "UPDATE runs SET results = ? WHERE id = ?", (pack(record.row), run_id)
        )
        if record.details:
            extent = msgspec.json.encode(record.heading.extent).decode()
            self.database.execute(
                "INSERT INTO details VALUES (?, ?, ?)",
                (run_id, extent, pack(record.details)),
            )
        self.database.execute(
            "REPLACE INTO rosters VALUES (?, ?, ?)", (*target, msgspec.json.encode(roster))
        )
        return not earlier

    def prune(self, today: datetime.date) -> None:
        self.database.execute(
            f"""DELETE FROM runs WHERE day < ? OR id IN (
                SELECT id FROM (
                    SELECT id, row_number() OVER (
                        PARTITION BY backend, variant, on_trunk {_NEWEST_FIRST}) AS age
                    FROM runs)
                WHERE age > ?)""",
            (first_kept_day(today), KEPT_RUNS),
        )
        # An untrusted record may invent backends, so all of those share one allowance.
        self.database.execute(
            f"""DELETE FROM runs WHERE id IN (
                SELECT id FROM runs WHERE variant LIKE ?
                {_NEWEST_FIRST}, backend, variant LIMIT -1 OFFSET ?)""",
            (f"%{UNTRUSTED}", KEPT_RUNS),
        )
        self.database.execute(
            f"""DELETE FROM details WHERE run NOT IN (
                SELECT id FROM (
                    SELECT id, row_number() OVER (
                        PARTITION BY backend, variant, on_trunk, extent {_NEWEST_FIRST}) AS age
                    FROM runs JOIN details ON run = id)
                WHERE age <= ?)""",
            (DETAILED_RUNS,),
        )
        self.database.execute(
            """DELETE FROM rosters
            WHERE (backend, variant) NOT IN (SELECT backend, variant FROM runs)"""
        )

    def _holds(self, run_id: int, heading: Heading, record: Record) -> bool:
        """Whether joining the record to that run would change nothing."""
        query = "SELECT time <= ? AND day >= ? FROM runs WHERE id = ?"
        when = record.time, record.day.isoformat()
        (spans_it,) = self.database.execute(query, (*when, run_id)).fetchone()
        has_all = joint_sources(heading.sources, record.heading.sources) == heading.sources
        return spans_it and has_all and heading.rank >= record.heading.rank

    def _record(self, run_id: int, heading: Heading, ids: list[str]) -> Record:
        query = "SELECT backend, variant, time, day FROM runs WHERE id = ?"
        backend, variant, time, day = self.database.execute(query, (run_id,)).fetchone()
        when = time, datetime.date.fromisoformat(day)
        stored = self.row(run_id), self.details(run_id)
        return Record(backend, variant, *when, heading, ids, *stored).trimmed()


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


def first_kept_day(today: datetime.date) -> str:
    return (today - datetime.timedelta(days=KEPT_DAYS)).isoformat()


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
    except (sqlite3.DatabaseError, msgspec.DecodeError, ValueError, IndexError) as error:
        raise UsageError(
            f"The history file {path} is damaged ({error}), and was left untouched. "
            "Restore it, or delete it to start afresh."
        ) from None
