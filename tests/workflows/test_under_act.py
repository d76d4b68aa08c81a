"""The real workflow files, run by act with stand-in actions. `nox -s act` runs these."""

import importlib.util
import json
import re
import shutil

import pytest

from modtests_ci.history.store import reading
from tests.wheels import ROOT, distributions, offline, wheelhouse
from tests.workflows.hub import Hub

pytestmark = pytest.mark.skipif(shutil.which("act") is None, reason="act is not on PATH")

SUITE = """
    import os, pathlib

    def test_a(): assert not os.environ.get("BREAK")
    def test_b(): pass
    def test_c(): pass
    def test_d():
        if (mark := os.environ.get("FLAKE")) and not os.path.exists(mark):
            pathlib.Path(mark).touch()
            raise ConnectionError("only the first time")
"""
ALL_PASSED = dict.fromkeys(["test_a", "test_b", "test_c", "test_d"], "passed")
RELEASED = ROOT / "tests/modtests_ci/adopt/released/modtests.yml"
SECRETS = {"env": "HUB_TOKEN=hush-hush"}
NPU = """
    [tool.modtests.backends.npu]
    device = "cpu"
    runner = ["npu-box"]
"""


@pytest.fixture
def fresh_hub(project, tmp_path):
    project.write("tests/test_it.py", SUITE)
    return Hub(project, tmp_path / "state")


@pytest.fixture
def hub(fresh_hub):
    fresh_hub.adopt()
    return fresh_hub


def shard_of(run, name):
    return next(id for id, s in run.shards().items() if f"tests/test_it.py::{name}" in s["tests"])


def test_all_green_and_two_calls_do_not_collide(hub):
    hub.call({"shards": 2}, {"args": "-- -k 'test_a or test_b'"})
    run = hub.run()
    assert (run.green, run.verdicts) == (True, ["passed", "passed"])
    reports = [json.loads(file.read_bytes()) for file in run.artifacts.glob("*/summary.json")]
    assert sorted(report["counts"]["passed"] for report in reports) == [2, 4]
    assert 'outputs: passed {"total": 4, "passed": 4, "failed": 0' in run.log


def test_a_failing_shard_is_red_and_its_second_attempt_decides(hub):
    hub.call({"shards": 2, "args": "--retries 0"})
    run = hub.run(event="pull_request", BREAK=1)
    assert (run.green, run.verdicts) == (False, ["failed"])
    assert run.outcomes() == ALL_PASSED | {"test_a": "failed"}
    assert "::error " in run.log

    failed = shard_of(run, "test_a")
    second = hub.run(f"--matrix=shard:{failed}", event="pull_request", attempt=2)
    [upload] = second.artifacts.glob("*-shard-*-attempt-2")
    assert f"-shard-{failed}-" in upload.name
    assert (second.green, second.outcomes(2)) == (True, ALL_PASSED | {"test_a": "flaky"})
    assert not hub.histories(), "a pull request wrote history"

    [report] = run.artifacts.glob("*-report-attempt-1")
    replay = hub.project.modtests("rerun", "--failed", "--from", report, env={"BREAK": "1"}, exit=1)
    assert "test_a" in replay


def test_a_shard_that_never_uploads_is_red(hub):
    hub.call({"shards": 2})
    run = hub.run(LOSE_UPLOADS="*-shard-cpu-2-*")
    assert (run.green, run.verdicts) == (False, ["incomplete"])
    missing = [test["id"] for test in run.summary()["tests"] if test["outcome"] == "missing"]
    assert missing == run.shards()["cpu-2"]["tests"]


def test_what_init_wrote_serves_a_merge_queue_with_real_installs(fresh_hub, tmp_path_factory):
    fresh_hub.adopt(distributions(tmp_path_factory)[1], installs=True)
    fresh_hub.env = offline(wheelhouse(tmp_path_factory))
    run = fresh_hub.run(workflow="modtests-ci.yml", event="merge_group")
    assert (run.green, run.outcomes(), list(run.shards())) == (True, ALL_PASSED, ["cpu-1"])
    assert "cuda was not tested: no runner is configured" in run.log
    assert run.summary()["untested_backends"] == ["cuda"]
    assert run.read("*-plan/plan.json")["require_device"]
    assert "Write the comment" not in run.log


def test_a_flaky_test_is_green_and_the_spare_history_outlives_the_cache(hub, tmp_path):
    hub.call({})
    first = hub.run(FLAKE=tmp_path / "failed-once")
    assert (first.green, first.outcomes()) == (True, ALL_PASSED | {"test_d": "flaky"})

    # Without the run's record too, which would bring it back as well.
    for lost in (hub.store / "caches", *first.artifacts.glob("*+*")):
        shutil.rmtree(lost)
    assert hub.run(id=2).green
    [kept] = hub.histories()
    [flaky] = json.loads(hub.project.modtests("flaky", "--json", "--history", kept))
    assert (flaky["id"], flaky["runs"]) == ("tests/test_it.py::test_d", 2)


def test_the_default_branch_maps_and_a_pull_request_runs_what_it_affects(hub):
    hub.project.write("pyproject.toml", NPU)
    hub.call({"backends": "npu", "only-affected": True, "args": "--retries 0"})
    served = "--platform=npu-box=-self-hosted"
    whole = hub.run(served)
    assert (whole.outcomes(), bool(whole.shards()["npu-1"]["estimates"])) == (ALL_PASSED, False)
    hub.project.call("git", "update-ref", "refs/remotes/origin/main", "HEAD")

    hub.project.write("README.md", "Only words.")
    idle = hub.run(id=2, event="pull_request")
    assert (idle.green, idle.verdicts, idle.shards()) == (True, ["passed"], {})
    assert "npu-box" not in idle.log, "a job was started on the accelerator"
    assert "No change since origin/main reaches any of the 4 tests on npu" in idle.log

    hub.project.write("tests/test_it.py", SUITE.replace("test_c(): pass", "test_c(): 1 / 0"))
    broken = hub.run(served, id=3, event="pull_request")
    assert (broken.green, broken.outcomes()) == (False, {"test_c": "failed"})
    assert broken.shards()["npu-1"]["estimates"], "the history's durations did not reach the plan"


def test_the_history_gains_pull_requests_overlapping_runs_and_deleted_attempts(hub):
    hub.call({"args": "--retries 0"})
    assert not hub.run(event="pull_request", BREAK=1).green
    shutil.rmtree(hub.store / "artifacts" / "1")  # As "Re-run all jobs" does.
    again = hub.run(event="pull_request", attempt=2)
    assert (again.green, again.outcomes(2)) == (True, ALL_PASSED)

    # The second does not see the first's cache or spare copy, as when both restore before saving.
    assert hub.run(id=2).green
    hub.histories()[0].unlink()
    shutil.rmtree(next(hub.store.glob("artifacts/2/modtests-history@cpu@")))
    assert hub.run(id=3).green
    [kept] = hub.histories()
    with reading(kept) as history:
        on_main = [each.revision.on_default_branch for each in history.headings("cpu", "").values()]
    assert on_main == [False, False, True, True]
    [flaky] = json.loads(hub.project.modtests("flaky", "--json", "--history", kept))
    assert flaky["id"] == "tests/test_it.py::test_a"


def test_a_failed_plan_is_red(hub):
    hub.call({"args": "--no-such-option"})
    run = hub.run()
    assert (run.green, run.verdicts) == (False, ["incomplete"])
    assert "The plan job did not succeed (failure)" in run.log


def test_a_file_that_cannot_be_collected_is_red_after_the_rest_ran(hub):
    hub.project.write("tests/test_broken.py", "import no_such_module")
    hub.call({"shards": 1})
    run = hub.run()
    assert (run.green, run.verdicts, run.outcomes()) == (False, ["failed"], ALL_PASSED)


def test_a_shard_that_is_skipped_is_red(hub):
    hub.project.write("pyproject.toml", NPU)
    hub.call({"backends": "npu"})
    # act skips a job whose label it does not know.
    run = hub.run()
    assert "-P npu-box=" in run.log
    assert (run.green, run.summary()["counts"]["missing"]) == (False, 4)


def test_a_backend_plans_and_runs_on_its_own_runner_with_an_install_command(hub):
    hub.project.write("pyproject.toml", NPU)
    install = "echo 'def test_installed(): pass' > tests/test_more.py"
    runners = '{"npu": ["other-box"]}'
    own = {"runners": runners, "plan-on-backend": True, "no-venv": True}
    hub.call({"backends": "npu", "install": install} | own)
    run = hub.run("--platform=other-box=-self-hosted")
    assert (run.green, run.outcomes()) == (True, ALL_PASSED | {"test_installed": "passed"})
    assert re.findall(r"/(\w+) *\].* Run Main actions/setup-python", run.log) == ["report"]
    unserved = hub.run(id=2)
    assert (unserved.green, unserved.artifacts.exists()) == (False, False)


def test_a_fork_reaches_only_the_fork_runner_and_no_secret(hub):
    hub.project.write("pyproject.toml", NPU)
    hub.project.write("conftest.py", "import os\nassert 'HUB_TOKEN' not in os.environ")
    inputs = {"backends": "cpu npu", "runner": "own-box", "runners": '{"cpu": "own-box"}'}
    hub.call(inputs, secrets=SECRETS)
    # act skips a job whose label it does not know, and here it knows ubuntu-latest alone.
    run = hub.run(event="pull_request", head="stranger/repository")
    assert (run.green, run.verdicts, list(run.shards())) == (True, ["passed"], ["cpu-1"])
    assert "npu was not tested: this code comes from a fork" in run.log
    assert run.summary()["untested_backends"] == ["npu"]


def test_a_project_in_a_folder_gets_its_secrets_on_a_runner_without_setup_python(hub):
    folder = hub.project.path / "python" / "my project"
    folder.mkdir(parents=True)
    for name in ("noxfile.py", "pyproject.toml", "tests"):
        (hub.project.path / name).rename(folder / name)
    wanted = "('hush-hush', '8.0;9.0', 'cpu')"
    found = "(os.environ['HUB_TOKEN'], os.environ['ARCHS'], open('built').read().strip())"
    (folder / "conftest.py").write_text(f"import os\nassert {found} == {wanted}")
    inputs = {"working-directory": "python/my project", "env": "ARCHS=8.0;9.0", "max-parallel": 1}
    install = 'echo "token: $HUB_TOKEN"; echo "$MODTESTS_BACKEND" > built'
    hub.call(inputs | {"install": install, "python-version": "3.99"}, secrets=SECRETS)
    run = hub.run(UNSUPPORTED_SYSTEM=1)
    assert (run.green, run.outcomes(), len(hub.histories())) == (True, ALL_PASSED, 1)
    assert "cannot get Python 3.99" in run.log
    assert "| token: ***" in run.log


def test_pull_request_target_is_refused_before_any_code_runs(hub):
    hub.call({})
    run = hub.run(event="pull_request_target")
    assert (run.green, run.verdicts) == (False, ["incomplete"])
    assert "modtests refuses pull_request_target" in run.log
    assert "nox >" not in run.log


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="torch is not installed")
def test_the_manuals_own_jobs_run_real_cells_on_sim(hub):
    manual = (ROOT / "docs/how-to/github-actions.md").read_text(encoding="utf-8")
    [example] = re.findall(r"## Your own jobs\n.*?```yaml\n(.*?)```", manual, re.DOTALL)
    cells = "--builtin --module Linear --check cpu_gpu_parity --require-device"
    example = example.replace("backends: cpu cuda", f"backends: sim\n          args: {cells}")
    hub.project.write(".github/workflows/caller.yml", example)
    hub.project.write("ci/build-extension", "#!/bin/sh\necho built the extension").chmod(0o755)
    run = hub.run()
    assert (run.green, run.verdicts, list(run.shards())) == (True, ["passed"], ["sim-1"])
    assert "| built the extension" in run.log
    tests = run.summary()["tests"]
    assert {test["outcome"] for test in tests} == {"passed"}
    assert all("Linear" in test["id"] and "-sim-" in test["id"] for test in tests)


def test_the_released_workflow_runs_this_package(hub):
    shutil.copy(RELEASED, hub.project.path / ".github/workflows")
    shutil.rmtree(hub.project.path / ".github/actions")
    hub.call({"shards": 1})
    run = hub.run()
    assert (run.green, run.outcomes(), len(hub.histories())) == (True, ALL_PASSED, 1)
    assert not hub.run(id=2, event="pull_request_target").green


@pytest.mark.parametrize(("workflow", "event"), [("ci.yml", "push"), ("nightly.yml", "schedule")])
def test_the_module_job_of_our_own_workflow(hub, workflow, event):
    shutil.copy(ROOT / ".github/workflows" / workflow, hub.project.path / ".github/workflows")
    hub.project.write("pyproject.toml", '[tool.modtests.backends.sim]\ndevice = "cpu"')  # No torch.
    run = hub.run("--job=modules", workflow=workflow, event=event, GITHUB_RUN_NUMBER=41)
    assert (run.green, list(run.shards())) == (True, ["cpu-1", "sim-1"])
    plan = run.read("*-plan/plan.json")
    nightly = workflow == "nightly.yml"
    assert (plan["seed"], plan["selection"]["slow"]) == ((41, True) if nightly else (0, False))
    assert len(hub.histories()) == 1
