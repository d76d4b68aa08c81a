import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from modtests_ci.merge import merge
from modtests_ci.merge.inputs.junit import cases, long_texts, stream
from modtests_ci.report import write_reports
from tests.modtests_ci.merge.helpers import case, errors, notes, outcomes, write_junit

FAILURE = '<failure message="boom">trace</failure>'


@pytest.fixture
def read(tmp_path):
    def merged(text):
        path = tmp_path / "report.xml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return merge([path])

    return merged


def suite(*body, attributes="name='s'"):
    return f"<testsuite {attributes}>{''.join(body)}</testsuite>"


@pytest.mark.parametrize(
    ("testcase", "outcome", "attempts"),
    [
        (case("t", "<system-out>hello</system-out>"), "passed", ["passed"]),
        (case("t", "<skipped/><failure/><error/>"), "failed", ["error"]),
        (case("t", "<skipped/><failure/>"), "failed", ["failed"]),
        (case("t", '<skipped type="pytest.xfail"/>'), "xfailed", ["xfailed"]),
        (case("t", status="notrun"), "skipped", ["skipped"]),
        (case("t", "<system-out/>", status="Disabled"), "skipped", ["skipped"]),
        (case("t", status="fail"), "failed", ["failed"]),
        (case("t", "<flakyFailure/><flakyError/>"), "flaky", ["failed", "error", "passed"]),
        (case("t", "<failure/><flakyFailure/>"), "failed", ["failed", "failed"]),
        (case("t", "<failure/><rerunError/>"), "failed", ["error", "failed"]),
        (case("t", "<rerunFailure/>"), "failed", ["failed"]),
        (case("t", FAILURE) + case("t"), "flaky", ["failed", "passed"]),
        (case("t") + case("t", FAILURE), "failed", ["passed", "failed"]),
        (case("t", FAILURE) + case("t", "<skipped/>"), "failed", ["failed", "skipped"]),
        (case("t") + case("t", "<skipped/>"), "passed", ["passed", "skipped"]),
    ],
)
def test_elements_give_attempts(read, testcase, outcome, attempts):
    (test,) = read(suite(testcase)).tests
    assert (test.id, test.outcome) == ("s::c::t", outcome)
    assert [attempt.outcome for attempt in test.attempts] == attempts


def test_a_failure_and_its_failed_teardown_are_one_attempt(read):
    teardown = '<error message="failed on teardown with OSError"/>'
    (test,) = read(suite(case("t", FAILURE), case("t", teardown))).tests
    assert [each.message for each in test.attempts] == [
        "boom\ntrace\n\nfailed on teardown with OSError"
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('<failure message="no" type="a.BadError">at x</failure>', "a.BadError: no\nat x"),
        ('<failure message="no">no\nat x</failure>', "no\nat x"),
        ("<error>\n  first\nsecond</error><system-err>log</system-err>", "first\nsecond\n\nlog"),
        ('<failure message="one"/><failure message="two"/>', "one\n\ntwo"),
        ("<failure>a<!-- aside -->b<![CDATA[<c>]]></failure>", "ab<c>"),
        ("<flakyFailure><stackTrace>deep</stackTrace></flakyFailure>", "deep"),
    ],
)
def test_a_message_starts_with_the_error(read, body, message):
    assert read(suite(case("t", body))).tests[0].attempts[0].message == message


def test_a_vast_message_keeps_its_start_and_end(read):
    (test,) = read(suite(case("t", f"<failure>start{'x' * 11_000_000}end</failure>"))).tests
    message = test.attempts[0].message
    assert message.startswith("start") and message.endswith("end")
    assert len(message) <= cases.MAX_MESSAGE


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("1,234.56", 1234.56),
        ("1.234,56", 1234.56),
        ("1 234,5", 1234.5),
        ("1,234,567", 1234567),
        ("0,25", 0.25),
        ("1.5s", 1.5),
        ("1e-3", 0.001),
        *((nonsense, 0) for nonsense in ("-3", "NaN", "inf", "1e308", "soon", "")),
    ],
)
def test_times_as_producers_write_them(read, text, seconds):
    for testcase in (case("t", time=text), case("t", f"<time>{text}</time>")):
        assert read(suite(testcase)).tests[0].attempts[0].seconds == seconds


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "iso-8859-1", "shift_jis"])
def test_encodings(read, encoding):
    name = "試験" if encoding == "shift_jis" else "café"
    declaration = f'<?xml version="1.0" encoding="{encoding.removesuffix("-sig")}"?>\r\n'
    assert outcomes(read((declaration + suite(case(name))).encode(encoding))) == {
        f"s::c::{name}": "passed"
    }


def test_a_namespace_hides_no_failure(read):
    summary = read(suite(case("a", FAILURE), case("b"), attributes="xmlns='urn:x' name='s'"))
    assert outcomes(summary) == {"s::c::a": "failed", "s::c::b": "passed"}


def test_a_test_is_its_suites_classname_and_name(read):
    inner = suite(case("t", FAILURE), attributes="name='in' hostname='h'")
    spelt_alike = case("b::c", FAILURE, classname="a") + case("c", classname="a::b")
    summary = read(f"<testrun>{suite(inner, case('t'), spelt_alike)}</testrun>")
    assert outcomes(summary) == {
        "s::in::c::t": "failed",
        "s::c::t": "passed",
        "s::a::b::c": "failed",
        "s::a::b::c (2)": "passed",
    }
    assert [test.attempts[0].host for test in summary.tests[:2]] == ["h", ""]


def test_nameless_testcases_count_alone(tmp_path):
    write_junit(tmp_path / "1.xml", f"<testcase>{FAILURE}</testcase><testcase/>")
    write_junit(tmp_path / "2.xml", "<testcase/>")
    counts = merge([tmp_path]).counts
    assert (counts.failed, counts.passed) == (1, 2)


@pytest.mark.parametrize(
    ("text", "verdict", "words"),
    [
        (suite(case("t"), '<error message="no class"/>'), "failed", "outside its tests: no class"),
        (suite(attributes="tests='2' failures='1'"), "failed", "claims failures"),
        (suite(attributes="tests='2'"), "incomplete", "claims tests"),
        (suite(case("t"), '<testcase time="0.000"/>'), "incomplete", "interrupted"),
        (suite(case("t"), case("u"))[:-30], "incomplete", "cut off"),
        (suite(case("t")) + suite(case("u")), "incomplete", "not XML"),
        (suite(case("t", "\x1b")), "incomplete", "not XML"),
        ("", "incomplete", "cut off"),
        (b"\x89PNG\0\0", "incomplete", "not XML"),
        ("<coverage/>", "incomplete", "not JUnit"),
        ("<testsuite>" * 300 + case("t") + "</testsuite>" * 300, "incomplete", "limit of 200"),
        ("<testsuite>" * 100_000, "incomplete", "limit of 200"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_named_and_the_rest_are_reported(tmp_path, text, verdict, words):
    bad = tmp_path / "bad.xml"
    bad.write_bytes(text if isinstance(text, bytes) else text.encode())
    summary = merge([bad, write_junit(tmp_path / "good.xml", case("good"))])
    (error,) = summary.errors
    assert "bad.xml" in error.message and words in error.message
    assert (summary.verdict, outcomes(summary)["s::c::good"]) == (verdict, "passed")


def test_header_counts_are_not_trusted(read):
    assert read(suite(case("t"), attributes="tests='9' failures='3'")).verdict == "passed"
    assert read(suite(case("t", FAILURE), attributes="failures='0'")).verdict == "failed"


def test_files_without_a_test_that_ran_are_never_green(read):
    assert read("<testsuites/>").verdict == "incomplete"
    assert read(suite(case("t", "<skipped/>"))).verdict == "incomplete"


def test_a_file_past_the_size_limit_is_refused_unread(read, monkeypatch):
    monkeypatch.setattr(stream, "MAX_BYTES", 20)
    summary = read(suite(case("t")))
    assert summary.tests == ()
    assert "larger than the limit" in errors(summary)


def test_entities_are_neither_expanded_nor_fetched(read, tmp_path):
    private = tmp_path / "private.txt"
    private.write_text("expanded")
    nested = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    for declarations, use in (
        ('<!ENTITY e "expanded">', '<testcase name="&e;"/>'),
        (f'<!ENTITY e SYSTEM "{private.as_uri()}">', case("t", "<failure>&e;</failure>")),
        (f'<!ENTITY e0 "expanded">{nested}', '<testcase name="&e9;"/>'),
    ):
        summary = read(f"<!DOCTYPE testsuite [{declarations}]>{suite(use)}")
        assert (summary.verdict, summary.tests) == ("incomplete", ())
        assert "report.xml" in errors(summary)

    dtd = tmp_path / "outside.dtd"
    dtd.write_text('<!ENTITY e "expanded">')
    doctype = f'<!DOCTYPE testsuite SYSTEM "{dtd.as_uri()}">'
    assert read(doctype + suite(case("t"))).verdict == "passed"
    summary = read(doctype + suite(case("t", "&e;<failure>&e;</failure>")))
    assert summary.verdict != "passed"
    assert "expanded" not in repr(summary.tests)


def test_folders_and_globs(tmp_path):
    first = write_junit(tmp_path / "a [1]/deep/TEST-one.XML", case("one"))
    write_junit(tmp_path / "b/two.xml", case("two"))
    write_junit(tmp_path / "b/empty.xml")
    shutil.copy(first, tmp_path / "b/again.xml")
    (tmp_path / "b/coverage.xml").write_text("<coverage/>")
    summary = merge([tmp_path], backend="cuda", variant="v")
    assert [(t.id, t.backend, t.variant, len(t.attempts)) for t in summary.tests] == [
        ("s::c::one", "cuda", "v", 1),
        ("s::c::two", "cuda", "v", 1),
    ]
    assert summary.verdict == "passed"
    assert "coverage.xml" in notes(summary) and "empty.xml has no test" in notes(summary)
    assert list(outcomes(merge([tmp_path / "a [1]"]))) == ["s::c::one"]
    assert list(outcomes(merge([tmp_path / "**/tw*.xml"]))) == ["s::c::two"]
    (tmp_path / "b/three.xml").write_text("<html>502 Bad Gateway</html>")
    assert "three.xml is not JUnit XML" in errors(merge([tmp_path]))


@pytest.mark.skipif(sys.platform != "linux", reason="needs pipes, and any bytes in a file name")
def test_odd_files_are_named_without_a_hang(tmp_path):
    os.mkfifo(tmp_path / "pipe.xml")
    (tmp_path / os.fsdecode(b"caf\xe9.xml")).write_text("<testsuite>")
    write_junit(tmp_path / os.fsdecode(b"th\xe9.xml"), case("t"))
    summary = merge([tmp_path])
    assert b"pipe.xml is not a regular file" in errors(summary).encode()
    assert (len(summary.errors), summary.counts.passed) == (2, 1)


@pytest.mark.parametrize("names", [("a", "b"), ("b", "a")])
def test_a_pass_in_one_file_never_hides_a_failure_in_another(tmp_path, names):
    write_junit(tmp_path / f"{names[0]}.xml", case("t", FAILURE))
    write_junit(tmp_path / f"{names[1]}.xml", case("t"))
    summary = merge([tmp_path])
    assert outcomes(summary) == {"s::c::t": "failed"}
    assert "more than one file" in notes(summary)


@settings(max_examples=150)
@given(st.data())
def test_a_file_that_is_cut_anywhere_is_not_green_and_no_damage_crashes(data):
    whole = f"<testsuites>{suite(case('a', time='1'), case('b', '<flakyError/>'))}</testsuites>"
    at = data.draw(st.integers(0, len(whole) - 1))
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "report.xml")
        path.write_text(whole[:at])
        assert merge([path]).verdict == "incomplete"
        path.write_bytes(whole[:at].encode() + data.draw(st.binary()) + whole[at:].encode())
        summary = merge([path])
    assert summary.counts.total == len(summary.tests) <= 2


@pytest.mark.parametrize(
    ("body", "ids"),
    [
        (
            suite(case("t", FAILURE, file="old.js")) + suite(case("t", file="new.js")),
            ["s::c::t (old.js)", "s::c::t (new.js)"],
        ),
        (
            suite(case("t", FAILURE), attributes="name='s' file='old.js'")
            + suite(case("t"), attributes="name='s' file='new.js'"),
            ["s::c::t (old.js)", "s::c::t (new.js)"],
        ),
        (
            suite(case("t", FAILURE, file="a.js", line="3"), case("t", file="a.js", line="9")),
            ["s::c::t", "s::c::t (line 9)"],
        ),
    ],
)
def test_one_name_in_two_places_is_two_tests(read, body, ids):
    summary = read(f"<testsuites>{body}</testsuites>")
    assert outcomes(summary) == dict(zip(ids, ["failed", "passed"], strict=True))


def test_one_name_in_one_place_is_one_test_with_its_plain_id(read):
    place = {"file": "a.js", "line": "3"}
    summary = read(suite(case("t", FAILURE, **place), case("t", **place)))
    assert outcomes(summary) == {"s::c::t": "flaky"}


def test_properties_reach_the_summary_and_our_junit_and_come_back(read, tmp_path):
    given = (
        '<properties><property name="ticket" value="T-40"/><property name="ticket" value="T-41"/>'
        '<property name="log">a "b"\n&lt;c</property><property name="empty" value=""/></properties>'
    )
    rig = '<properties><property name="rig" value="bench-7"/></properties>'
    summary = read(suite(rig, case("plain"), case("t", FAILURE + given)))
    for out in (tmp_path / "first", tmp_path / "again"):
        write_reports(summary, out)
        plain, test = json.loads((out / "summary.json").read_bytes())["tests"]
        assert "properties" not in plain
        assert test["properties"] == {"ticket": "T-41", "log": 'a "b"\n<c', "empty": ""}
        tree = etree.parse(out / "junit.xml")
        assert tree.xpath("//testcase/*/property[@name='ticket']/@value") == ["T-40", "T-41"]
        assert tree.xpath("//testsuite/properties/*[@name='rig']/@value") == ["bench-7"]
        summary = merge([out / "junit.xml"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "shift_jis"])
@pytest.mark.parametrize("form", ["{}", "<![CDATA[{}]]>"])
def test_long_texts_change_no_result(read, monkeypatch, encoding, form):
    monkeypatch.setattr(long_texts, "BLOCK", 1000)
    text = form.format(f"start {'試験 ]] x' * 20_000} end")
    body = suite(
        case("a", f"<system-out>{text}</system-out>"), case("b&", f"<failure>{text}</failure>")
    )
    whole = f'<?xml version="1.0" encoding="{encoding}"?>{body}'
    summary = read(whole.encode(encoding))
    assert (outcomes(summary), summary.errors) == ({"s::c::a": "passed", "s::c::b&": "failed"}, ())
    message = summary.tests[1].attempts[0].message
    assert message.startswith("start 試験") and message.endswith("x end") and "left out" in message
    for damaged in (whole[:-200], whole + "<more/>"):
        summary = read(damaged.encode(encoding))
        assert outcomes(summary)["s::c::a"] == "passed" and "cut off" in errors(summary)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("before", "after"), [("", ""), ("<![CDATA[", "]]>")])
def test_vast_output_of_a_passing_test_is_never_held(tmp_path, before, after):
    with (tmp_path / "vast.xml").open("w") as file:
        file.write(f"<testsuite><testcase name='t'><system-out>{before}")
        file.writelines(["a line of output\n" * 2**16] * 150)
        file.write(f"{after}</system-out></testcase></testsuite>")
    code = (
        "from modtests_ci.merge import merge; assert merge(['vast.xml']).verdict == 'passed'\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    kilobytes = int(subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path))
    (tmp_path / "vast.xml").unlink()
    assert kilobytes < 100_000


@pytest.mark.parametrize(
    "fault", [MemoryError(), etree.XMLSyntaxError("unknown", etree.ErrorTypes.ERR_NO_MEMORY, 1, 1)]
)
def test_running_out_of_memory_is_called_that(read, monkeypatch, fault):
    def exhausted(*_):
        raise fault

    monkeypatch.setattr(cases, "read_attempts", exhausted)
    summary = read(suite(case("t")))
    assert summary.verdict == "incomplete" and errors(summary).startswith("Memory ran out")
