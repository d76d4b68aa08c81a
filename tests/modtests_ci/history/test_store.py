import contextlib
import datetime
import re
import sqlite3
import subprocess
import sys

import pytest

from modtests_ci.errors import UsageError
from modtests_ci.history import durations, flaky_tests, store
from modtests_ci.merge import merge
from modtests_ci.records.plan import Revision
from tests.modtests_ci.merge.helpers import case, main, make_plan, notes, write_junit, write_run

FLAKY = case("t", "<flakyFailure/>")


@pytest.fixture
def history(tmp_path):
    return tmp_path / "a ?#% é/history.db"


@pytest.fixture
def report(tmp_path):
    return write_junit(tmp_path / "report.xml", FLAKY)


def execute(path, statement):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        return database.execute(statement).fetchall()


def test_reading_an_absent_file_creates_nothing(history):
    assert (durations(history, "cpu"), flaky_tests(history)) == ({}, [])
    assert not history.parent.exists()


def test_merging_the_same_results_again_changes_nothing(tmp_path, history, report):
    plan = make_plan({"cpu-1": ["a"], "cpu-2": ["b"]}, revision=main("c1"))
    out = write_run(tmp_path / "out", plan, {"a": "Fp", "b": "F"})
    other = write_junit(tmp_path / "other.xml", case("u"))
    merge([report], history=history, commit="c0")
    for paths, part in (([out], out / "shards/cpu-1"), ([report, other], report)):
        first = merge(paths, history=history, commit="c1")
        stored = history.read_bytes()
        assert merge(paths, history=history, commit="c1") == first
        merge([part], history=history, commit="c1")
        assert history.read_bytes() == stored


def test_concurrent_merges_lose_nothing(history, report):
    script = (
        "import pathlib, sys; from modtests_ci.merge import merge\n"
        "report, history, name = sys.argv[1:]\n"
        "print(flush=True); input()\n"
        "for n in range(10):\n"
        "    merge([report], history=pathlib.Path(history), commit=f'{name}{n}')"
    )
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        commands = ([sys.executable, "-c", script, report, history, name] for name in "abcd")
        merges = [stack.enter_context(subprocess.Popen(each, **pipes)) for each in commands]
        for process in merges:
            process.stdout.readline()
        for process in merges:
            process.stdin.write(b"\n")
            process.stdin.flush()
    assert [process.returncode for process in merges] == [0] * 4
    assert flaky_tests(history)[0].runs == 40


def test_a_kill_in_mid_write_loses_nothing(tmp_path, history, report):
    merge([report], history=history, commit="c1")
    size = history.stat().st_size
    # So many tests that SQLite has begun to overwrite the file when the process dies.
    large = write_junit(tmp_path / "large.xml", FLAKY, *(case(f"{n:0900}") for n in range(5000)))
    script = (
        "import os, pathlib, sys; from modtests_ci.merge import merge\n"
        "from modtests_ci.history.store import History\n"
        "History.prune = lambda *_: os._exit(9)\n"
        "merge([sys.argv[1]], history=pathlib.Path(sys.argv[2]), commit='c2')"
    )
    assert subprocess.run([sys.executable, "-c", script, large, history]).returncode == 9
    assert history.stat().st_size > size
    assert list(durations(history, "cpu")) == ["s::c::t"]
    merge([report], history=history, commit="c3")
    assert flaky_tests(history)[0].recent == "kk"


def another_programs(path):
    path.unlink()
    execute(path, "CREATE TABLE runs (theirs)")


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (lambda path: path.write_text("not a database, but some notes"), "is damaged"),
        (lambda path: path.write_text("x"), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:6000]), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-4096] + b"\xff" * 4096), "is damaged"),
        (lambda path: execute(path, "UPDATE runs SET results = x'00'"), "is damaged"),
        (lambda path: execute(path, "UPDATE rosters SET tests = '{}'"), "is damaged"),
        (another_programs, "modtests did not write it"),
        (lambda path: execute(path, "PRAGMA user_version = 3"), "has format 3, .* up to format 2"),
    ],
)
def test_a_damaged_file_is_named_and_left_and_the_run_goes_on(history, report, harm, words):
    merge([report], history=history, commit="c1")
    harm(history)
    damaged = history.read_bytes()
    summary = merge([report], history=history, commit="c2")
    assert (summary.verdict, summary.counts.flaky) == ("passed", 1)
    assert str(history) in notes(summary) and re.search(words, notes(summary))
    with pytest.raises(UsageError, match=words):
        flaky_tests(history)
    assert history.read_bytes() == damaged


def test_a_place_that_cannot_be_written_is_named(tmp_path, report):
    for history in (tmp_path, report / "history.db"):
        summary = merge([report], history=history)
        assert summary.verdict == "passed"
        assert f"Cannot use the history file {history}" in notes(summary)


def test_a_file_that_takes_no_write_is_still_consulted(history, report, monkeypatch):
    merge([report], history=history, commit="c1")
    monkeypatch.setattr(store, "LOCK_SECONDS", 0)
    with contextlib.closing(sqlite3.connect(history, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        summary = merge([report], history=history, commit="c2")
    assert summary.tests[0].track_record.status == "known-flaky"
    assert "This run was not recorded" in notes(summary)


def test_other_branches_never_crowd_out_the_default_one(history, report, monkeypatch):
    monkeypatch.setattr(store, "KEPT_RUNS", 3)
    for revision in (*map(main, "abcde"), *map(Revision, "vwxyz")):
        merge([report], history=history, revision=revision)
    query = "SELECT json_extract(CAST(heading AS TEXT), '$.revision.commit') FROM runs ORDER BY id"
    assert "".join(commit for (commit,) in execute(history, query)) == "cdexyz"


def test_runs_and_variants_expire(history, report):
    day = datetime.date(2027, 1, 1)
    merge([report], history=history, variant="old", today=day)
    day += datetime.timedelta(days=store.KEPT_DAYS)
    merge([report], history=history, commit="c1", today=day)
    assert durations(history, "cpu", "old")
    merge([report], history=history, commit="c2", today=day + datetime.timedelta(days=1))
    assert not durations(history, "cpu", "old")


def test_renamed_tests_do_not_pile_up_or_inherit_a_past(tmp_path, history, monkeypatch):
    monkeypatch.setattr(store, "KEPT_RUNS", 2)
    for number in range(12):
        renamed = case(f"name{number}", "<flakyFailure/>", time=str(number))
        merge(
            [write_junit(tmp_path / "r.xml", FLAKY, renamed)], history=history, commit=str(number)
        )
    known = durations(history, "cpu")
    with store.reading(history) as opened:
        assert (len(known), len(opened.roster("cpu", "").ids)) == (3, 4)
    assert known["s::c::name11"] == 11
    strips = {test.id: test.recent for test in flaky_tests(history)}
    assert strips == {"s::c::t": "kk", "s::c::name10": "k-", "s::c::name11": "-k"}
