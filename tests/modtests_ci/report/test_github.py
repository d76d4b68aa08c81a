import re
from urllib.parse import unquote

import pytest

from modtests_ci.errors import UsageError
from modtests_ci.report import publish_to_github
from tests.modtests_ci.report.helpers import (
    HOSTILE,
    assert_inert,
    hostile_summary,
    matrix_summary,
    result,
    summary_of,
)


@pytest.fixture
def publish(tmp_path, monkeypatch, capsys):
    """Returns the annotations as the runner reads them: severity, title and message."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GITHUB_OUTPUT", str(tmp_path / "output"))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "step.md"))

    def publish(summary):
        publish_to_github(summary)
        lines = capsys.readouterr().out.splitlines()
        found = [
            re.fullmatch(r"::(error|warning|notice) title=([^:,]*)::(.*)", line) for line in lines
        ]
        return [tuple(map(unquote, match.groups())) for match in found]

    return publish


def test_outputs_and_the_step_summary_are_appended(publish, tmp_path):
    (tmp_path / "output").write_text("earlier=1\n")
    assert publish(summary_of(result("a"), result("b", "xfailed"))) == []
    assert (tmp_path / "output").read_text().split() == [
        *("earlier=1", "verdict=passed", "total=2", "passed=1", "failed=0", "flaky=0"),
        *("skipped=0", "xfailed=1", "quarantined=0", "missing=0"),
    ]
    assert "modtests: passed" in (tmp_path / "step.md").read_text(encoding="utf-8")


def test_an_annotation_carries_the_group_its_history_and_its_command(publish):
    summary = matrix_summary()
    (severity, title, message), *others = publish(summary)
    assert (severity, title) == ("error", "10 failures: Conv1dAssertionError [new]")
    assert f"\nReproduce: {summary.tests[summary.groups[1].members[0]].command}\n" in message
    assert [each[0] for each in others] == ["error", "error", "warning"]


def test_annotations_keep_to_the_limits_and_cannot_hide_an_absent_shard(publish):
    tests = [
        result(f"{outcome}{n}", outcome, message=f"E{n}\n" + "x" * 9_000, command="y" * 3_000)
        for n in range(15)
        for outcome in ("failed", "flaky", "missing")
    ]
    annotations = publish(summary_of(*tests))
    assert [severity for severity, *_ in annotations] == ["error"] * 10 + ["warning"] * 10
    assert annotations[1][1] == "cpu-1: 15 tests without a result"
    assert max(len(message) for *_, message in annotations) == 4_096


@pytest.mark.parametrize("text", HOSTILE)
def test_hostile_text_stays_inside_its_annotation(publish, text):
    annotations = publish(hostile_summary(text))
    assert len(annotations) == 5
    for _, title, message in annotations:
        assert_inert(f"{title}\n{message}")


def test_a_green_run_says_which_backend_it_left_out(publish, tmp_path):
    [notice] = publish(summary_of(result("t"), untested_backends=("cuda",)))
    assert notice == ("notice", "A backend was left out", "The verdict says nothing of cuda.")
    assert "left out of this run: cuda" in (tmp_path / "step.md").read_text(encoding="utf-8")


def test_a_percent_sign_is_not_decoded_twice(publish):
    assert publish(summary_of(result("t", "failed", message="a%0Ab")))[0][2].endswith("\na%0Ab")


@pytest.mark.parametrize(("room", "written"), [(3_000, True), (10, False)])
def test_what_the_step_wrote_before_counts_against_the_limit(publish, tmp_path, room, written):
    (tmp_path / "step.md").write_bytes(b"\n" * (2**20 - room))
    publish(matrix_summary())
    text = (tmp_path / "step.md").read_bytes()
    assert len(text) <= 2**20
    assert (b"30 failed" in text) == written


def test_outside_github_only_the_annotations_are_printed(publish, monkeypatch, tmp_path):
    monkeypatch.delenv("GITHUB_OUTPUT")
    monkeypatch.delenv("GITHUB_STEP_SUMMARY")
    assert len(publish(summary_of(result("t", "failed")))) == 1
    assert not list(tmp_path.iterdir())


def test_a_file_that_cannot_be_written_is_a_usage_error(publish, tmp_path):
    (tmp_path / "output").mkdir()
    with pytest.raises(UsageError, match=r"Cannot write .*output"):
        publish(summary_of())
