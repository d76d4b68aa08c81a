"""The actions' shell script, on runners that act cannot show."""

import os
import shutil
import subprocess
import sys
import venv

import pytest

from tests.wheels import ROOT, offline, wheelhouse

pytestmark = pytest.mark.skipif(os.name == "nt", reason="its stand-ins are shell scripts")

HERE = "{}.{}".format(*sys.version_info)


class Runner:
    """A machine with no Python until one is put there."""

    def __init__(self, home):
        self.home, self.bin = home, home / "bin"
        self.bin.mkdir()
        for name in ("bash", "cut", "env"):
            (self.bin / name).symlink_to(shutil.which(name))

    def program(self, name, script):
        (self.bin / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / name).chmod(0o755)
        return self.bin / name

    def __call__(self, *words, exit=0, **env):
        """Gives the step's outputs, and its log under `log`."""
        (output := self.home / "output").write_text("")
        files = {"GITHUB_OUTPUT": output, "GITHUB_STEP_SUMMARY": self.home / "summary"}
        done = subprocess.run(
            [self.bin / "bash", ROOT / ".github/actions/modtests.sh", *words],
            cwd=self.home,
            env={"PATH": self.bin, "RUNNER_TEMP": self.home, "DIRECTORY": ".", **files, **env},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == exit, done.stdout
        outputs = dict(line.split("=", 1) for line in output.read_text().splitlines())
        return outputs | {"log": done.stdout}


@pytest.fixture
def runner(tmp_path):
    return Runner(tmp_path)


@pytest.mark.parametrize(
    ("given", "folder", "in_name"),
    [(".", "", ""), ("./", "", ""), ("", "", ""), ("./a b/c/", "a b/c/", "@a b-c")],
)
def test_the_working_directory_has_one_spelling(runner, given, folder, in_name):
    (runner.home / "a b/c").mkdir(parents=True)
    outputs = runner("look", DIRECTORY=given)
    assert (outputs["folder"], outputs["in-name"]) == (folder, in_name)


@pytest.mark.parametrize("given", ["absent", "/bin", "bin/..", ".."])
def test_a_wrong_working_directory_is_named(runner, given):
    assert f"'{given}' is no folder" in runner("look", DIRECTORY=given, exit=1)["log"]


@pytest.mark.parametrize(
    ("shard", "has_torch", "applies"),
    [
        ("cuda-1", False, True),
        ("cpu-1", False, False),
        ("sim-12", False, False),
        ("cpu-1", True, True),
    ],
)
def test_no_venv_serves_cpu_and_cuda_in_one_call(runner, shard, has_torch, applies):
    runner.program("python3", f"exit {int(not has_torch)}")
    assert ("no-venv" in runner("look", NO_VENV="true", SHARD=shard)) is applies
    assert "no-venv" not in runner("look", NO_VENV="false", SHARD=shard)


def test_a_python_that_does_not_start_gives_way_to_the_runners_own(runner):
    broken = runner.program("python", "echo 'GLIBC_2.38 not found' >&2; exit 1")
    assert "has no Python 3.11 or later" in runner("install_nox", VERSION=HERE, exit=1)["log"]
    own = runner.program("python3", f'exec {sys.executable} "$@"')
    for version in (HERE, "", "3.99"):
        outputs = runner("install_nox", VERSION=version, SET_UP=broken)
        assert outputs["python"] == str(own)
        assert ("::warning" in outputs["log"]) is (version == "3.99")


@pytest.mark.slow
def test_nox_is_installed_beside_a_python_that_lacks_it(runner, tmp_path_factory):
    venv.create(runner.home / "machine", symlinks=True)
    [site] = runner.home.glob("machine/lib/*/site-packages")
    runner.program("python3", f'exec {runner.home}/machine/bin/python "$@"')
    env = offline(wheelhouse(tmp_path_factory))
    python = runner("install_nox", **env)["python"]
    assert "20" in runner("nox", "--version", MODTESTS_PYTHON=python)["log"]
    assert not list(site.iterdir())


def test_variables_stay_text_and_each_secret_is_masked(runner):
    python = runner.program("python", "exec env")
    lines = runner(
        "nox",
        MODTESTS_PYTHON=python,
        MODTESTS_ENV="# why\n\n  PLAIN=a=$(b) 'c'\r\n",
        MODTESTS_SECRETS="TOKEN=50%0A\nABSENT=",
    )["log"].splitlines()
    assert {"PLAIN=a=$(b) 'c'", "TOKEN=50%0A", "ABSENT="} <= {*lines}
    assert [line for line in lines if line.startswith("::")] == ["::add-mask::50%250A"]
    assert not [line for line in lines if line.startswith("MODTESTS_SECRETS")]


def test_a_line_that_is_no_variable_is_refused_and_not_shown(runner):
    log = runner("nox", MODTESTS_SECRETS="A=1\nTOKEN: hush", exit=1)["log"]
    assert "Line 2 of MODTESTS_SECRETS" in log
    assert "hush" not in log
