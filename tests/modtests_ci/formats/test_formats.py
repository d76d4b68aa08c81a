"""Files as format 1 wrote them. Never write them again: later releases must open these."""

import contextlib
import datetime
import sqlite3
from pathlib import Path

from modtests_ci.config import load_config
from modtests_ci.history import durations, flaky_tests
from modtests_ci.merge import merge
from modtests_ci.records.formats import decode
from modtests_ci.records.summary import Counts, Summary

SAMPLES = Path(__file__).with_name("1")
DAY = datetime.date(2027, 1, 16)
COUNTS = Counts(8, passed=2, failed=1, flaky=1, skipped=1, xfailed=1, quarantined=1, missing=1)


def test_plan_journal_and_configuration():
    summary = merge([SAMPLES], config=load_config(SAMPLES), today=DAY)
    assert summary.counts == COUNTS
    assert [error.message for error in summary.errors] == ["Coverage is below 80%."]
    assert summary.tests[2].explanation.cause == "order"


def test_summary():
    path = SAMPLES / "summary.json"
    summary = decode(path.read_bytes(), Summary, path)
    assert (summary.verdict, summary.counts) == ("failed", COUNTS)
    assert summary.tests[1].track_record.since == "1111111"


def test_junit():
    assert merge([SAMPLES / "junit.xml"]).counts == COUNTS


def test_history(tmp_path):
    path = tmp_path / "history.db"
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript((SAMPLES / "history.sql").read_text(encoding="utf-8"))
    assert durations(path, "cpu")["test_net.py::test_forward[Linear]"] == 0.625
    assert [(t.id, t.recent) for t in flaky_tests(path)] == [("test_net.py::test_order", "kk")]
    merge([SAMPLES], history=path, commit="3333333", today=DAY)
    assert flaky_tests(path)[0].recent == "kkk"
