"""A long shard shows that it is alive, on a terminal and in a log."""

import contextlib
import io
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from modtests_ci.records.journal import Attempt
from modtests_ci.run.supervisor import progress
from modtests_ci.run.supervisor.progress import MOST_FAILURES_NAMED, Progress
from tests.modtests_ci.run.helpers import start, suite

PASSED, FAILED = Attempt("passed", 0, ""), Attempt("failed", 0, "ValueError: no\ntraceback")

HELD_UP = """
def test_done(): pass
def test_slow(): wait_for("seen")
"""


def test_a_log_gets_a_line_as_the_shard_runs_and_it_names_the_slow_test(project):
    suite(project, HELD_UP)
    with start(project, "run", "--workers", 1, "--retries", 0) as process:
        line = next(line for line in process.stdout if "so far: test_it.py::test_slow" in line)
        project.write("seen.flag", "")
        process.communicate()
    assert line.startswith("cpu-1: 1 of 2 tests in 0:")
    assert "1 passed" in line
    assert process.returncode == 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_one_line_that_is_redrawn_and_then_erased(project):
    suite(project, HELD_UP)
    screen, terminal = os.openpty()
    shown = b""
    with start(project, "run", "--workers", 1, "--retries", 0, stdout=terminal) as process:
        os.close(terminal)
        with contextlib.suppress(OSError):  # Linux's way to say that the other end is closed.
            while more := os.read(screen, 4096):
                shown += more
                if b"1 of 2 tests" in shown:
                    project.write("seen.flag", "")
    os.close(screen)
    *drawn, after = shown.split(b"\r\x1b[K")[1:]
    assert any(line.startswith(b"cpu-1: 1 of 2 tests") for line in drawn)
    assert not any(b"\n" in line for line in drawn)
    assert not after.startswith(b"cpu-1")
    assert process.returncode == 0


def test_a_closed_pipe_loses_no_result(project):
    suite(project, "def test_fails(): wait_for('closed'); assert 0\ndef test_later(): pass")
    with start(project, "run", "--workers", 1, "--retries", 0, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        project.write("closed.flag", "")
    assert list(project.outcomes().values()) == ["failed", "passed"]


def test_an_hour_of_log_is_neither_silent_nor_a_flood(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    log = io.StringIO()
    shown = Progress("cpu-1", 3600, log)
    for second in range(3600):
        clock.now = second
        shown.count(f"test_{second}", FAILED)
        shown.tick({})
    lines = log.getvalue().splitlines()
    assert sum("ValueError: no" in line for line in lines) == MOST_FAILURES_NAMED
    assert 120 <= sum(" of 3,600 tests" in line for line in lines) <= 125


def test_a_retry_moves_a_test_from_failed_to_flaky():
    shown = Progress("cpu-1", 3, None)
    for test, attempt in [("a", FAILED), ("b", FAILED), ("a", PASSED), ("b", FAILED)]:
        shown.count(test, attempt)
    assert shown.line().startswith("cpu-1: 2 of 3 tests")
    assert shown.line().endswith(", 1 failed, 1 flaky")


def test_a_failure_cannot_command_the_terminal_or_the_ci():
    log = io.StringIO()
    Progress("cpu-1", 1, log).count("a\n::error::b", Attempt("failed", 0, "\x1b[2J##[error]c"))
    (line,) = log.getvalue().splitlines()
    assert "\x1b" not in line
    assert "##[" not in line
