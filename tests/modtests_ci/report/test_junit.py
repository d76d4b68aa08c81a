import json
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from junitparser import cli
from junitparser.xunit2 import JUnitXml
from lxml import etree

from modtests_ci.merge import merge
from modtests_ci.records.journal import Attempt
from modtests_ci.records.summary import Error, Outcome
from modtests_ci.report import write_junit
from modtests_ci.report.junit import render_junit
from modtests_ci.text import printable
from tests.modtests_ci.report.helpers import (
    HOSTILE,
    TRACEBACK,
    hostile_summary,
    matrix_summary,
    result,
    summary_of,
)


def parsed(summary):
    return etree.fromstring(b"".join(render_junit(summary)))


def properties(element):
    return {each.get("name"): each.get("value") for each in element.findall("properties/property")}


@pytest.mark.parametrize(
    ("outcome", "elements"),
    [
        ("passed", []),
        ("failed", [("failure", "failed"), ("rerunFailure", "failed")]),
        ("flaky", [("flakyFailure", "failed")]),
        ("skipped", [("skipped", "skipped")]),
        ("xfailed", [("skipped", "xfailed")]),
        ("quarantined", [("skipped", "quarantined"), ("rerunFailure", "failed")]),
        ("missing", [("error", "missing")]),
    ],
)
def test_each_outcome_is_one_testcase(outcome, elements):
    (case,) = parsed(summary_of(result("t", outcome))).iter("testcase")
    assert [(each.tag, each.get("type")) for each in case if each.tag != "properties"] == elements


def test_junitparser_finds_every_attempt_of_a_test():
    attempts = (Attempt("crashed", 1.0, "SIGSEGV\nstack"), Attempt("failed", 2.0, TRACEBACK))
    summary = summary_of(
        result("flaky", "flaky", attempts=(*attempts, Attempt("passed", 0.5, ""))),
        result("hung", "failed", attempts=(*attempts, Attempt("timeout", 9.0, "Hung\nhere"))),
    )
    (suite,) = JUnitXml.fromstring(b"".join(render_junit(summary)))
    flaky, hung = suite
    assert (flaky.is_flaky, flaky.time) == (True, 0.5)
    assert [each.stack_trace for each in flaky.interim_result] == ["SIGSEGV\nstack", TRACEBACK]
    assert [(e.type, e.message, e.text) for e in hung.result] == [("timeout", "Hung", "Hung\nhere")]
    assert (len(hung.rerun_errors()), len(hung.rerun_failures())) == (1, 1)


def test_the_stated_totals_are_those_of_the_testcases():
    root = parsed(matrix_summary(25))
    paths = {"tests": "", "failures": "/failure", "errors": "/error", "skipped": "/skipped"}
    for element in (root, *root):
        for name, path in paths.items():
            assert int(element.get(name)) == len(element.findall(f".//testcase{path}"))
    assert root.get("tests") == "2500"


def test_a_huge_message_is_cut_to_what_readers_accept():
    text = parsed(summary_of(result("t", "failed", message="x" * 11_000_000))).findtext(
        ".//failure"
    )
    assert "[... 10,000,000 characters left out ...]" in text


def test_other_tools_can_tell_backends_and_variants_apart():
    tests = [result("t"), result("t", backend="cuda"), result("t", variant="py3.12")]
    cases = parsed(summary_of(*tests)).iter("testcase")
    assert [case.get("classname") for case in cases] == ["cpu", "cuda", "cpu py3.12"]


@pytest.mark.parametrize(
    ("summary", "status"),
    [
        (summary_of(*(result(each, each) for each in ["flaky", "xfailed", "quarantined"])), 0),
        (summary_of(result("t", "missing")), 1),
        (summary_of(result("t"), errors=(Error("", "coverage"),), verdict="failed"), 1),
        (summary_of(result("t", "flaky"), verdict="failed"), 1),
        (summary_of(result("t", "skipped"), verdict="incomplete"), 1),
        (summary_of(), 1),
    ],
    ids=["tolerated", "missing", "outside", "fail-on-flaky", "ran-nothing", "empty"],
)
def test_other_tools_see_green_only_when_the_run_passed(summary, status, tmp_path):
    write_junit(summary, tmp_path / "junit.xml")
    assert cli.verify([str(tmp_path / "junit.xml")]) == status


@given(st.sampled_from(HOSTILE) | st.text(st.characters(), min_size=1))
def test_any_text_gives_valid_xml_that_keeps_the_id_and_the_message(text):
    summary = hostile_summary(text)
    root = parsed(summary)
    ids = [
        json.loads(exact) if (exact := properties(case).get("modtests.id")) else case.get("name")
        for case in root[0].iter("testcase")
    ]
    assert json.dumps(ids) == json.dumps([test.id for test in summary.tests])
    assert root.find(".//failure").text == printable(f"{text}\n{text}")


@given(
    st.dictionaries(
        st.tuples(
            st.sampled_from([*HOSTILE, "\x01", "\\x01", " a", "a", "a\n", "a\t"]),
            st.sampled_from(["cpu", "sim"]),
            st.sampled_from(["", "py3.12"]),
        ),
        st.sampled_from(get_args(Outcome)),
        min_size=1,
    )
)
def test_it_merges_back_to_the_same_tests_and_outcomes(tmp_path_factory, outcomes):
    tests = [
        result(id, outcome, backend=backend, variant=variant, axes={"dtype": "float16"})
        for (id, backend, variant), outcome in outcomes.items()
    ]
    errors = (Error("cpu-1", "Cannot collect\na.py"), Error("", "Cut off", "incomplete"))
    summary = summary_of(*tests, errors=errors, verdict="failed", scope="shard cpu-1 of 2 alone")
    path = tmp_path_factory.getbasetemp() / "merges-back.xml"
    write_junit(summary, path)
    back = merge([path])
    assert {(test.id, test.backend, test.variant): test.outcome for test in back.tests} == outcomes
    assert (back.counts, back.errors, back.scope) == (summary.counts, errors, summary.scope)
    assert all(test.axes == {"dtype": "float16"} for test in back.tests)
