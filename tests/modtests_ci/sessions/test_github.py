import json

import pytest
import yaml

from modtests_ci.backends import declare
from modtests_ci.errors import UsageError
from modtests_ci.sessions import github
from tests.wheels import ROOT

BACKENDS = declare({"npu": {"device": "npu", "runner": ["self-hosted", "npu"]}})
WORKFLOW = yaml.safe_load((ROOT / ".github/workflows/modtests.yml").read_bytes())
# YAML reads the key `on` as true.
DEFAULTS = {
    name: each["default"] for name, each in WORKFLOW[True]["workflow_call"]["inputs"].items()
}


def assign(fork_runner="", **inputs):
    return github.assign_runners(DEFAULTS | inputs, BACKENDS, fork_runner)


def test_hardware_gets_a_job_only_with_a_runner():
    runners, left_out = assign(backends="cpu sim cuda rocm npu", runners='{"ROCm": {"group": "a"}}')
    assert runners == {
        "cpu": "ubuntu-latest",
        "sim": "ubuntu-latest",
        "rocm": {"group": "a"},
        "npu": ["self-hosted", "npu"],
    }
    assert left_out == ["cuda was not tested: no runner is configured for it."]


def test_the_input_outranks_the_configuration():
    assert assign(backends="npu", runners='{"npu": "other"}')[0] == {"npu": "other"}


def test_a_fork_gets_neither_hardware_nor_our_own_runners():
    runners, left_out = assign("hosted", backends="cpu npu", runners='{"cpu": "self-hosted"}')
    assert runners == {"cpu": "hosted"}
    assert left_out == ["npu was not tested: this code comes from a fork."]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"backends": "cpu,cuda"}, "single spaces"),
        ({"backends": ""}, "single spaces"),
        ({"backends": "cpu\n::error::x"}, r"'cpu\\n::error::x'"),
        ({"backends": "cudaa"}, "Did you mean cuda"),
        ({"runners": '["self-hosted"]'}, "Give a JSON object"),
        ({"runners": "cuda: gpu"}, "Give a JSON object"),
        ({"runners": '{"gpu": "a"}'}, "no backend 'gpu'"),
        ({"backends": "cpu sim", "plan-on-backend": True}, "once for each backend"),
        ({"backends": "npu", "plan-on-backend": True}, "in the input `runners`"),
    ],
)
def test_wrong_inputs_are_refused(inputs, message):
    with pytest.raises(UsageError, match=message):
        assign(**inputs)


@pytest.mark.parametrize(
    ("containers", "message"),
    [
        ("pytorch/pytorch", "Give a JSON object"),
        ('{"cudaa": "image"}', "Did you mean cuda"),
        ('{"cpu": "image", "cuda": {"options": "--gpus all"}}', "names no image for cuda"),
    ],
)
def test_wrong_containers_are_refused_before_a_shard_starts(containers, message):
    with pytest.raises(UsageError, match=message):
        github.check_containers({"containers": containers}, BACKENDS)


def test_an_actions_text_means_what_the_workflows_types_do():
    as_text = {name: json.dumps(value).strip('"') for name, value in DEFAULTS.items()}
    texts, typed = (github.read_inputs(json.dumps(each)) for each in (as_text, DEFAULTS))
    assert all(texts[name] == typed[name] for name in (*github.SWITCHES, *github.NUMBERS))
    with pytest.raises(UsageError, match="Give true or false"):
        github.read_inputs(json.dumps(as_text | {"no-venv": "yes"}))


def test_only_what_is_given_overrides_the_configuration():
    given = github.plan_options(DEFAULTS | {"target-minutes": 2.5, "variant": "v"}, ["cpu", "sim"])
    assert given[:-2] == ["--backend=cpu", "--backend=sim", "--target-minutes=2.5", "--variant=v"]


def test_the_matrix_holds_no_test_and_no_backend_without_a_runner():
    planned = {"shards": [{"id": "cpu-1", "backend": "cpu", "tests": ["secret"]}]}
    job = {"shard": "cpu-1", "backend": "cpu", "runner": "box"}
    assert github.job_matrix(planned, {"cpu": "box"}) == [job]
    with pytest.raises(UsageError, match="Name cpu in the input `backends`"):
        github.job_matrix(planned, {"cuda": "box"})


def test_artifact_names_differ_with_any_input_and_with_the_plan():
    names = {github.artifact_prefix(DEFAULTS | {name: "x"}, "plan") for name in DEFAULTS}
    names |= {github.artifact_prefix(DEFAULTS, plan) for plan in ("plan", "other")}
    assert len(names) == len(DEFAULTS) + 2


def test_history_is_recovered_only_from_the_default_branch_of_this_repository():
    def artifact(run, branch="main", head=1, expired=False):
        origin = {"id": run, "head_branch": branch, "repository_id": 1, "head_repository_id": head}
        return {"created_at": f"2026-01-0{run}", "expired": expired, "workflow_run": origin}

    untrusted = [artifact(3, branch="topic"), artifact(4, head=2), artifact(5, expired=True)]
    assert github.newest_trusted_run([artifact(1), artifact(2), *untrusted], "main") == 2
    assert github.newest_trusted_run(untrusted, "main") is None


@pytest.mark.parametrize(("gh", "cure"), [("", "Install it"), ("exit 1", "`actions: read`")])
def test_a_history_that_cannot_be_recovered_names_the_cure(tmp_path, monkeypatch, gh, cure):
    if gh:
        (tmp_path / "gh").write_text(f"#!/bin/sh\n{gh}\n")
        (tmp_path / "gh").chmod(0o755)
    for name, value in {"PATH": tmp_path, "HISTORY_NAME": "a", "GITHUB_REPOSITORY": "b/c"}.items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(UsageError, match=cure):
        github.recover_history(None, None)


def test_the_manual_lists_every_input():
    manual = (ROOT / "docs/how-to/github-actions.md").read_text(encoding="utf-8")
    assert [name for name in DEFAULTS if f"`{name}`" not in manual] == []
