"""A repository that has adopted modtests, and act in the place of GitHub."""

import functools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from modtests_ci.adopt.init import init
from tests.wheels import ROOT
from tests.workflows import standins

NAME = "owner/repository"
STANDINS = shlex.join([sys.executable, "-S", standins.__file__])


@dataclass
class Run:
    green: bool
    log: str
    artifacts: Path

    @property
    def verdicts(self):
        """What each call's report job gave as its output."""
        return re.findall(r"\| verdict=(\w+)", self.log)

    def read(self, pattern):
        [file] = self.artifacts.glob(pattern)
        return json.loads(file.read_bytes())

    def summary(self, attempt=1):
        return self.read(f"*-report-attempt-{attempt}/summary.json")

    def outcomes(self, attempt=1):
        tests = self.summary(attempt)["tests"]
        return {test["id"].partition("::")[2]: test["outcome"] for test in tests}

    def shards(self):
        return {shard["id"]: shard for shard in self.read("*-plan/plan.json")["shards"]}


class Hub:
    def __init__(self, project, state):
        self.project, self.state, self.store = project, state, state / "store"
        self.env = {"NOX_SCRIPT_MODE": "none"}
        for name, action in standins.ACTIONS.items():
            _write(state / "actions" / name / "action.yml", json.dumps(_action(name, *action)))
        _write(state / "bin" / "gh", f'#!/bin/sh\nexec {STANDINS} gh "$@"\n').chmod(0o755)

    def adopt(self, source=ROOT, *, installs=False):
        """Without `installs`, each job uses the modtests that is here, which is much quicker."""
        init(self.project.path, str(source))
        noxfile = self.project.path / "noxfile.py"
        text = noxfile.read_text().replace("(install=[])", "(torch=None)")
        if not installs:
            text += 'nox.options.force_venv_backend = "none"\n'
        noxfile.write_text(text)

    def call(self, *calls, secrets=None):
        """Write a workflow that calls the reusable one, once with each set of inputs."""
        job = {"uses": "./.github/workflows/modtests.yml", "secrets": secrets or {}}
        jobs = {f"call{n}": job | {"with": inputs} for n, inputs in enumerate(calls)}
        outputs = "${{ needs.call0.outputs.verdict }} ${{ needs.call0.outputs.counts }}"
        show = {"run": 'echo "outputs: $OUTPUTS"', "env": {"OUTPUTS": outputs}}
        jobs["after"] = {"needs": "call0", "runs-on": "ubuntu-latest", "steps": [show]}
        self.project.write(
            ".github/workflows/caller.yml",
            json.dumps({"on": ["push", "pull_request", "pull_request_target"], "jobs": jobs}),
        )

    def run(self, *flags, workflow="caller.yml", event="push", head=NAME, id=1, attempt=1, **env):
        """`head` is the repository that a pull request comes from."""
        self._commit()
        payload = {"repository": {"default_branch": "main", "full_name": NAME}}
        if event.startswith("pull_request"):
            request = {"head": {"repo": {"full_name": head}}, "base": {"ref": "main"}}
            payload |= {"number": 1, "pull_request": request | {"number": 1}}
        else:
            payload |= {"ref": "refs/heads/main"}
        branch = "topic" if event == "pull_request" else "main"
        standins.start_run(self.store, id, branch, fork=head != NAME)
        ids = {"GITHUB_RUN_ID": id, "GITHUB_RUN_ATTEMPT": attempt, "GITHUB_REPOSITORY": NAME}
        variables = self.env | ids | {"STORE": self.store} | env
        command = [
            *(*_without_network(), "act", event, "--workflows", f".github/workflows/{workflow}"),
            *("--eventpath", _write(self.state / "event.json", json.dumps(payload))),
            *("--platform", "ubuntu-latest=-self-hosted", "--secret", "GITHUB_TOKEN="),
            *("--action-offline-mode", "--no-cache-server", "--container-daemon-socket", "-"),
            *(f"--env={name}={value}" for name, value in variables.items()),
            *self._replacements(),
            *flags,
        ]
        done = subprocess.run(
            command,
            cwd=self.project.path,
            env=self._environment(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=900,
        )
        print(done.stdout)
        return Run(done.returncode == 0, done.stdout, self.store / "artifacts" / str(id))

    def histories(self):
        """Those in the cache, the oldest first."""
        return sorted(self.store.glob("caches/*/modtests-history*"), key=os.path.getmtime)

    def _commit(self):
        git = ("git", "-c", "user.name=test", "-c", "user.email=test@localhost")
        self.project.call(*git, "init", "--quiet", "--initial-branch=main")
        self.project.call(*git, "add", "--all")
        self.project.call(*git, "commit", "--quiet", "--message=Change", exit=None)

    def _replacements(self):
        """act copies the repository itself in place of actions/checkout."""
        text = "".join(file.read_text() for file in ROOT.glob(".github/actions/*/action.yml"))
        for name, commit in set(re.findall(r"uses: actions/(?!checkout)(\S+)@(\w+)", text)):
            yield f"--local-repository=actions/{name}@{commit}={self.state / 'actions' / name}"

    def _environment(self):
        folders = [self.state / "bin", Path(sys.executable).parent, os.environ["PATH"]]
        return {
            "PATH": os.pathsep.join(map(str, folders)),
            "HOME": str(self.state),
            "LANG": "C.UTF-8",
            "NO_COLOR": "1",
            "ACT_DISABLE_VERSION_CHECK": "1",
            "DOCKER_HOST": f"unix://{self.state}/no-docker",
            "PIP_NO_INDEX": "1",
            "UV_OFFLINE": "1",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PYTEST_ADDOPTS": "-p no:hypothesispytest",
        }


@functools.cache
def _without_network():
    """Where Linux allows it, so that an action without a stand-in fails and is not fetched."""
    unshare = ("unshare", "--map-root-user", "--net")
    if shutil.which("unshare") and not subprocess.run([*unshare, "true"]).returncode:
        return unshare
    return ()


def _action(name, run, inputs):
    env = {"INPUTS": "${{ toJSON(inputs) }}"}
    step = {"id": "it", "shell": "sh", "run": f"{STANDINS} {name}" if run else "true", "env": env}
    outputs = ("cache-matched-key", "python-path")
    return {
        "name": name,
        "description": "A stand-in",
        "inputs": {key: {"description": key, "default": ""} for key in inputs.split()},
        "outputs": {
            key: {"description": key, "value": f"${{{{ steps.it.outputs.{key} }}}}"}
            for key in outputs
        },
        "runs": {"using": "composite", "steps": [step]},
    }


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path
