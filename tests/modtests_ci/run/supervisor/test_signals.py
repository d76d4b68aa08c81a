"""An interrupted shard keeps what it has, leaves nothing running, and can be resumed."""

import signal
import sys
import time

import psutil
import pytest

from tests.modtests_ci.run.helpers import (
    attempts,
    eventually,
    is_gone,
    journal,
    outcomes,
    results,
    start,
    suite,
    traces,
)

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")

SUITE = """
@pytest.fixture(scope="session", autouse=True)
def resource():
    yield
    first_time("torn-down")

def test_done(): trace("done")
def test_flaky(): trace("flaky"); assert not first_time("flaky")

def test_stuck():
    trace("stuck")
    if not (HERE / "stuck.flag").exists():
        (HERE / "torn-down.flag").unlink()
        first_time("stuck")
        {hang}

def test_left(): trace("left")
"""
HALF_DONE = {
    "test_done": "passed",
    "test_flaky": "failed",
    "test_stuck": "missing",
    "test_left": "missing",
}


def stop_halfway(project, hang, *signals):
    """The exit status. No descendant may be left."""
    suite(project, SUITE.format(hang=hang))
    with start(project, "run", "--workers", 1) as process:
        try:
            eventually((project.path / "stuck.flag").exists)
            family = psutil.Process(process.pid).children(recursive=True)
            for number in signals:
                process.send_signal(number)
            process.communicate(timeout=120)
        finally:
            process.kill()
    assert len(family) >= 3
    eventually(lambda: all(is_gone(member.pid) for member in family), seconds=30)
    return process.returncode


def test_ctrl_c_tears_fixtures_down_and_keeps_the_finished_results(project):
    assert stop_halfway(project, "time.sleep(600)", signal.SIGINT) == 1
    assert outcomes(project) == HALF_DONE
    assert journal(project).finished.interrupted
    assert (project.path / "torn-down.flag").exists()
    assert (project.path / "test-results/shards/cpu-1/junit.xml").exists()


def test_sigterm_ends_a_worker_that_heeds_no_signal(project):
    hang = "while True: ctypes.PyDLL(None).sleep(600) if signal.signal(2, signal.SIG_IGN) else 0"
    assert stop_halfway(project, hang, signal.SIGTERM) == 1
    assert outcomes(project) == HALF_DONE


def test_after_sigkill_the_results_merge_and_a_resume_runs_only_what_is_left(project):
    hang = "signal.signal(2, signal.SIG_IGN); ctypes.PyDLL(None).sleep(600)"
    assert stop_halfway(project, hang, signal.SIGKILL) == -signal.SIGKILL
    project.modtests("merge", exit=1)
    assert outcomes(project) == HALF_DONE

    with (project.path / "test-results/shards/cpu-1/results.jsonl").open("a") as file:
        file.write('{"event":"ran","test":"test_it.py::te')
    (project.path / "trace").unlink()
    project.modtests("shard", "cpu-1", "--resume", "--workers", 1)
    assert traces(project) == [["stuck"], ["left"], ["flaky"]]
    project.modtests("merge")
    flaky = results(project)["test_flaky"]
    assert attempts(flaky) == ["failed", "passed"]
    assert len({attempt["worker"] for attempt in flaky["attempts"]}) == 2


def test_the_time_after_ctrl_z_counts_against_no_test(project):
    suite(
        project,
        """
        def test_it():
            first_time("began")
            wait_for("continued")
            time.sleep(0.3)
        """,
    )
    with start(project, "run", "--timeout", 4, "--retries", 0) as process:
        eventually((project.path / "began.flag").exists)
        process.send_signal(signal.SIGSTOP)
        time.sleep(4.5)
        process.send_signal(signal.SIGCONT)
        (project.path / "continued.flag").touch()
        output, _ = process.communicate(timeout=120)
    assert process.returncode == 0, output
