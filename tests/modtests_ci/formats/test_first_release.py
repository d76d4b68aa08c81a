"""A run of two shards and a history of two runs, as version 0.1.0 wrote them."""

import contextlib
import datetime
import shutil
import sqlite3
from pathlib import Path

import pytest

from modtests_ci.comparison.pairing import compare_targets
from modtests_ci.config import load_config
from modtests_ci.history import flaky_tests
from modtests_ci.merge import merge
from modtests_ci.merge.saved import read_saved
from modtests_ci.records.changes import KINDS
from modtests_ci.records.summary import Counts
from modtests_ci.report import REPORT_FILES, write_reports
from modtests_ci.rerun.recorded import load_records

RUN = Path(__file__).with_name("run-0.1.0")
DAY = datetime.date(2027, 1, 16)
COUNTS = Counts(29, passed=16, failed=9, flaky=1, skipped=1, xfailed=1, quarantined=1)


@pytest.fixture
def released(project):
    shutil.copytree(RUN, project.path / "test-results")
    return project


def test_a_merge_gives_what_the_release_gave(tmp_path):
    config, target = load_config(RUN), ("cpu", "")
    then, now = read_saved(RUN, config)[0], merge([RUN], config=config, today=DAY)
    assert (now.verdict, now.counts, now.errors) == ("failed", COUNTS, ())
    assert {t.id: t.outcome for t in now.tests} == {t.id: t.outcome for t in then.tests}
    changes = compare_targets(then, now, (target, target), {})
    assert (changes.compared, [kind for kind in KINDS if getattr(changes, kind)]) == (29, [])
    write_reports(now, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {*REPORT_FILES}


def test_its_history_knows_the_run_again(tmp_path):
    path = tmp_path / "history.db"
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript((RUN / "history.sql").read_text(encoding="utf-8"))
    summary = merge([RUN], config=load_config(RUN), history=path, today=DAY)
    [crash] = (test for test in summary.tests if test.id.endswith("test_crash"))
    assert crash.track_record.status == "already-failing"
    assert [(t.id, t.recent) for t in flaky_tests(path)] == [("tests/test_a.py::test_flaky", "kk")]


def test_a_rerun_finds_every_test():
    shards = load_records(RUN, None, pytest.fail)
    assert len({test for shard in shards for order in shard.orders() for test in order}) == 29


def test_a_baseline_says_that_it_needs_a_new_run(released):
    output = released.modtests("baseline", exit=1)
    assert "8 failures from a JUnit file or an earlier modtests" in output
    assert "1 failure without an exception to know it by" in output


def test_a_failed_cell_gets_a_script(released):
    released.write(
        "tests/test_m.py",
        """
        import modtests, torch
        class Bad(torch.nn.Module):
            def forward(self, x): return x @ torch.ones(4, 4)
        test_layers = modtests.suite(modtests.Case(Bad, inputs=[(2, 4)], only=["forward"]))
        """,
    )
    assert "x @ torch.ones(4, 4)" in released.modtests("repro", "Bad-forward-cpu-float64-train")
