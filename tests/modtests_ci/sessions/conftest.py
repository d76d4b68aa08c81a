import sys
from dataclasses import dataclass

import pytest

from tests.conftest import Project

NOXFILE = """
    from modtests_ci.sessions import add_sessions
    add_sessions({arguments})
"""


@dataclass
class Nox:
    project: Project

    def configure(self, arguments=""):
        self.project.write("noxfile.py", NOXFILE.format(arguments=arguments))

    def command(self, *args):
        return (sys.executable, "-m", "nox", "--no-color", *args)

    def __call__(self, *args, **options):
        return self.project.call(*self.command(*args), **options)


@pytest.fixture
def nox(project):
    """nox in a scratch project, where no index can be reached."""
    project.env |= {"PIP_NO_INDEX": "1", "MODTESTS_TORCH_INDEX": "pip"}
    made = Nox(project)
    made.configure()
    return made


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
