import json
import signal
import sys
import time

import pytest

from modtests_ci.backends import BUILT_IN
from modtests_ci.sessions.environment import Needs
from modtests_ci.sessions.stages import Project, rerun_backend
from tests.wheels import THIS_PYTHON_FIRST

SUITE = """
    import os
    def test_one(): pass
    def test_two(): assert not os.environ.get("BREAK")
    def test_left_out(): pass
"""


@pytest.fixture
def here(nox):
    """The sessions on the Python that runs these tests."""
    nox.project.env |= {"PATH": THIS_PYTHON_FIRST, "MODTESTS_TORCH": "none"}
    nox.project.write("test_it.py", SUITE)
    return nox


def test_a_backend_session_is_modtests_run_and_rerun_replays_it(here):
    args = ("--retries", "0", "--workers", "1", "--", "-k", "not left_out")
    here("--no-venv", "-s", "cpu", "--", *args, env={"BREAK": "1"}, exit=1)
    outcomes = {"test_it.py::test_one": "passed", "test_it.py::test_two": "failed"}
    assert here.project.outcomes() == outcomes
    assert "1 passed" in here("--no-venv", "-s", "rerun", "--", "--failed")


def test_plan_shard_and_merge_with_further_arguments_from_the_environment(here):
    further = {"MODTESTS_ARGS": "-- -k 'one or two'"}
    here("--no-venv", "-s", "plan", "--", "--shards", "2", env=further)
    here("--no-venv", "-s", "shard", "--", "cpu-1", "--workers", "1")
    here("--no-venv", "-s", "merge", exit=1)
    assert sorted(here.project.outcomes().values()) == ["missing", "passed"]


@pytest.mark.parametrize(
    ("args", "env", "message"),
    [
        (["shard"], {}, "Expected a shard's id, such as cuda-3"),
        (["shard", "--", "cudaa-1"], {}, "Did you mean cuda?"),
        (["cpu"], {"MODTESTS_TORCH_INDEX": '{"cudaa": "cu126"}'}, "Did you mean cuda?"),
        (["merge"], {"MODTESTS_ARGS": "-k 'open"}, "No closing quotation"),
    ],
)
def test_wrong_arguments_are_named(here, args, env, message):
    assert message in here("--no-venv", "-s", *args, env=env, exit=1)


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_nox_alone_lets_modtests_write_its_results(here, number):
    waits = "import pathlib, time\ndef test_waits(): pathlib.Path('begun').touch(); time.sleep(600)"
    here.project.write("test_it.py", waits)
    with here.project.start(*here.command("--no-venv", "-s", "cpu")) as process:
        while not (here.project.path / "begun").exists():
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.05)
        process.send_signal(number)
        assert process.wait(timeout=60) == 130
        assert here.project.summary()["verdict"] == "incomplete"


@pytest.mark.parametrize(
    ("args", "has_gpu", "expected"),
    [
        (["--shard", "cuda-3"], False, "cuda"),
        (["--shard=cuda-3", "--backend", "SIM"], True, "sim"),
        (["--failed"], True, "cuda"),
        (["--failed"], False, "cpu"),
        (["--failed", "--from", "absent"], True, "cpu"),
        (["--failed", "--", "--backend", "xpu"], False, "cpu"),
    ],
)
def test_rerun_gets_the_torch_of_what_it_replays(
    nvidia_smi, tmp_path, monkeypatch, args, has_gpu, expected
):
    nvidia_smi("echo 580.1" if has_gpu else "exit 6")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "test-results" / "cut").mkdir(parents=True)
    plan = {"shards": [{"backend": "cpu"}, {"backend": "cuda"}]}
    (tmp_path / "test-results" / "plan.json").write_text(json.dumps(plan))
    (tmp_path / "test-results" / "cut" / "plan.json").write_text('{"sha')
    assert rerun_backend(Project(BUILT_IN, Needs(), {}), args).name == expected
