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
    Problem,
    Ran,
    read_journal,
)
from modtests_ci.records.plan import Plan, Selection, Shard
from modtests_ci.run import watch
from modtests_ci.run.replay import Replay, replay_index
from modtests_ci.run.resources import Resources
from modtests_ci.run.shard import run_shard
from tests.modtests_ci.run.helpers import suite, traces


def ids(names):
    return tuple(f"test_it.py::test_{name}" for name in names)


def plan_of(names, **fields):
    return Plan(FORMAT, "plan", (Shard("cpu-1", "cpu", ids(names), 0.0),), **fields)


@pytest.fixture
def run(project, monkeypatch):
    monkeypatch.chdir(project.path)
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)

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
    monkeypatch.setattr(
        watch.Watch, "limit", property(lambda it: 1 if it.file == "test_a.py" else 99)
    )
    suite(project, "ctypes.PyDLL(None).sleep(600)", "test_a.py")
    suite(project, "def test_b(): pass")
    events = run(plan_of("b"))
    (problem,) = (event.message for event in events if isinstance(event, Problem))
    assert problem.startswith("pytest hung while importing test_a.py")
    assert 'test_a.py", line' in problem
    assert [event.attempt.outcome for event in events if isinstance(event, Ran)] == ["passed"]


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
