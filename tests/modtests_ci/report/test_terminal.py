import io
import re
from pathlib import Path

import pytest
from rich.console import Console

from modtests_ci.records.journal import Explanation
from modtests_ci.records.summary import Error, FlakyTest, Note, ShardRun
from modtests_ci.report import print_flaky, print_summary
from tests.modtests_ci.report.helpers import (
    HOSTILE,
    assert_inert,
    hostile_summary,
    matrix_summary,
    result,
    summary_of,
)


def printed(show, *arguments, encoding="utf-8", **options):
    stream = io.TextIOWrapper(io.BytesIO(), encoding=encoding, newline="")
    show(*arguments, Console(file=stream, **{"width": 120, "_environ": {}} | options))
    stream.seek(0)
    return stream.read()


def shown(summary, **options):
    return printed(print_summary, summary, Path(), **options)


def flaky_row(id, **fields):
    defaults = {"backend": "cpu", "variant": "", "runs": 20, "flaky_runs": 3, "recent": "ppkF-s"}
    return FlakyTest(id=id, interval=(0.05, 0.36), wasted_seconds=75.0, **defaults | fields)


def test_a_plain_green_run_is_short():
    assert shown(summary_of(result("a"), result("b", "skipped"))) == (
        "PASSED  2 tests: 1 passed, 1 skipped\nReport: report.html\n"
    )


def test_a_red_run_says_what_broke_whether_it_is_new_and_how_to_reproduce_it():
    summary = matrix_summary()
    lines = shown(summary).splitlines()
    example = summary.tests[summary.groups[1].members[0]]
    assert lines[0].startswith("FAILED  600 tests: 30 failed, 1 missing, 1 flaky")
    assert lines[1].startswith("Is it your change? Likely: of 30 failures, 10 new")
    assert lines[4:9] == [
        "Failures",
        "  10 failures: Conv1dAssertionError [new]",
        f"    {example.id} on sim (simulated)",
        "    Conv1dAssertionError: off by 0.31",
        f"    {example.command}",
    ]
    assert "  cpu-2: 1 test without a result (the shard was cut off)" in lines
    assert lines[0].startswith(lines[-2])
    assert lines[-1] == "Report: report.html"


def test_a_shard_has_no_report_to_name():
    assert "Report" not in printed(print_summary, matrix_summary(), None)


def test_the_verdict_is_qualified_for_sim_and_for_a_lone_shard():
    text = shown(summary_of(result("t", backend="sim"), scope="shard sim-2 of 4 alone"))
    assert "This verdict covers shard sim-2 of 4 alone, not the whole run." in text
    assert "no evidence about real hardware" in text


def test_errors_absent_shards_causes_and_snippets_are_shown():
    traceback = "\n".join(["Cannot collect a.py", *["  frame"] * 50, "ImportError: no b"])
    text = shown(
        summary_of(
            result("t", "flaky", explanation=Explanation("order", polluter="a.py::dirty")),
            errors=(Error("cpu-1", traceback),),
            notes=(Note("Quarantine it:", '[[tool.modtests.quarantine]]\ntest = "t"'),),
            shards=(ShardRun("cpu-2", "cpu", "", "absent", 3, 1.0),),
        )
    )
    assert re.search(r"cpu-1: Cannot collect a\.py\n +\.\.\.\n( +frame\n){7} +ImportError", text)
    assert "It fails after a.py::dirty." in text
    assert '    [[tool.modtests.quarantine]]\n    test = "t"\n' in text
    assert "Absent: cpu-2." in text


def test_it_stays_short_when_every_test_fails_in_its_own_way():
    text = shown(summary_of(*(result(f"t{n}", "failed", message=f"E{n}") for n in range(2_000))))
    assert "Left out: 1,995 groups." in text
    assert len(text.splitlines()) < 30


def test_a_narrow_terminal_gets_whole_commands_and_a_table_on_end():
    summary = matrix_summary()
    text = shown(summary, width=40)
    assert f"    {summary.tests[summary.groups[0].members[0]].command}\n" in text
    assert "  sim (simulated)\n    bfloat16    12 failed, 48 passed\n" in text
    assert re.search(r"dtype +cpu +sim \(simulated\)\n", shown(summary, width=200))


@pytest.mark.parametrize("environ", [{}, {"NO_COLOR": "1"}])
def test_colour_yields_to_no_color(environ):
    text = shown(matrix_summary(), force_terminal=True, color_system="standard", _environ=environ)
    assert bool(re.search(r"\x1b\[(1;)?3\dm", text)) == (not environ)


@pytest.mark.parametrize("text", HOSTILE)
@pytest.mark.parametrize(("width", "encoding"), [(9, "utf-8"), (500, "ascii"), (80, "cp1252")])
def test_nothing_that_a_test_says_takes_effect(text, width, encoding):
    options = {"width": width, "encoding": encoding}
    rows = [flaky_row(text, backend=text), flaky_row(text, suspect=True)]
    for log in shown(hostile_summary(text), **options), printed(print_flaky, rows, **options):
        assert_inert(log)
        if text.isascii() and text.isprintable() and "##" not in text:
            assert text in log


def test_a_workflow_command_cannot_be_assembled_from_two_fields():
    assert_inert(shown(summary_of(result("t"), errors=(Error(":", "error::x"),))))


def test_flaky_tests_are_listed_with_suspects_apart():
    rows = [flaky_row("a.py::maybe", suspect=True), flaky_row("a.py::sure", backend="sim")]
    lines = printed(print_flaky, rows, width=40).splitlines()
    assert re.split("   +", lines[2]) == [
        "1 min 15 s",
        "3 of 20 runs (5% to 36%)",
        "..~X s",
        "sim (simulated)",
        "a.py::sure",
    ]
    assert lines[4].startswith("Suspects")
    assert lines[6].endswith("a.py::maybe")


def test_no_flaky_tests():
    assert printed(print_flaky, []) == "No test has both failed and passed on the same code.\n"
