"""What a green leaves out, from the journals to the terminal, Markdown and JSON."""

import io
import json

import pytest
from rich.console import Console

from modtests_ci.merge import merge
from modtests_ci.records.finding import Finding, raised_from
from modtests_ci.report import print_summary, write_reports
from tests.modtests_ci.merge.helpers import attempt, make_plan, write_run, write_shard
from tests.modtests_ci.report.helpers import green_with_omissions


def terminal(summary):
    console = Console(file=io.StringIO(), width=100)
    print_summary(summary, None, console)
    return console.file.getvalue()


@pytest.mark.parametrize(
    "words",
    [
        "1 advisory in 2 cells",
        "2 cells of Net: It writes into its input.",
        "Work on a copy.",
        "CUDA not available",
        "its output is an integer",
        "a rounding step has no gradient",
        "covers only what these select",
        "left out of this run",
    ],
)
def test_each_output_says_it(tmp_path, words):
    summary = green_with_omissions(tmp_path / "run")
    write_reports(summary, tmp_path)
    assert summary.verdict == "passed"
    assert words in terminal(summary)
    assert words in (tmp_path / "summary.md").read_text().replace("\\", "")
    assert words in (tmp_path / "report.html").read_text()


def test_the_json_has_each_as_a_list_like_groups(tmp_path):
    write_reports(green_with_omissions(tmp_path / "run"), tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_bytes())
    found = {
        field: [(group["cause"], len(group["tests"])) for group in summary[field]]
        for field in ("advisories", "skips", "unchecked", "excused")
    }
    assert found == {
        "advisories": [("It writes into its input.", 2)],
        "skips": [("CUDA not available", 3), ("no reason given", 1)],
        "unchecked": [("its output is an integer", 1)],
        "excused": [("a rounding step has no gradient", 1)],
    }
    assert (summary["filters"], summary["untested_backends"]) == (["-k net"], ["cuda"])


def test_the_limits_follow_the_verdict_at_the_end_of_a_log(tmp_path):
    verdict, filters, backends = terminal(green_with_omissions(tmp_path)).splitlines()[-3:]
    assert verdict.startswith("PASSED") and filters.endswith("-k net") and "cuda" in backends


def test_a_backend_that_another_plan_ran_is_not_left_out(tmp_path):
    for backend, other in (("cpu", "sim"), ("sim", "cpu")):
        write_run(tmp_path / backend, make_plan({f"{backend}-1": "a"}, untested_backends=(other,)))
    assert merge([tmp_path]).untested_backends == ()


@pytest.mark.parametrize(("count", "causes"), [(2, ["needs 0", "needs 1"]), (30, ["needs N"])])
def test_only_many_reasons_lose_their_numbers(tmp_path, count, causes):
    results = {f"t{n}": [attempt("s", f"needs {n}")] for n in range(count)}
    summary = merge([write_run(tmp_path, make_plan({"cpu-1": results}), results)])
    assert [group.cause for group in summary.skips] == causes


def test_a_lost_shard_is_named_at_once_and_its_cells_are_not_said_to_fail(tmp_path):
    axes = {f"{m}-{n}": {"module": m, "check": "forward"} for m in "AB" for n in range(4)}
    plan = make_plan({"cpu-1": list(axes)[::2], "cpu-2": list(axes)[1::2]}, axes)
    write_shard(tmp_path, plan, "cpu-1", {"A-0": "F", "A-2": "F", "B-0": "p", "B-2": "p"})
    summary = merge([tmp_path])
    assert (
        summary.groups[0].title == "2 failures: 2 of the 4 cells of A (2 of those have no result)"
    )
    assert "Shard cpu-2 did not finish." in terminal(summary).splitlines()[:3]


def test_the_terminal_has_the_traceback_of_the_first_failure_alone(tmp_path):
    results = {name: [attempt("F", f"{name}Error\n  in {name}.py")] for name in ("Key", "Value")}
    text = terminal(merge([write_run(tmp_path, make_plan({"cpu-1": results}), results)]))
    assert "|   in Key.py" in text and "Value.py" not in text


def test_an_advisory_that_its_modules_failure_explains_is_no_further_fault(tmp_path):
    def met(letter, kind, check):
        finding = Finding(kind, check, raised_from(KeyError("w")), "net.py:3: f()", check=check)
        return [attempt(letter, findings=(finding,))]

    results = {"A1": met("F", "failure", "forward"), "A2": met("p", "advisory", "meta_init")}
    results["B1"] = met("p", "advisory", "meta_init")
    plan = make_plan({"cpu-1": results}, {test: {"module": test[0]} for test in results})
    summary = merge([write_run(tmp_path, plan, results)])
    assert [group.tests for group in (*summary.groups, *summary.advisories)] == [("A1",), ("B1",)]
