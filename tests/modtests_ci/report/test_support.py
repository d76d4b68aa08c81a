"""Missing operators and the support table, from a real merge to each view."""

import io
import re

import pytest
from rich.console import Console

from modtests_ci.merge import merge
from modtests_ci.report import print_summary, write_reports
from modtests_ci.report.digest import digest_of
from modtests_ci.report.markdown import SIZE_LIMIT, markdown
from tests.modtests_ci.report.helpers import (
    HOSTILE,
    assert_inert,
    backend_in_the_making,
    matrix_summary,
    result,
    summary_of,
)


def text_of(summary):
    return re.sub(r"</?b>|\\", "", markdown(digest_of(summary), SIZE_LIMIT).decode())


def printed(summary):
    console = Console(file=io.StringIO(), width=100)
    print_summary(summary, None, console)
    return console.file.getvalue()


def test_one_operator_is_one_marked_group_in_every_file(tmp_path):
    summary = backend_in_the_making(tmp_path / "run")
    groups = [(group.missing_operator, len(group.members)) for group in summary.groups]
    assert groups == [("aten::conv", 8), ("", 1)]
    assert "8 failures: missing operator aten::conv" in printed(summary)
    assert "8 failures: missing operator aten::conv" in text_of(summary)
    write_reports(summary, tmp_path)
    again = merge([tmp_path / "junit.xml"])
    assert [t.missing_operators for t in again.tests] == [
        t.missing_operators for t in summary.tests
    ]
    assert again.missing_operators == summary.missing_operators


def test_covered_cells_still_count_as_blocked(tmp_path):
    summary = backend_in_the_making(tmp_path)
    text = text_of(summary)
    assert re.findall(r"^\| (aten::\w+) \| (\d+) \|", text, re.MULTILINE) == [
        ("aten::conv", "8"),
        ("aten::gru", "2"),
    ]
    assert "| GRU | 2 blocked of 2 | 2 passed | aten::gru |" in text
    assert "| Linear | 2 passed | 1 failed of 2 |  |" in text
    assert "npu: 1 of 5 modules passed in every cell that ran." in text
    assert "The baseline covers 2 failures" in text
    assert "aten::gru: 2 cells of GRU" in printed(summary)


def test_a_green_cpu_run_and_a_suite_without_cells_have_neither_section():
    cell = {"module": "Net", "dtype": "float16"}
    green = summary_of(result("a", axes=cell), result("b", "xfailed", axes=cell))
    for summary in green, summary_of(result("a", "failed", backend="npu")):
        assert "### Support" not in text_of(summary)
        assert "operator" not in text_of(summary) + printed(summary)
    assert "### Support" in text_of(summary_of(result("a", axes=cell, backend="npu")))


def test_a_table_too_long_keeps_the_modules_in_trouble():
    def last_fails(number, backend, axes):
        return "failed" if axes["module"] == "Layer99" else "passed"

    text = text_of(matrix_summary(305, last_fails))
    assert text.count("| Layer99 | 10 failed of 10 |") == 2
    assert text.count("... and 5 more modules.") == 2


@pytest.mark.parametrize("name", HOSTILE)
def test_names_stay_text(tmp_path, name):
    summary = backend_in_the_making(tmp_path, name)
    assert_inert(printed(summary))
    raw = markdown(digest_of(summary), SIZE_LIMIT).decode().partition("### Missing operators")[2]
    assert set(re.findall(r"(?<!\\)</?(\w+)", raw)) == {"b", "details", "summary"}
    rows = [line for line in raw.partition("### Results")[0].splitlines() if line[:1] == "|"]
    assert {re.sub(r"\\.", "", row).count("|") for row in rows} == {5}
