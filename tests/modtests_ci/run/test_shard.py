"""`run_shard` as a library call, as reruns use it."""

import signal

import msgspec
import pytest

from modtests_ci.backends import BUILT_IN
from modtests_ci.errors import UsageError
from modtests_ci.records.formats import FORMAT
from modtests_ci.records.journal import (
    JOURNAL_FILE,
    Collected,
    Environment,
    Note,
    Problem,
    Ran,
    read_journal,
)
from modtests_ci.records.plan import Plan, Selection, Shard
from modtests_ci.run.replay import Replay, replay_index
from modtests_ci.run.resources import Resources
from modtests_ci.run.shard import run_shard
from modtests_ci.run.supervisor import spawner, watchdog
from modtests_ci.run.supervisor.spawner import Spawner
from tests.modtests_ci.run.helpers import is_gone, suite, traces


def ids(names):
    return tuple(f"test_it.py::test_{name}" for name in names)


def plan_of(names, **fields):
    return Plan(FORMAT, "plan", (Shard("cpu-1", "cpu", ids(names), 0.0),), **fields)


def limit(monkeypatch, is_stuck):
    """A short deadline for what hangs, and a long one for all else, which a busy machine needs."""
    monkeypatch.setattr(watchdog.Watchdog, "limit", property(lambda it: 2 if is_stuck(it) else 120))


@pytest.fixture
def run(project, monkeypatch):
    monkeypatch.chdir(project.path)
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:hypothesispytest")

    def run(plan, **options):
        folder, resources = project.path / "out", Resources(BUILT_IN["cpu"], workers=1)
        run_shard(plan, "cpu-1", folder, resources, environment=Environment(), **options)
        return read_journal(folder / JOURNAL_FILE).events

    return run


def test_a_replay_runs_exactly_its_tests_in_order_with_its_seed(project, run):
    suite(
        project,
        """
        import random

        @pytest.fixture
        def fresh(): return []

        def test_a(fresh):
            assert not fresh
            fresh.append(trace(random.random()))

        def test_f(): assert 0
        def test_x(): os._exit(1)
        """,
    )
    handler = signal.getsignal(signal.SIGINT)
    events = run(plan_of("a"), replays=[Replay(ids("faaxa"), 1), Replay(ids("?a"), 2)])
    ran = [event for event in events if isinstance(event, Ran)]
    assert [(e.test[-1], e.attempt.outcome, replay_index(e.attempt)) for e in ran] == [
        *(("f", "failed", 0), ("a", "passed", 0), ("a", "passed", 0), ("x", "crashed", 0)),
        *(("a", "passed", 0), ("a", "passed", 1)),
    ]
    workers = [event.attempt.worker for event in ran]
    assert [workers.count(worker) for worker in dict.fromkeys(workers)] == [4, 1, 1]
    assert Collected(absent=ids("?")) in events
    draws = traces(project)
    assert draws[0] == draws[1] == draws[2] != draws[3]
    assert signal.getsignal(signal.SIGINT) is handler


def test_the_timeout_covers_collection(project, run, monkeypatch):
    limit(monkeypatch, lambda it: it.file == "test_a.py")
    suite(project, "ctypes.PyDLL(None).sleep(600)", "test_a.py")
    suite(project, "def test_b(): pass")
    events = run(plan_of("b"))
    (problem,) = (event.message for event in events if isinstance(event, Problem))
    assert problem.startswith("pytest hung while importing test_a.py")
    assert 'test_a.py", line' in problem
    assert [event.attempt.outcome for event in events if isinstance(event, Ran)] == ["passed"]


def test_a_worker_that_no_kill_ends_is_given_up_and_the_rest_run(project, run, monkeypatch):
    """As one that is stuck in a driver."""
    monkeypatch.setattr(Spawner, "kill", lambda *_: None)
    monkeypatch.setattr(watchdog, "KILL_SECONDS", 0.1)
    limit(monkeypatch, lambda it: it.test in ids("a"))
    suite(project, "def test_a(): time.sleep(600)\ndef test_b(): pass")
    events = run(plan_of("ab", retries=0))
    assert [e.attempt.outcome for e in events if isinstance(e, Ran)] == ["timeout", "passed"]


def test_a_worker_that_waits_at_exit_for_a_tests_child_is_ended_with_it(project, run, monkeypatch):
    limit(monkeypatch, lambda it: it.doing == watchdog.EXITING and it.stack_file.name == "gw0")
    suite(
        project,
        """
        import multiprocessing

        def test_a():
            child = multiprocessing.Process(target=time.sleep, args=(600,))
            child.start()
            trace(child.pid)
        """,
    )
    events = run(plan_of("a"))
    (note,) = (event for event in events if isinstance(event, Note | Problem))
    assert isinstance(note, Note)
    assert note.message.startswith("pytest hung while running its exit handlers")
    assert is_gone(traces(project)[0][0])


def test_a_stopped_fork_server_ends_the_shard_with_the_reason(project, run, monkeypatch):
    monkeypatch.setattr(spawner, "STOPPED_SECONDS", 0.3)
    suite(project, "def test_a(): trace(os.getppid()); os.kill(os.getppid(), signal.SIGSTOP)")
    (problem,) = (event.message for event in run(plan_of("a")) if isinstance(event, Problem))
    assert "SIGSTOP" in problem
    assert is_gone(traces(project)[0][0])


def test_an_unknown_option_is_a_usage_error_and_ends_the_journal(project, run):
    with pytest.raises(UsageError, match="--no-such-option"):
        run(plan_of("a", selection=Selection(("--no-such-option",))))
    assert read_journal(project.path / "out" / JOURNAL_FILE).finished.interrupted


def test_a_resume_refuses_the_journal_of_another_plan(project, run):
    suite(project, "def test_a(): trace('ran')")
    run(plan_of("a"), resume=True)
    run(plan_of("a"), resume=True)
    assert traces(project) == [["ran"]]
    before = (project.path / "out" / JOURNAL_FILE).read_bytes()
    with pytest.raises(UsageError, match="without --resume"):
        run(msgspec.structs.replace(plan_of("a"), id="other"), resume=True)
    assert (project.path / "out" / JOURNAL_FILE).read_bytes() == before


def test_a_folder_that_cannot_be_written_is_a_usage_error(project, run):
    project.write("out", "a file")
    with pytest.raises(UsageError, match="Cannot run shard cpu-1"):
        run(plan_of("a"))
