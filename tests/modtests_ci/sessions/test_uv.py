"""Real uv and a real lock file, with a few lines in the place of torch."""

import os
import shutil
import venv

import pytest

from tests.wheels import SCRIPTS, offline, stand_in, wheelhouse

pytestmark = pytest.mark.skipif(shutil.which("uv") is None, reason="uv is not on PATH")

PROBE = """
    import os

    from modtests_ci.sessions.environment import Needs, prepare
    from modtests_ci.sessions.register import register

    @register
    def probe(session):
        install = os.environ.get("SYNC", "").split()
        needs = Needs("auto", install, ["test"], uv="PIP" not in os.environ)
        code = "import helper as h, modtests_ci, torch as t"
        code += "; print('have', t.__version__, h.__version__)"
        session.run(prepare(session, needs), "-c", code, log=False)
"""
PROJECT = """
    [project]
    name = "mine"
    version = "1"
    requires-python = ">=3.11"
    optional-dependencies.gpu = ["torch"]

    [dependency-groups]
    test = ["helper"]
"""


@pytest.fixture
def locked(nox, tmp_path, tmp_path_factory):
    """It is locked to torch 2.12.0 and helper 1, and newer ones have come out since."""
    wheels, house = tmp_path / "wheels", wheelhouse(tmp_path_factory)
    stand_in(wheels, "torch", "2.12.0", "gigabytes")
    for name in ("gigabytes", "helper", "numpy"):
        stand_in(wheels, name, "1")
    settings = tmp_path / "uv.toml"
    settings.write_text(f"no-index = true\nfind-links = ['{wheels}', '{house}']")
    nox.project.env |= offline(wheels, house) | {
        "MODTESTS_TORCH_INDEX": "",
        "UV_CONFIG_FILE": str(settings),
        "UV_CACHE_DIR": str(house.parent / "uv-cache"),
        "UV_OFFLINE": "1",
    }
    nox.project.write("noxfile.py", PROBE)
    nox.project.write("pyproject.toml", PROJECT)
    nox.project.call("uv", "lock")
    stand_in(wheels, "torch", "2.13.0")
    stand_in(wheels, "helper", "2")
    return nox


def test_the_lock_decides_unless_another_torch_is_named(locked):
    gpu, path = {"SYNC": "--extra gpu"}, locked.project.path
    before = (path / "uv.lock").read_bytes()
    assert "have 2.12.0 1" in locked("-s", "probe", env=gpu)
    assert not list(path.glob(".nox/.cache/torch-*"))
    assert list(path.glob(".nox/probe/**/gigabytes"))

    other = {"MODTESTS_TORCH": "2.13.0", "MODTESTS_TORCH_INDEX": "pip"}
    assert "have 2.13.0 1" in locked("-s", "probe", env=gpu | other)
    assert not list(path.glob(".nox/probe/**/gigabytes"))

    locked.project.write("pyproject.toml", PROJECT.replace('"helper"', '"helper>1"'))
    assert "uv lock" in locked("-s", "probe", env=gpu, exit=1)
    assert (path / "uv.lock").read_bytes() == before
    assert not (path / ".venv").exists()


def test_an_install_command_may_sync_and_a_torch_that_it_leaves_out_is_added(locked):
    env = {"PIP": "1", "MODTESTS_INSTALL": "uv sync --group test", "MODTESTS_TORCH_INDEX": "pip"}
    assert "have 2.12.0 1" in locked("-s", "probe", env=env)


def test_no_venv_keeps_the_machines_torch(locked, tmp_path):
    machine = tmp_path / "machine"
    venv.create(machine, symlinks=os.name != "nt")
    [site] = machine.glob("**/site-packages")
    shutil.unpack_archive(stand_in(tmp_path, "torch", "2.11.0"), site, "zip")
    path = os.pathsep.join([str(machine / SCRIPTS), os.environ["PATH"]])
    env = {"PATH": path, "SYNC": "--extra gpu"}
    assert "have 2.11.0 1" in locked("-s", "probe", "--no-venv", env=env)
    assert len(list(site.iterdir())) == 2
