"""What act cannot show of the workflows: their rules, and their scripts after a cancelled job."""

import itertools
import json
import re
import shutil
import subprocess

import pytest
import yaml

from tests.wheels import ROOT
from tests.workflows.lint_actions import faults

FILES = sorted(ROOT.glob(".github/workflows/*"))
WORKFLOW = yaml.safe_load((ROOT / ".github/workflows/modtests.yml").read_bytes())
JOBS = WORKFLOW["jobs"]
ACTIONS = {
    file.parent.name.removeprefix("modtests-"): yaml.safe_load(file.read_bytes())
    for file in sorted(ROOT.glob(".github/actions/*/action.yml"))
}
REPORT_STEPS = {step.get("id"): step for step in ACTIONS["report"]["runs"]["steps"]}
RESULTS = ("success", "failure", "cancelled", "skipped")


@pytest.fixture
def run_step(tmp_path):
    """Runs a step of the report job as GitHub does, with a `python` that prints its arguments."""
    if (bash := shutil.which("bash")) is None:
        pytest.skip("bash is not on PATH")
    (tmp_path / "python").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "python").chmod(0o755)

    def run(id, **env):
        files = {"GITHUB_OUTPUT": "output", "GITHUB_STEP_SUMMARY": "summary"}
        files |= {"GITHUB_ACTION_PATH": ROOT / ".github/actions/modtests-report"}
        files |= {"MODTESTS_PYTHON": "python"}
        return subprocess.run(
            [bash, "--noprofile", "--norc", "-eo", "pipefail", "-c", REPORT_STEPS[id]["run"]],
            cwd=tmp_path,
            env={"PATH": f"{tmp_path}:/usr/bin:/bin", **files, **env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    return run


@pytest.mark.parametrize("merged", ["passed", "failed", "incomplete", ""])
def test_the_report_is_green_only_when_the_merge_and_every_job_are(run_step, merged):
    for shards, merge in itertools.product(RESULTS, RESULTS):
        done = run_step("gate", VERDICT=merged, SHARD_RESULT=shards, MERGE_RESULT=merge)
        green = (merged, shards, merge) == ("passed", "success", "success")
        verdict = "passed" if green else "failed" if merged == "failed" else "incomplete"
        assert (done.returncode == 0, done.stdout.split()[-1]) == (green, f"verdict={verdict}")


@pytest.mark.parametrize(
    ("plan", "shards", "problem"),
    [
        ("success", "success", None),
        ("success", "failure", None),
        ("success", "cancelled", "A shard job was cancelled."),
        ("success", "skipped", "A shard job was skipped."),
        (
            "cancelled",
            "skipped",
            "The plan job did not succeed (cancelled). Its log has the cause.",
        ),
    ],
)
def test_the_merge_is_told_what_the_files_cannot_show(run_step, plan, shards, problem):
    words = run_step("merge", PLAN_RESULT=plan, SHARD_RESULT=shards).stdout.splitlines()
    assert dict(itertools.pairwise(words)).get("--problem") == problem


def test_the_report_and_its_verdict_are_never_skipped():
    gate = REPORT_STEPS["gate"]
    assert (JOBS["report"]["if"], gate["if"]) == ("always()", "always()")
    assert JOBS["report"]["needs"] == [name for name in JOBS if name != "report"]
    assert "continue-on-error" not in {*gate, *itertools.chain(*JOBS.values())}


def test_the_workflow_hands_each_input_on_and_has_no_script_of_its_own():
    inputs = WORKFLOW[True]["workflow_call"]["inputs"]  # YAML reads the key `on` as true.
    for name, job in JOBS.items():
        _, step = job["steps"]
        assert step["uses"].endswith(name)
        assert step["with"].keys() == ACTIONS[name]["inputs"].keys()
    text = json.dumps([WORKFLOW["env"], JOBS])
    assert [name for name in inputs if f"inputs.{name} " not in text] == []


def test_no_secret_is_read_without_the_test_for_a_fork():
    uses = re.findall(r"\$\{\{([^}]*)secrets\.", json.dumps(WORKFLOW))
    assert {*uses} == {" env.FROM_FORK == 'false' && "}


@pytest.mark.skipif(shutil.which("actionlint") is None, reason="actionlint is not on PATH")
@pytest.mark.parametrize("wrong", ["inputs.shardd", "steps.absent.outputs.a", "secrets.TOKEN"])
def test_the_lint_of_the_actions_finds_a_planted_fault(wrong):
    text = (ROOT / ".github/actions/modtests-shard/action.yml").read_text(encoding="utf-8")
    assert faults(text.replace("inputs.shard ", f"{wrong} "))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_jobs_have_time_limits_pinned_actions_and_no_expression_in_a_script(path):
    workflow = yaml.safe_load(path.read_bytes())
    jobs = [job for job in workflow["jobs"].values() if "uses" not in job]
    steps = [step for job in jobs for step in job["steps"]]
    assert all("timeout-minutes" in job for job in jobs)
    steps += [step for action in ACTIONS.values() for step in action["runs"]["steps"]]
    assert all(re.search(r"^\./|@[0-9a-f]{40}$", step["uses"]) for step in steps if "uses" in step)
    assert not [step for step in steps if "${{" in step.get("run", "")]
    assert workflow["permissions"] == {}
    assert "write" not in json.dumps([job["permissions"] for job in workflow["jobs"].values()])
