"""Real environments and real pip, with a few lines in the place of torch."""

import hashlib
import os
import shutil
import sys
import venv

import pytest

from tests.modtests_ci.sessions.servers import dead, serving
from tests.wheels import ROOT, SCRIPTS, THIS_PYTHON_FIRST, offline, stand_in, wheelhouse

PROBE = """
    import os

    import nox
    from modtests_ci.sessions import wheel_index
    from modtests_ci.sessions.environment import Needs, prepare
    from modtests_ci.sessions.register import register

    wheel_index.PYTORCH = os.environ.get("IN_PLACE_OF_PYTORCH")
    wheel_index.SECONDS_TO_ANSWER = float(os.environ.get("SECONDS_TO_ANSWER", 60))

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
    for name, version in [("torch", "2.13.0"), ("numpy", "2"), ("helper", "1")]:
        stand_in(folder, name, version)
    nox.project.env |= offline(folder, wheelhouse(tmp_path_factory))
    nox.project.write("noxfile.py", PROBE)
    nox.project.write("pyproject.toml", '[dependency-groups]\ntest = ["helper"]')
    return folder


def test_an_environment_is_reused_until_what_it_needs_changes(nox, wheels, tmp_path):
    index = tmp_path / "index" / "cpu"
    with serving(index.parent) as url:
        env = {"MODTESTS_TORCH_INDEX": "", "IN_PLACE_OF_PYTORCH": url, "no_proxy": "*"}
        first, again = nox("-s", "probe", env=env), nox("-s", "probe", env=env)
        assert "cannot be reached" in first
        assert "have 2.13.0 1" in first
        assert "have 2.13.0 1" in again
        assert "pip install" not in again

        # The index comes back, and has a package beside torch, as it has torchvision.
        stand_in(index / "torch", "torch", "2.13.0+cpu")
        stand_in(index / "helper", "helper", "2")
        nox.project.write("pyproject.toml", '[dependency-groups]\ntest = ["helper>1"]')
        env |= {"PIP_NO_INDEX": "0", "PIP_INDEX_URL": url, "PIP_EXTRA_INDEX_URL": ""}
        assert "have 2.13.0 1" in nox(
            "-s", "probe", "-R", env=env | {"MODTESTS_TORCH_INDEX": "pip"}
        )
        assert "have 2.13.0+cpu 2" in nox("-s", "probe", env=env)
    assert "have 2.13.0+cpu 2" in nox("-s", "probe", env=env)
    assert len(list(nox.project.path.glob(".nox/.cache/torch-*-cpu-*"))) == 1


def test_a_pinned_torch_outlasts_the_workspace_in_the_tool_cache(nox, wheels, tmp_path):
    """The pins carry hashes, which pip would then demand of modtests too."""
    pinned = {"torch==2.12.1": stand_in(wheels, "torch", "2.12.1")}
    pinned["helper==1"] = next(wheels.glob("helper-*"))
    stand_in(wheels, "helper", "2")
    hashes = {pin: hashlib.sha256(file.read_bytes()).hexdigest() for pin, file in pinned.items()}
    lines = (f"{pin} \\\n  --hash=sha256:{each}\n" for pin, each in hashes.items())
    nox.project.write("pins.txt", "".join(lines))
    nox.project.write(
        "noxfile.py", PROBE.replace("Needs(groups", "Needs('auto', ['-r', 'pins.txt'], groups")
    )
    env = {"RUNNER_TOOL_CACHE": str(tmp_path / "tools"), "RUNNER_ENVIRONMENT": "self-hosted"}
    assert "have 2.12.1 1" in nox("-s", "probe", env=env)

    [build] = tmp_path.glob("tools/*/torch-2.12.1-*")
    (unused := build.with_name("torch-2.0.0-cpu-0")).mkdir()
    for each in (build, unused):
        os.utime(each, (0, 0))
    shutil.rmtree(nox.project.path / ".nox")
    pinned["torch==2.12.1"].unlink()
    assert "have 2.12.1 1" in nox("-s", "probe", env=env)
    assert list(build.parent.iterdir()) == [build]


def test_a_named_index_is_never_swapped_for_another(nox, wheels, tmp_path):
    """pip's own configuration has the version all along, and would even prefer its own."""
    stand_in(wheels, "torch", "2.13.0+zzz")
    env = {"no_proxy": "*", "PIP_NO_INDEX": "0", "SECONDS_TO_ANSWER": "0.2"}
    with dead(listening=False) as url:
        named = {"MODTESTS_TORCH_INDEX": url.replace("://", "://user:secret@")}
        output = nox("-s", "probe", env=env | named, exit=1)
    assert f"torch==2.13.0 could not be had from {url}: it cannot be reached" in output
    assert "secret" not in output
    assert not list((nox.project.path / ".nox/.cache").iterdir())

    stand_in(tmp_path / "index" / "torch", "torch", "2.13.0+cu126")
    with serving(tmp_path / "index", stalls=1) as url:
        env |= {"MODTESTS_TORCH_INDEX": url, "PIP_INDEX_URL": url, "PIP_EXTRA_INDEX_URL": ""}
        output = nox("-s", "probe", env=env)
    assert "has not answered" in output
    assert "have 2.13.0+cu126 1" in output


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


def test_no_venv_runs_this_checkout_and_not_another_that_the_machine_has(nox):
    shutil.copytree(ROOT / "ci", nox.project.path / "ci")
    shutil.copy(ROOT / "noxfile.py", nox.project.path)
    nox.project.write("pyproject.toml", "")
    nox.project.write("modtests/__init__.py", "")
    nox.project.write("modtests/__main__.py", "print('the code of this checkout')")
    assert "the code of this checkout" in nox(
        "-s", "merge", "--no-venv", env={"PATH": THIS_PYTHON_FIRST}
    )


@pytest.mark.skipif(sys.platform == "win32", reason="needs bash")
def test_a_failing_install_command_fails_the_session(nox):
    output = nox("-s", "cpu", "--no-venv", env={"MODTESTS_INSTALL": "false | cat"}, exit=1)
    assert "false | cat" in output
    assert "modtests run" not in output
