import re

import lxml.html
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from modtests_ci.records.summary import Error, Note
from modtests_ci.report.digest import digest_of
from modtests_ci.report.markdown import render_markdown
from modtests_ci.text import one_line
from tests.modtests_ci.report.helpers import (
    HOSTILE,
    hostile_summary,
    matrix_summary,
    result,
    summary_of,
)

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [*"\\`*_[]()<>&|~#!-+=.1 \n", "```", "<b>", "</details>", "    ", "---", "a"]
REFERENCES = [
    "@octocat",
    "@org/team",
    "#12",
    "o/r#3",
    " GH-4",
    "https://example.invalid/o/r/pull/5",
]


def source(summary):
    return b"".join(render_markdown(digest_of(summary)))


def rendered(summary):
    return lxml.html.fromstring(PARSER.render(source(summary).decode()))


def structure(text):
    return [element.tag for element in rendered(hostile_summary(text)).iter()]


def test_the_top_answers_what_broke_whether_it_is_new_and_how_to_reproduce_it():
    top = "".join(each.text_content() for each in rendered(matrix_summary())[:9])
    assert top.startswith("❌ modtests: failed600 tests: 30 failed, 1 missing, 1 flaky")
    assert "Is it your change? Likely: of 30 failures, 10 new" in top
    assert "10 failures: Conv1dAssertionError [new]" in top
    assert "modtests rerun --test 'modtests/suites/test_modules.py::test_module[Conv1d-" in top


def test_the_table_counts_by_backend_and_dtype():
    (table,) = rendered(matrix_summary()).xpath(".//table[.//th[1] = 'dtype']")
    header, first, *_ = table.iter("tr")
    assert [cell.text for cell in header] == ["dtype", "cpu", "sim (simulated)"]
    assert (first[0].text, first[2].text_content()) == ("bfloat16", "12 failed, 48 passed")


@pytest.mark.parametrize("text", HOSTILE)
def test_hostile_text_is_shown_as_it_is(text):
    page = rendered(hostile_summary(text))
    assert one_line(f"{text} failed") in [code.text for code in page.iter("code")]
    assert page.find(".//tbody/tr/td").text == one_line(text)


@settings(max_examples=60)
@given(st.sampled_from(HOSTILE) | st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_no_text_adds_an_element_of_its_own(text):
    ours = structure("plain")
    theirs = structure(f"{text.strip()}x")
    # A note of several lines gains a listing.
    assert set(theirs) == set(ours)
    for tag in ("h2", "h3", "b", "td", "details"):
        assert theirs.count(tag) == ours.count(tag)


def test_bare_links_emoji_and_maths_are_escaped_for_github():
    note = Note("see https://example.invalid www.example.invalid :smile: $x$")
    expected = rb"see https\://example.invalid www\.example.invalid \:smile: \$x\$"
    assert expected in source(summary_of(notes=(note,)))


@settings(max_examples=60)
@given(st.lists(st.sampled_from([*PIECES, *REFERENCES]), min_size=1, max_size=6).map("".join))
def test_mentions_and_references_stand_only_in_code(text):
    """GitHub looks for them in the rendered text, where a backslash is gone."""
    page = rendered(hostile_summary(f"a {text} z"))
    assert page.find(".//tbody/tr/td").text_content() == one_line(f"a {text} z")
    for prose in page.xpath(".//text()[not(ancestor::code)]"):
        assert not re.search(r"@\w|#\d|\bGH-\d|/pull/\d", prose)


def test_too_much_is_cut_by_bytes_with_the_totals_first_and_every_section_kept():
    wide = "😀" * 900
    tests = [
        result(f"{n}{wide}", "failed", message=f"{n % 60}\n{wide * 9}") for n in range(2_400)
    ] + [result("wobbly", "flaky"), result("gone", "missing")]
    summary = summary_of(*tests, errors=(Error("", "\n".join([wide] * 99)),) * 80)
    assert 2**19 < len(source(summary)) < 2**20
    page = rendered(summary)
    assert (
        page[1].text_content()
        == "2,402 tests: 2,400 failed, 1 missing, 1 flaky; 80 errors outside the tests"
    )
    titles = [heading.text for heading in page.findall("h3")]
    assert titles == ["Failures", "Errors outside the tests", "Missing", "Flaky"]
    shown = sum(each.text == "The 40 tests" for each in page.iter("summary"))
    assert 0 < shown < 50
    assert f"Left out: {60 - shown} groups. See report.html." in page.text_content()


def test_a_command_is_whole_or_absent():
    text = source(summary_of(result("t", "failed", command="modtests rerun " + "x" * 2**21)))
    assert b"modtests rerun" not in text
    assert b"Left out: 1 group." in text


def test_a_hundred_thousand_missing_tests_are_one_entry():
    text = source(summary_of(*[result("t", "missing", reason="never uploaded")] * 100_000))
    assert b"cpu-1: 100,000 tests without a result</b> (never uploaded)" in text
    assert len(text) < 2_000
