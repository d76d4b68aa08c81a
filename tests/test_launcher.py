"""ci/nox."""

import os
import shutil
import venv

import pytest

from tests.wheels import ROOT, offline, wheelhouse

pytestmark = pytest.mark.skipif(os.name == "nt", reason="starts a script by its first line")


@pytest.fixture
def launcher(project, tmp_path):
    """A clone on a machine that has only Python."""
    shutil.copytree(ROOT / "ci", project.path / "ci")
    shutil.copy(ROOT / "noxfile.py", project.path)
    venv.create(tmp_path / "bare", symlinks=True)
    project.env = {"PATH": str(tmp_path / "bare/bin"), "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": ""}
    return project.path / "ci/nox"


def test_it_installs_nox_once_and_works_from_any_folder(project, launcher, tmp_path_factory):
    first = project.call(launcher, "--list", env=offline(wheelhouse(tmp_path_factory)))
    assert "Installing nox" in first
    second = project.call(launcher, "--list", cwd=project.path.parent)
    assert "Installing nox" not in second
    assert "* cpu ->" in second


def test_it_takes_the_machines_nox_in_place_of_its_own_process(project, launcher, tmp_path):
    nox = tmp_path / "bare/bin/nox"
    nox.write_text('#!/bin/sh\necho "2026.1.1 $$ $*"\n')
    nox.chmod(0o755)
    with project.start(launcher, "-s", "cpu") as process:
        output = process.stdout.read()
    assert output == f"2026.1.1 {process.pid} --noxfile {project.path / 'noxfile.py'} -s cpu\n"
