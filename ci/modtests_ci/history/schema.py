"""The history's tables, and the steps by which a file of an earlier format gets them."""

import sqlite3
from collections.abc import Callable
from pathlib import Path

import msgspec

from modtests_ci.history import rows
from modtests_ci.records.formats import NewerFormat, pack

Step = str | Callable[[sqlite3.Connection], None]

_APPLICATION_ID = int.from_bytes(b"modt")


class _FirstRoster(msgspec.Struct):
    ids: list[str] = []
    seconds: list[float | None] = []


def _move_durations(database: sqlite3.Connection) -> None:
    """Format 1 had each test's average time in the roster. It becomes the newest run's time."""
    query = """SELECT rosters.rowid, tests, newest FROM rosters
        JOIN (SELECT backend, variant, max(id) AS newest FROM runs GROUP BY backend, variant)
        USING (backend, variant)"""
    for rowid, tests, newest in database.execute(query).fetchall():
        first = msgspec.json.decode(tests, type=_FirstRoster)
        lane = {at: round(each * 1e6) for at, each in enumerate(first.seconds) if each is not None}
        packed = pack(rows.Details([lane]))
        database.execute("INSERT INTO details VALUES (?, '', ?)", (newest, packed))
        roster = msgspec.json.encode(rows.Roster(first.ids, [newest] * len(first.ids)))
        database.execute("UPDATE rosters SET tests = ? WHERE rowid = ?", (roster, rowid))


_STEPS: dict[int, tuple[Step, ...]] = {
    1: (
        f"PRAGMA application_id = {_APPLICATION_ID}",
        """CREATE TABLE rosters (
            backend TEXT NOT NULL, variant TEXT NOT NULL,
            tests BLOB NOT NULL,  -- JSON
            PRIMARY KEY (backend, variant))""",
        """CREATE TABLE runs (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            backend TEXT NOT NULL, variant TEXT NOT NULL,
            day TEXT NOT NULL, on_trunk INTEGER NOT NULL,
            heading BLOB NOT NULL,  -- JSON
            results BLOB NOT NULL   -- MessagePack, in zlib
        )""",
    ),
    2: (
        "ALTER TABLE runs ADD COLUMN time REAL NOT NULL DEFAULT 0",
        "UPDATE runs SET time = id",  # In their order, and before all that have a real time.
        """CREATE TABLE details (
            run INTEGER PRIMARY KEY,
            extent TEXT NOT NULL,  -- JSON
            content BLOB NOT NULL  -- MessagePack, in zlib
        )""",
        _move_durations,
        """CREATE TABLE maps (
            id INTEGER PRIMARY KEY,
            backend TEXT NOT NULL, variant TEXT NOT NULL,
            day TEXT NOT NULL, format INTEGER NOT NULL,
            asked BLOB NOT NULL,  -- JSON
            rank INTEGER NOT NULL,
            content BLOB NOT NULL  -- MessagePack, in zlib
        )""",
        "CREATE TABLE fetched (flag INTEGER PRIMARY KEY)",  # The ids of GitHub's artifacts.
    ),
}
"""What each format adds to the one before. A new file takes every step, so that it cannot differ
from a migrated one. Never change the steps of a released format."""

FORMAT = max(_STEPS)
"""The history's own number. Plans, journals and summaries have theirs in `records.formats`."""


def format_of(database: sqlite3.Connection, path: Path) -> int:
    """0 for an empty database. Anything else that is no sound history raises."""
    (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise ValueError(verdict.splitlines()[-1])
    (application,) = database.execute("PRAGMA application_id").fetchone()
    if application != _APPLICATION_ID:
        # SQLite takes a file of one byte for an empty database.
        if database.execute("SELECT 1 FROM sqlite_master").fetchone() or path.stat().st_size == 1:
            raise ValueError("modtests did not write it")
        return 0
    (found,) = database.execute("PRAGMA user_version").fetchone()
    if found > FORMAT:
        raise NewerFormat(path, found, FORMAT)
    if found < 1:
        raise ValueError("it has no format number")
    return int(found)


def migrate(database: sqlite3.Connection, found: int) -> None:
    """Within the caller's transaction, so that a kill leaves the file in its old format, whole."""
    for number in range(found + 1, FORMAT + 1):
        for step in _STEPS[number]:
            if isinstance(step, str):
                database.execute(step)
            else:
                step(database)
        database.execute(f"PRAGMA user_version = {number}")
