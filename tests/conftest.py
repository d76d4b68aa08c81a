"""A scratch project in which tests run the real commands, as real processes."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

import pytest

# pytest loads this file for the main job too, whose environment has no hypothesis.
with contextlib.suppress(ModuleNotFoundError):
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
    settings.load_profile("seeded")

# A scratch project inherits no variable whose name starts so. Under CI or BUILD_NUMBER, for one,
# pytest words a failed assertion differently. A test that is about such a variable sets it.
_OUTSIDE = (
    "RUNNER_",
    "GITHUB_",
    "CI",
    "BUILD_NUMBER",
    "BUILDKITE",
    "PYTEST_",
    "MODTESTS_",
    "COV_",
    "GIT_",
    "FORCE_COLOR",
)

_SLOW_FIXTURES = {"project", "browser", "pytester"}


def pytest_itemcollected(item):
    """`nox -s quick` leaves out what is marked slow, by hand or for a fixture that it uses."""
    if not _SLOW_FIXTURES.isdisjoint(getattr(item, "fixturenames", ())):
        item.add_marker("slow")


@dataclass
class Project:
    path: Path
    env: dict = field(default_factory=dict)

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text), encoding="utf-8")
        return file

    def start(self, *command, env=None, **options):
        """Start a process here; stdout and stderr are one pipe."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_OUTSIDE)}
        # hypothesis's plugin is installed for our own tests, and is slow to load.
        quick = {"PYTEST_ADDOPTS": "-p no:hypothesispytest"}
        defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "cwd": self.path}
        return subprocess.Popen(
            [str(word) for word in command],
            env=inherited | quick | self.env | (env or {}),
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            **defaults | options,
        )

    def call(self, *command, exit=0, input=None, **options):
        """The output of a command that must end with status `exit` (`None`: with any)."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        with self.start(*command, **options) as process:
            try:
                output, _ = process.communicate(input, timeout=600)
            finally:
                process.kill()
        assert exit is None or process.returncode == exit, output
        return output

    def modtests(self, *args, **options):
        return self.call(sys.executable, "-m", "modtests", *args, **options)

    def pytest(self, *args, **options):
        return self.call(sys.executable, "-m", "pytest", *args, **options)

    def json(self, name):
        return json.loads((self.path / name).read_bytes())

    def summary(self, out="test-results"):
        return self.json(f"{out}/summary.json")

    def outcomes(self, out="test-results"):
        return {test["id"]: test["outcome"] for test in self.summary(out)["tests"]}


@pytest.fixture
def project(tmp_path):
    path = tmp_path / "project"
    path.mkdir()
    return Project(path)


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """Makes the only nvidia-smi on PATH run a shell command."""
    if sys.platform == "win32":
        pytest.skip("needs a shell script on PATH")
    monkeypatch.setenv("PATH", str(tmp_path))

    def answer(script):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    return answer
