"""The actions' logic: which jobs exist, where they run, what artifacts are named."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import nox

from modtests_ci.backends import Backend, find
from modtests_ci.errors import UsageError
from modtests_ci.sessions.environment import prepare
from modtests_ci.sessions.process import run_python
from modtests_ci.sessions.stages import Project, modtests
from modtests_ci.sessions.wheel_index import ALL, named_indexes

PLAN = Path("test-results/plan.json")
HISTORY = Path(".modtests/history.db")
SWITCHES = ("only-affected", "plan-on-backend", "no-venv")
RECORDS, FLAG = Path(".modtests/records"), Path(".modtests/flag.txt")
RECORD_FILES = "history-*.json.gz"
NUMBERS = ("shards", "target-minutes")

Inputs = Mapping[str, Any]
Runner = Any
"""Whatever `runs-on` takes: a label, a list of labels, or a group."""


def plan(project: Project, session: nox.Session) -> None:
    """The workflow's plan job."""
    if os.environ.get("GITHUB_EVENT_NAME") == "pull_request_target":
        # The actions refuse it sooner, and a copy of the workflow may be older than they are.
        raise UsageError(
            "modtests refuses pull_request_target, which tests the default branch and not the "
            "pull request. Use pull_request."
        )
    inputs = read_inputs(os.environ["MODTESTS_INPUTS"])
    check_containers(inputs, project.backends)
    runners, left_out = assign_runners(inputs, project.backends, os.environ["MODTESTS_FORK_RUNNER"])
    for message in left_out:
        print(f"::warning title=A backend was left out::{message}", flush=True)
        _append("GITHUB_STEP_SUMMARY", f"{message}\n")
    if not runners:
        raise UsageError("No backend has a runner, so nothing can be tested.")
    options = plan_options(inputs, list(runners))
    options += [f"--untested={name}" for name in inputs["backends"].split() if name not in runners]
    options += selecting_options(inputs, os.environ)
    planner = project.backends[next(iter(runners)) if inputs["plan-on-backend"] else "cpu"]
    if not inputs["plan-on-backend"] and named_indexes().keys() == {ALL}:
        del os.environ["MODTESTS_TORCH_INDEX"]  # A plain value is for the shards.
    PLAN.unlink(missing_ok=True)
    # A plan records what went wrong in collection, and the report fails for it after the rest ran.
    modtests(session, project.prepare(session, planner), "plan", *options, codes=(0, 1, 3))
    if not PLAN.exists():
        raise UsageError(f"modtests did not write {PLAN}. Its message is above.")
    planned = json.loads(PLAN.read_bytes())
    _append("GITHUB_OUTPUT", f"matrix={json.dumps(job_matrix(planned, runners))}")
    _append("GITHUB_OUTPUT", f"artifacts={artifact_prefix(inputs, planned['id'])}")


def merge(project: Project, session: nox.Session) -> None:
    """The report job: fetch other runs' records, merge, and leave this run's own record."""
    python = prepare(session, None)
    if os.environ.get("HISTORY_NAME"):
        module = ("-P", "-m", "modtests_ci.history.artifacts", str(HISTORY), str(RECORDS))
        run_python(session, python, *module, codes=range(-64, 256))  # The merge runs in any case.
    session.env["GH_TOKEN"] = None
    for stale in PLAN.parent.glob(RECORD_FILES):
        stale.unlink()
    try:
        modtests(session, python, "merge", f"--history={HISTORY}", "--history-record")
    finally:
        for record in PLAN.parent.glob(RECORD_FILES):
            RECORDS.mkdir(parents=True, exist_ok=True)
            record.replace(RECORDS / record.name)
            FLAG.write_text("This run has a record for modtests' history.\n", encoding="utf-8")
            _append("GITHUB_OUTPUT", "recorded=true")


def recover_history(project: Project, session: nox.Session) -> None:
    """Fetch the history from an earlier run's artifact, after the cache has lost it."""
    name, repository = os.environ["HISTORY_NAME"], os.environ["GITHUB_REPOSITORY"]
    query = ("--method", "GET", "--raw-field", f"name={name}", "--raw-field", "per_page=100")
    if shutil.which("gh") is None:
        raise UsageError("The history cannot be recovered without `gh`. Install it on this runner.")
    listing = subprocess.run(
        ["gh", "api", f"repos/{repository}/actions/artifacts", *query], stdout=subprocess.PIPE
    )
    if listing.returncode:
        raise UsageError("GitHub did not list the artifacts. The job needs `actions: read`.")
    run = newest_trusted_run(json.loads(listing.stdout)["artifacts"], os.environ["GITHUB_REF_NAME"])
    if run is None:
        session.log("No earlier run has kept a history, so this one starts it.")
        return
    where = ("--repo", repository, "--name", name, "--dir", HISTORY.parent)
    session.run("gh", "run", "download", str(run), *where, external=True)


def read_inputs(text: str) -> Inputs:
    """An action's inputs are all text. An older copy of the workflow sends its own, with types."""
    inputs = json.loads(text)
    for name in SWITCHES:
        value = str(inputs.get(name, "")).casefold()
        if value not in ("true", "false", ""):
            raise UsageError(f"The input `{name}` is {value!r}. Give true or false.")
        inputs[name] = value == "true"
    return {**inputs, **{name: 0 for name in NUMBERS if inputs[name] == "0"}}


def check_containers(inputs: Inputs, backends: Mapping[str, Backend]) -> None:
    """GitHub would pass over a misspelt backend, and run its shards on the host."""
    example = '{"cuda": {"image": "NAME", "options": "--gpus all"}}'
    for name, each in _by_backend(inputs, "containers", backends, example).items():
        if not isinstance(each.get("image") if isinstance(each, dict) else each, str):
            raise UsageError(f"The input `containers` names no image for {name}. Write {example}.")


def assign_runners(
    inputs: Inputs, backends: Mapping[str, Backend], fork_runner: str
) -> tuple[dict[str, Runner], list[str]]:
    """Each backend's runner, and why the others get no job: an unmatched job queues for a day."""
    if not re.fullmatch(r"[a-z0-9_]+( [a-z0-9_]+)*", inputs["backends"]):
        raise UsageError(
            f"The input `backends` is {inputs['backends']!r}. "
            "Give lower-case names with single spaces between them, as in `cpu cuda`."
        )
    wanted = [find(name, backends) for name in dict.fromkeys(inputs["backends"].split())]
    given = _by_backend(inputs, "runners", backends, '{"cuda": ["self-hosted", "gpu"]}')
    if inputs["plan-on-backend"] and (len(wanted) > 1 or _only_configured(wanted[0], given)):
        raise UsageError(
            "With `plan-on-backend`, call the workflow once for each backend, "
            "and give that backend's labels in the input `runners`."
        )
    runners, left_out = {}, []
    for backend in wanted:
        own = given.get(backend.name) or list(backend.runner)
        if backend.needs_hardware and fork_runner:
            left_out.append(f"{backend.name} was not tested: this code comes from a fork.")
        elif backend.needs_hardware and not own:
            left_out.append(f"{backend.name} was not tested: no runner is configured for it.")
        else:
            runners[backend.name] = fork_runner or own or inputs["runner"]
    return runners, left_out


def plan_options(inputs: Inputs, backends: Sequence[str]) -> list[str]:
    given = [
        f"--{key}={inputs[key]}" for key in ("shards", "target-minutes", "variant") if inputs[key]
    ]
    chosen = [f"--backend={name}" for name in backends]
    return [*chosen, *given, f"--out={PLAN.parent}", f"--history={HISTORY}"]


def selecting_options(inputs: Inputs, environ: Mapping[str, str]) -> list[str]:
    """Other branches run everything, and make no map, since their history is not kept."""
    if not inputs["only-affected"]:
        return []
    if base := environ.get("MODTESTS_BASE"):
        return [f"--changed-since=origin/{base}"]
    return ["--map-code"] if environ.get("MODTESTS_KEEPS_HISTORY") == "true" else []


def job_matrix(planned: Mapping[str, Any], runners: Mapping[str, Runner]) -> list[dict[str, Any]]:
    if unnamed := {shard["backend"] for shard in planned["shards"]} - runners.keys():
        raise UsageError(f"Name {min(unnamed)} in the input `backends`, not in `args`.")
    return [
        {"shard": shard["id"], "backend": shard["backend"], "runner": runners[shard["backend"]]}
        for shard in planned["shards"]
    ]


def artifact_prefix(inputs: Inputs, plan_id: str) -> str:
    """Differs between the calls in one run, and between the plans of a run that is repeated."""
    digest = hashlib.sha256(json.dumps([inputs, plan_id], sort_keys=True).encode()).hexdigest()
    parts = ("modtests", *inputs["backends"].split(), inputs["variant"], digest[:10])
    return "-".join(filter(None, parts))


def newest_trusted_run(artifacts: Sequence[Mapping[str, Any]], branch: str) -> int | None:
    """Any pull request can upload an artifact of the same name, even from a branch named alike."""
    trusted = [
        (artifact["created_at"], run["id"])
        for artifact in artifacts
        if not artifact["expired"]
        and (run := artifact["workflow_run"])
        and run["head_branch"] == branch
        and run["head_repository_id"] == run["repository_id"]
    ]
    return max(trusted)[1] if trusted else None


def _by_backend(
    inputs: Inputs, input: str, backends: Mapping[str, Backend], example: str
) -> dict[str, Any]:
    text = inputs.get(input)
    try:
        given = json.loads(text or "{}")
    except ValueError:
        given = None
    if not isinstance(given, dict):
        raise UsageError(f"The input `{input}` is {text!r}. Give a JSON object, as in {example}.")
    return {find(name, backends).name: value for name, value in given.items()}


def _only_configured(backend: Backend, given: Mapping[str, Runner]) -> bool:
    """The plan job is placed before any file of the repository has been read."""
    return bool(backend.runner) and not given.get(backend.name)


def _append(variable: str, line: str) -> None:
    with Path(os.environ[variable]).open("a", encoding="utf-8") as file:
        print(line, file=file)
