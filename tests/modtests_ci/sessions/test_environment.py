"""Real environments and real pip, with a few lines in the place of torch."""

import os
import shutil
import sys
import venv

import pytest

from tests.modtests_ci.sessions.servers import dead, serving
from tests.wheels import offline, stand_in, wheelhouse

SCRIPTS = "Scripts" if os.name == "nt" else "bin"
PROBE = """
    import nox
    from modtests_ci.sessions.environment import Needs, prepare
    from modtests_ci.sessions.register import register

    @register
    def probe(session):
        python = prepare(session, Needs(groups=["test"]))
        code = "import torch, helper; print('have', torch.__version__, helper.__version__)"
        session.run(python, "-c", code, log=False)
"""


@pytest.fixture
def wheels(nox, tmp_path, tmp_path_factory):
    """What pip's own configuration offers."""
    folder = tmp_path / "wheels"
    for name, version in [
        ("torch", "2.13.0"),
        ("torch", "2.11.0"),
        ("numpy", "2"),
        ("helper", "1"),
    ]:
        stand_in(folder, name, version)
    nox.project.env |= offline(folder, wheelhouse(tmp_path_factory))
    nox.project.write("noxfile.py", PROBE)
    nox.project.write("pyproject.toml", '[dependency-groups]\ntest = ["helper"]')
    return folder


def test_an_environment_is_reused_until_what_it_needs_changes(nox, wheels, tmp_path):
    stand_in(tmp_path / "index" / "torch", "torch", "2.13.0+cpu")
    with serving(tmp_path / "index") as url:
        online = {"PIP_NO_INDEX": "0", "PIP_INDEX_URL": url}
        online |= {"PIP_EXTRA_INDEX_URL": "", "MODTESTS_TORCH_INDEX": url, "no_proxy": "*"}
        assert "have 2.13.0+cpu 1" in nox("-s", "probe", env=online)
    again = nox("-s", "probe", env=online)
    assert "have 2.13.0+cpu 1" in again
    assert "pip install" not in again

    stand_in(wheels, "helper", "2")
    nox.project.write("pyproject.toml", '[dependency-groups]\ntest = ["helper>1"]')
    assert "have 2.13.0+cpu 1" in nox("-s", "probe", "-R", env=online)
    with dead(listening=False) as url:
        changed = nox("-s", "probe", env={"MODTESTS_TORCH": "2.11.0", "MODTESTS_TORCH_INDEX": url})
    assert "cannot be reached" in changed
    assert "have 2.11.0 2" in changed


def test_a_torch_that_cannot_be_installed_leaves_nothing_behind(nox, wheels):
    output = nox("-s", "probe", env={"MODTESTS_TORCH": "2.12.0"}, exit=1)
    assert "No matching distribution found for torch==2.12.0" in output
    assert not list((nox.project.path / ".nox/.cache").iterdir())


def test_no_venv_adds_modtests_without_changing_the_machines_python(nox, wheels, tmp_path):
    machine = tmp_path / "machine"
    venv.create(machine, symlinks=os.name != "nt")
    [site] = machine.glob("**/site-packages")
    shutil.unpack_archive(stand_in(tmp_path, "torch", "2.12.0"), site, "zip")
    before = sorted(path.name for path in site.iterdir())
    env = {"PATH": os.pathsep.join([str(machine / SCRIPTS), os.environ["PATH"]])}
    assert "have 2.12.0 1" in nox("-s", "probe", "--no-venv", env=env)
    assert sorted(path.name for path in site.iterdir()) == before
    assert "pip install" not in nox("-s", "probe", "--no-venv", env=env)


@pytest.mark.skipif(sys.platform == "win32", reason="needs bash")
def test_a_failing_install_command_fails_the_session(nox):
    output = nox("-s", "cpu", "--no-venv", env={"MODTESTS_INSTALL": "false | cat"}, exit=1)
    assert "false | cat" in output
    assert "modtests run" not in output
