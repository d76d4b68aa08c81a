import contextlib
import datetime
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from modtests_ci.history import durations, flaky_tests, schema, store
from modtests_ci.merge import merge

SAMPLES = Path(__file__).parents[1] / "formats/1"
DAY = datetime.date(2027, 1, 16)


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "history.db"
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript((SAMPLES / "history.sql").read_text(encoding="utf-8"))
    return path


def layout(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        entries = database.execute("SELECT sql FROM sqlite_master WHERE sql NOT NULL").fetchall()
        (number,) = database.execute("PRAGMA user_version").fetchone()
    return number, sorted(" ".join(sql.split()) for (sql,) in entries)


def answers(path):
    return durations(path, "cpu"), flaky_tests(path)


def test_reading_an_old_file_neither_alters_it_nor_needs_to_write(old, monkeypatch):
    stored = old.read_bytes()
    monkeypatch.setattr(store, "LOCK_SECONDS", 0)
    with contextlib.closing(sqlite3.connect(old, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")  # File modes do not bind root; this lock does.
        seconds, flaky = answers(old)
    assert (len(seconds), [test.recent for test in flaky]) == (8, ["kk"])
    assert old.read_bytes() == stored
    assert list(old.parent.iterdir()) == [old]


def test_a_migrated_file_answers_the_same_and_is_laid_out_as_a_new_one(old, tmp_path):
    before = answers(old)
    for path in (old, tmp_path / "new.db"):
        with store.writing(path):
            pass
    assert answers(old) == before
    assert layout(old) == layout(tmp_path / "new.db")
    assert layout(old)[0] == schema.FORMAT == 2


@pytest.mark.slow
def test_a_kill_during_the_migration_loses_nothing(old):
    before, stored = answers(old), old.read_bytes()
    # A step so large that SQLite has begun to overwrite the file when the process dies.
    script = (
        "import os, pathlib, sys; from modtests_ci.history import schema, store\n"
        "large = 'CREATE TABLE large AS SELECT randomblob(9000000)'\n"
        "schema._STEPS[2] += (large, lambda _: os._exit(9))\n"
        "with store.writing(pathlib.Path(sys.argv[1])): pass"
    )
    assert subprocess.run([sys.executable, "-c", script, old]).returncode == 9
    assert old.read_bytes() != stored
    assert answers(old) == before
    assert old.read_bytes() == stored
    merge([SAMPLES], history=old, commit="3333333", today=DAY)
    assert flaky_tests(old)[0].recent == "kkk"
