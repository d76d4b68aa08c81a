"""modtests as it is installed elsewhere: from the wheel, the sdist and a git URL."""

import os
import shutil
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from modtests_ci.adopt.init import COPIES
from tests.wheels import ROOT, SCRIPTS, distributions, offline, wheelhouse


@pytest.fixture
def home(tmp_path):
    """An empty environment."""
    venv.create(tmp_path / "environment", symlinks=os.name != "nt")
    return tmp_path / "environment"


@pytest.fixture
def install(project, home, tmp_path_factory):
    pip = (sys.executable, "-m", "pip", "--python", home, "install")
    return lambda *args: project.call(*pip, *args, env=offline(wheelhouse(tmp_path_factory)))


def git_url(project, sdist, folder):
    shutil.unpack_archive(sdist, folder)
    [repository] = folder.iterdir()
    git = ("git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost")
    for command in (["init"], ["add", "--all"], ["commit", "--message=All"]):
        project.call(*git, *command)
    return f"git+{repository.as_uri()}@{project.call(*git, 'rev-parse', 'HEAD').strip()}"


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_the_main_job_runs_from(kind, project, home, install, tmp_path, tmp_path_factory):
    sdist, wheel = distributions(tmp_path_factory)
    if kind == "git":
        url = git_url(project, sdist, tmp_path / "git")
    else:
        url = {"wheel": wheel, "sdist": sdist}[kind].as_uri()
    install("--no-deps", url)
    # torch and the other libraries are borrowed. A plain line does not bring the checkout along.
    [packages] = home.glob("**/site-packages")
    borrowed = [folder for folder in sys.path if folder.endswith("-packages")]
    (packages / "borrowed.pth").write_text("\n".join(borrowed))
    where = "import modtests, modtests_ci; print(modtests.__file__, modtests_ci.__file__)"
    assert project.call(home / SCRIPTS / "python", "-c", where).count(str(packages)) == 2

    modtests = home / SCRIPTS / "modtests"
    filters = ("--module=Linear", "--check=forward", "--dtype=float32")
    project.call(modtests, "run", "--builtin", "--workers=1", *filters)
    summary = project.summary()
    assert summary["counts"]["passed"] == summary["counts"]["total"] > 0
    assert not [test["id"] for test in summary["tests"] if "site-packages" in test["id"]]

    project.call(modtests, "init")
    assert f'"modtests @ {url}"' in (project.path / "noxfile.py").read_text()
    for name in COPIES:
        assert (project.path / name).read_text() == (ROOT / name).read_text()


def test_without_torch_a_plain_suite_runs_and_the_matrix_says_what_to_install(
    project, home, install, tmp_path_factory
):
    install(distributions(tmp_path_factory)[1])
    assert not list(home.glob("**/site-packages/torch"))
    project.write("test_it.py", "def test_one(): pass")
    modtests = home / SCRIPTS / "modtests"
    project.call(modtests, "run", "--workers=1")
    assert project.outcomes() == {"test_it.py::test_one": "passed"}
    output = project.call(modtests, "run", "--builtin", exit=2)
    assert "pip install" in output
    assert "torch" in output
    assert "Traceback" not in output
    output = project.call(home / SCRIPTS / "python", "-c", "from modtests import suite", exit=1)
    assert "modtests.suite needs torch. Install it with `pip install torch numpy`" in output


def test_the_wheel_holds_both_packages_whole_and_typed(tmp_path_factory):
    with zipfile.ZipFile(distributions(tmp_path_factory)[1]) as wheel:
        names = {Path(name) for name in wheel.namelist() if ".dist-info/" not in name}
    expected = {
        path.relative_to(package.parent)
        for package in (ROOT / "modtests", ROOT / "ci/modtests_ci")
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    copies = [name.removeprefix(".github/").removeprefix("workflows/") for name in COPIES]
    assert names == expected | {Path("modtests_ci/adopt/templates", name) for name in copies}
    assert {Path("modtests/py.typed"), Path("modtests_ci/py.typed")} <= names
