"""What every summary says of its run against the default branch's history."""

import contextlib
import io
import itertools
import json
import sqlite3
from pathlib import Path

import pytest
from click.testing import CliRunner
from rich.console import Console

from modtests.cli.flaky import flaky
from modtests_ci.history import durations, flaky_tests
from modtests_ci.merge import merge
from modtests_ci.records.changes import KINDS
from modtests_ci.records.plan import Revision, Selection
from modtests_ci.report import print_summary, write_reports
from modtests_ci.report.digest import digest_of
from tests.modtests_ci.merge.helpers import attempt, case, main, make_plan, write_junit, write_run

BRANCH = Revision("pr", branch="feature")
NARROW = {"filters": ("-k t",)}


@pytest.fixture
def history(tmp_path):
    return tmp_path / "history.db"


@pytest.fixture
def run(tmp_path, history):
    numbers = itertools.count()

    def merged(results, revision, torch="2.13", only_shard=None, **fields):
        results = results if isinstance(results, dict) else {"t": results}
        revision = main(revision) if isinstance(revision, str) else revision
        plan = make_plan({"cpu-1": list(results)}, revision=revision, **fields)
        out = write_run(tmp_path / str(next(numbers)), plan, results, torch=torch)
        return merge([out], history=history, only_shard=only_shard)

    return merged


def changed(summary):
    (changes,) = summary.changes
    lists = {kind: [each.id for each in getattr(changes, kind)] for kind in (*KINDS, "missing")}
    return {kind: ids for kind, ids in lists.items() if ids}


def printed(summary):
    console = Console(file=io.StringIO(), width=200)
    print_summary(summary, None, console)
    return console.file.getvalue()


def passing(*tests):
    return dict.fromkeys(tests, "p")


def taking(seconds):
    return [attempt("p", seconds=seconds)]


def test_59_tests_becoming_39_and_passes_becoming_skips_are_said_in_every_output(run, tmp_path):
    tests = [f"a.py::t{n}" for n in range(59)]
    assert run(passing(*tests), "c1").changes == ()
    summary = run(passing(*tests[:39]) | {tests[0]: "s"}, BRANCH)
    assert (summary.verdict, changed(summary)) == (
        "passed",
        {"newly_skipped": tests[:1], "gone": tests[39:]},
    )
    line = "Against the default branch (commit c1): 20 gone, 1 newly skipped."
    lines = printed(summary).splitlines()
    assert lines[1] == lines[-1] == line
    write_reports(summary, tmp_path / "out")
    for name in ("summary.md", "report.html"):
        text = (tmp_path / "out" / name).read_text(encoding="utf-8")
        assert all(words in text for words in ("20 gone", "1 newly skipped", "a.py::t58"))
    (stored,) = json.loads((tmp_path / "out/summary.json").read_bytes())["changes"]
    assert [each["id"] for each in stored["gone"]] == tests[39:]


def test_an_accepted_failure_is_not_called_skipped(run):
    run({"t": "F", "u": "p"}, "c1")
    accepted = run({"t": "x", "u": "p"}, BRANCH)
    assert changed(accepted) == {"newly_skipped": ["t"]}
    assert ": 1 newly xfailed." in printed(accepted)
    assert ": 2 newly skipped or xfailed." in printed(run({"t": "x", "u": "s"}, BRANCH))


def test_a_change_of_the_default_branch_is_said_once_and_that_of_a_branch_each_time(run):
    run(passing("t", "u"), "c1")
    assert [changed(run(passing("t"), BRANCH)) for _ in "ab"] == [{"gone": ["u"]}] * 2
    assert changed(run(passing("t"), "c2")) == {"gone": ["u"]}
    assert "(commit c2): no change in 1 test." in printed(run(passing("t"), "c3"))


@pytest.mark.parametrize(
    "part", [NARROW, {"only_shard": "cpu-1"}, {"selection": Selection(("--lf",))}]
)
def test_a_part_calls_nothing_gone_and_leaves_the_rest_of_the_default_branch_standing(run, part):
    run({"t": "p", "u": "p", "v": "x"}, "c1")
    for number in range(8):
        assert changed(run("F", f"d{number}", **part)) == ({} if number else {"broken": ["t"]})
    summary = run({"t": "p", "v": "p", "w": "p"}, BRANCH)
    assert changed(summary) == {"fixed": ["t", "v"], "gone": ["u"], "added": ["w"]}


def test_runs_that_are_always_filtered_are_compared_though_a_wider_one_came_between(run):
    run(passing("t", "t2", "t3"), "c1", **NARROW)
    run(passing("t", "t2", "nightly"), "c2")
    assert changed(run(passing("t"), BRANCH, **NARROW)) == {"gone": ["t2"]}


def test_a_missing_result_is_not_fixed_and_the_one_before_it_stands(run):
    run({"t": "F", "u": "p"}, "c1")
    lost = run({"t": "", "u": "p"}, "c2")
    assert changed(lost) == {"missing": ["t"]}
    assert "\nMissing\n" in printed(lost) and "What changed" not in printed(lost)
    assert changed(run(passing("t", "u"), "c3")) == {"fixed": ["t"]}


def test_other_suites_in_one_history_are_kept_apart(run, history, tmp_path):
    run("p", "c1")
    assert run(passing("cell"), "c1", selection=Selection(builtin=True)).changes == ()
    junit = write_junit(tmp_path / "r.xml", case("a"), case("b"))
    assert merge([junit], history=history, revision=main("c1")).changes == ()
    assert changed(run("p", "c2")) == {}
    junit = write_junit(tmp_path / "r.xml", case("a"))
    assert changed(merge([junit], history=history, revision=BRANCH)) == {"gone": ["s::c::b"]}
    lost = merge([junit, tmp_path / "absent.xml"], history=history, revision=BRANCH)
    assert changed(lost) == {"missing": ["s::c::b"]}
    assert "s::c::b on cpu: passed, and now missing" in printed(lost)


def test_a_history_of_format_1_is_compared_with(run, history):
    sample = Path(__file__).parents[1] / "formats/1/history.sql"
    with contextlib.closing(sqlite3.connect(history)) as database:
        database.executescript(sample.read_text(encoding="utf-8"))
    forward, grad = (f"test_net.py::test_{name}[Linear]" for name in ("forward", "grad"))
    assert run(passing("another suite"), BRANCH).changes == ()
    summary = run({forward: "F", grad: "F"}, BRANCH)
    assert changed(summary)["broken"] == [forward]
    assert "test_net.py::test_order" in changed(summary)["gone"]
    assert summary.tests[1].track_record.status == "already-failing"


@pytest.mark.parametrize(
    ("test", "option"),
    [
        ("a.py::test_layers[Linear-compile-cpu-float32-train]", "slow"),
        ("modtests/suites/test_pad.py::test_circular[cpu]", "builtin"),
    ],
)
def test_what_format_1_ran_under_an_option_is_not_gone_without_it(run, history, test, option):
    selection = Selection(**{option: True})
    run({"t": "p", "deleted": "Fp", test: "Fp"}, "c1", selection=selection)
    with contextlib.closing(sqlite3.connect(history)) as database, database:
        as_migrated = "CAST(json_remove(CAST(heading AS TEXT), '$.extent') AS BLOB)"
        database.execute(f"UPDATE runs SET heading = {as_migrated}")
    assert changed(run("p", BRANCH, selection=selection)) == {"gone": ["deleted", test]}
    assert changed(run("p", "c2")) == {"gone": ["deleted"]}
    assert [each.id for each in flaky_tests(history) if not each.gone] == [test]


def test_a_torch_upgrade_on_the_same_commit_is_not_your_change(run):
    run("p", "c1", torch="2.12")
    assert digest_of(run("F", BRANCH)).novelty == (
        "Unknown: the failure is new, but torch also went from 2.12 to 2.13."
    )
    summary = run("F", "c1")
    assert digest_of(summary).novelty == (
        "Unlikely: the failure is new on the same code, since torch went from 2.12 to 2.13."
    )
    assert "(commit c1, torch 2.12): 1 broken" in printed(summary)
    assert digest_of(run("F", "c2")).failures[0].history == (
        "already failing on the default branch since c1, when torch went from 2.12 to 2.13"
    )


def test_an_upgrade_is_seen_on_a_branch_and_excuses_no_later_change(run):
    run(passing("t", "u"), BRANCH, torch="2.12")
    assert digest_of(run({"t": "F", "u": "p"}, BRANCH)).novelty.startswith("Unlikely")
    run(passing("t", "u"), "c1", torch="2.12"), run(passing("t", "u"), "c1")
    assert digest_of(run({"t": "p", "u": "F"}, "c2")).novelty == "Likely: the failure is new."


def test_another_error_is_not_already_failing(run):
    run([attempt("F", "ValueError: 3 is too big")], "c1")
    same = run([attempt("F", "ValueError: 40 is too big")], BRANCH)
    assert (same.tests[0].track_record.status, changed(same)) == ("already-failing", {})
    other = run([attempt("F", "KeyError: weight")], BRANCH)
    assert (other.tests[0].track_record.status, changed(other)) == ("new", {"changed_cause": ["t"]})
    digest = digest_of(other)
    assert digest.novelty.startswith("Likely")
    assert digest.failures[0].history == (
        "new; on the default branch it fails with ValueError: N is too big"
    )


def test_a_failure_has_its_range_of_commits(run):
    run("p", "c1"), run("p", "c2"), run("s", "c3")
    assert digest_of(run("F", BRANCH)).failures[0].history == "new"
    assert digest_of(run("F", "c4")).failures[0].history == "new; it broke in c2..c4"
    summary = run("F", "c5")
    record = summary.tests[0].track_record
    assert (record.last_good, record.since) == ("c2", "c4")
    assert "already failing on the default branch since c4; it broke in c2..c4" in printed(summary)


def test_a_test_that_grew_is_reported_unless_it_has_been_as_slow_of_late(run):
    run({"grew": taking(0.05), "erratic": taking(1.0)}, "c1")
    run({"grew": taking(0.05), "erratic": taking(0.05)}, "c2")
    summary = run({"grew": taking(1.2), "erratic": taking(1.2)}, BRANCH)
    assert changed(summary) == {"slower": ["grew"]}
    assert "grew on cpu: 0.05 s, and now 1.20 s" in printed(summary)


def test_time_is_totalled_by_backend_and_file(tmp_path):
    plan = make_plan({"cpu-1": ["a.py::t", "b.py::t", "b.py::u"], "sim-1": ["a.py::s"]})
    results = {"b.py::t": [attempt("F", seconds=60), attempt("p", seconds=30)]}
    summary = merge([write_run(tmp_path, plan, results)])
    spent = [(each.backend, each.file, each.tests, each.seconds) for each in summary.time_by_file]
    assert spent == [("cpu", "b.py", 2, 91), ("cpu", "a.py", 1, 1), ("sim", "a.py", 1, 1)]
    assert "cpu: 1 min 32 s in 3 tests, with 1 min 31 s in b.py and 1.0 s in" in printed(summary)


def test_many_short_runs_cost_no_other_test_its_duration(run, history):
    run({"t": "p", "long": taking(50)}, "c1")
    for number in range(8):
        run("p", f"d{number}", **NARROW), run({"t": "F", "long": ""}, f"e{number}")
    assert durations(history, "cpu") == {"t": 1, "long": 50}


def test_a_deleted_or_renamed_test_leaves_the_flaky_list(run, history):
    def listed(*options):
        return CliRunner().invoke(flaky, ["--history", history, *options]).stdout

    def ids():
        return [row["id"] for row in json.loads(listed("--json"))]

    run({"t": "p", "old": "Fp"}, "c1")
    run("p", "c2", **NARROW), run({"t": "p", "old": ""}, "c3"), run("p", BRANCH)
    assert ids() == ["old"]
    run(passing("t", "renamed"), main("c3", changes="edited"))
    assert ids() == []
    assert "Left out: 1 deleted or renamed test." in listed()
    run(passing("t", "old"), "c4")
    assert ids() == ["old"]
