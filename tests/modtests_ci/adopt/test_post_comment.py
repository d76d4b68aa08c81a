import json
import re
import time

import lxml.html
import pytest
from msgspec.structs import replace

from modtests_ci.adopt import post_comment
from modtests_ci.records.changes import Change, Changes, Setting
from modtests_ci.report.comment import COMMENT_FILE, render_comment
from tests.modtests_ci.report.helpers import (
    HOSTILE,
    hostile_summary,
    matrix_summary,
    result,
    summary_of,
)
from tests.modtests_ci.report.test_markdown import PARSER
from tests.workflows.comments_api import TOKEN, serving

GREEN, RED = summary_of(result("t")), summary_of(result("t", "failed"))


class Job:
    def __init__(self, api, folder):
        self.api, self.folder, self.waits = api, folder, []

    def upload(self, summary, name="report", attempt=1):
        (self.folder / name).mkdir(exist_ok=True)
        (self.folder / name / COMMENT_FILE).write_bytes(render_comment(summary, ".", attempt))

    def run(self, id=10, attempt=1, result="success", **env):
        usual = {
            "GITHUB_API_URL": self.api.url,
            "GITHUB_SERVER_URL": "https://example.invalid",
            "GITHUB_REPOSITORY": "owner/repository",
            "GITHUB_WORKFLOW_REF": "owner/repository/.github/workflows/ci.yml@refs/pull/1/merge",
            "GITHUB_RUN_ID": str(id),
            "GITHUB_RUN_ATTEMPT": str(attempt),
            "TOKEN": TOKEN,
            "PULL_REQUEST": "1",
            "HEAD_SHA": "abc123",
            "JOBS": json.dumps({"tests": {"result": result}}),
            "PARTS": str(self.folder),
        }
        return post_comment.main(usual | env, self.waits.append)

    @property
    def text(self):
        [comment] = self.api.comments
        return comment["body"]


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with serving() as api:
        job = Job(api, tmp_path)
        job.upload(GREEN)
        yield job


def test_one_comment_has_the_verdict_what_is_new_and_the_commands(job):
    job.run()
    assert "modtests: passed" in job.text
    gone = Changes(Setting("cpu", ""), Setting("cpu", ""), gone=(Change("test_old", "passed"),))
    job.upload(summary := replace(matrix_summary(), changes=(gone,)))
    assert job.run(id=11, result="failure") == "Updated the comment."
    command = summary.tests[summary.groups[1].members[0]].command
    for words in ("modtests: failed", "10 new", "1 gone", "`test_old`", command, "/runs/11)"):
        assert words in job.text


def test_it_is_found_on_a_later_page_and_nobody_elses_is_touched(job):
    job.run()
    ours = job.text
    job.api.comments.clear()
    for login in ("someone", None, "other[bot]"):
        job.api.add(ours.replace("run 10.1", "run 999.1"), login)
    for _ in range(250):
        job.api.add(f"Another action quotes it:\n{ours}")
    others = json.dumps(job.api.comments)
    assert [job.run(), job.run(id=11)] == ["Wrote the comment.", "Updated the comment."]
    assert json.dumps(job.api.comments[:-1]) == others


@pytest.mark.parametrize(("id", "attempt", "stays"), [(9, 3, True), (10, 1, True), (10, 3, False)])
def test_an_older_run_does_not_replace_a_newer_ones_comment(job, id, attempt, stays):
    job.run(id=10, attempt=2)
    job.upload(RED)
    job.run(id, attempt)
    assert ("modtests: passed" in job.text) == stays


def test_twins_become_one_and_another_workflow_keeps_its_own(job):
    job.run()
    job.api.add(job.text)
    job.run(id=11)
    assert "run 11.1" in job.text
    assert job.run(GITHUB_WORKFLOW_REF="o/r/.github/workflows/gpu.yml@x") == "Wrote the comment."


def test_variants_share_it_and_each_ones_newest_attempt_counts(job):
    job.upload(summary_of(result("old", "failed", variant="a")), "a-attempt-9", attempt=9)
    job.upload(summary_of(result("t", variant="a")), "a-attempt-10", attempt=10)
    job.upload(summary_of(result("t", "failed", variant="b")), "b")
    job.run(result="failure")
    assert re.findall(r"(.) <b>(cpu.*?):", job.text) == [
        ("❌", "cpu b"),
        ("✅", "cpu"),
        ("✅", "cpu a"),
    ]


def test_a_green_one_names_the_backends_that_no_call_tested(job):
    job.upload(replace(GREEN, untested_backends=("cuda", "rocm")))
    job.upload(summary_of(result("t", backend="rocm"), untested_backends=("cpu",)), "other")
    job.run()
    assert "modtests: passed, without cuda\n" in job.text
    assert job.text.count("left out") == 1


@pytest.mark.parametrize("loss", ["failure", "cancelled", "absent", "{", "[]", '{"key": 1}'])
def test_a_loss_never_reads_as_a_pass(job, loss):
    job.run()
    if loss == "absent":
        (job.folder / "report" / COMMENT_FILE).unlink()
    elif not loss.isalpha():
        (job.folder / COMMENT_FILE).write_text(loss)
    job.run(id=11, result=loss if loss in ("failure", "cancelled") else "success")
    assert "modtests: incomplete" in job.text


@pytest.mark.parametrize("variants", [1, 6, 200])
def test_it_keeps_to_githubs_limit_and_cuts_no_block(job, variants):
    for number in range(variants):
        fields = {"variant": f"v{number}", "command": "modtests rerun"}
        failures = [
            result(f"t{n}", "failed", message=f"E{n}{'😀' * 300}\n{'😀' * 900}", **fields)
            for n in range(20 if variants < 10 else 1)
        ]
        job.upload(summary_of(*failures, filters=("x" * 300,)), f"v{number}")
    assert job.run(result="failure") == "Wrote the comment."
    assert 40_000 < len(job.text.encode()) <= 65_536
    page = lxml.html.fromstring(PARSER.render(job.text))
    assert page[-1].find("a").text == "The run"
    assert ("for want of room" in job.text) == (variants == 200)
    assert variants == 200 or job.text.count("### Failures") == variants


def test_tracebacks_give_way_before_commands_do(job):
    fields = {"command": "modtests rerun"}
    long = "😀" * 5_000
    job.upload(
        summary_of(
            *(result(f"t{n}", "failed", message=f"E{n}\n{long}", **fields) for n in range(9))
        )
    )
    job.run(result="failure")
    assert (job.text.count("modtests rerun"), long in job.text) == (9, False)


@pytest.mark.parametrize("text", [*HOSTILE, "@octocat fixes #1 <!-- modtests"])
def test_names_and_messages_stay_text(job, text):
    job.upload(hostile_summary(text))
    job.run(result="failure")
    page = lxml.html.fromstring(PARSER.render(job.text))
    assert (len(page.findall(".//a")), page.xpath(".//script | .//img")) == (1, [])
    assert not re.search(r"@\w|#\d", "".join(page.xpath(".//text()[not(ancestor::code)]")))


@pytest.mark.parametrize(
    ("status", "headers", "message", "wait"),
    [
        (429, {"Retry-After": "17"}, "", 17),
        (403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1099"}, "", 100),
        (403, {"X-RateLimit-Remaining": "9"}, "A secondary rate limit", 60),
        (502, {}, "", 2),
        (None, {}, "", 2),
    ],
)
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_it_waits_as_told_and_tries_again(job, monkeypatch, method, status, headers, message, wait):
    monkeypatch.setattr(time, "time", lambda: 1_000)
    job.api.faults[method] = [(status, headers, message)]
    assert (job.run(), job.waits) == ("Wrote the comment.", [wait])


def test_a_write_whose_answer_is_lost_makes_no_second_comment(job):
    job.api.faults["POST"], job.api.works_despite_faults = [(504, {}, "")], True
    job.run()
    assert "modtests: passed" in job.text


@pytest.mark.parametrize(
    ("fault", "level", "tries"),
    [
        (
            (403, {"X-RateLimit-Remaining": "9"}, "Resource not accessible by integration"),
            "notice",
            1,
        ),
        ((404, {}, "Not Found"), "notice", 1),
        ((403, {"Retry-After": "3600"}, ""), "warning", 1),
        ((422, {}, "\n::error::boo"), "warning", 1),
        ((500, {}, ""), "warning", 4),
    ],
)
def test_a_refusal_is_told_and_is_no_error(job, fault, level, tries):
    job.api.faults["POST"] = [fault] * 9
    assert re.fullmatch(f"::{level}::[^\n]*", job.run())
    assert (job.api.methods.count("POST"), job.api.comments) == (tries, [])


def test_the_token_goes_to_no_other_host(job):
    for _ in range(101):
        job.api.add("Looks good.", "someone")
    with serving() as other:
        job.api.next_url = other.url
        assert "another host" in job.run()
    assert other.methods == []


def test_without_a_pull_request_nothing_is_asked(job):
    assert job.run(PULL_REQUEST="").startswith("::notice::")
    assert job.api.methods == []
