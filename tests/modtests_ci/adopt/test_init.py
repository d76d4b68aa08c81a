import inspect
import shutil
import sys
import tomllib

import nox
import pytest
import yaml

from modtests_ci.adopt import post_comment
from modtests_ci.adopt.copies import COMMENT
from modtests_ci.adopt.init import CALLER, COPIES, WORKFLOW, init
from modtests_ci.config import load_config
from modtests_ci.errors import UsageError
from tests.wheels import ROOT, THIS_PYTHON_FIRST, distributions, offline, wheelhouse

URL = "git+https://example.invalid/modtests.git@v1"


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_writes_a_noxfile_the_workflows_and_a_table(tmp_path):
    lines = init(tmp_path, URL)
    written = ["noxfile.py", CALLER, *COPIES, COMMENT, "pyproject.toml", ".gitignore"]
    assert lines[: len(written)] == [f"wrote    {name}" for name in written]
    script = nox.project.load_toml(tmp_path / "noxfile.py")
    assert script["dependencies"] == ["nox", f"modtests @ {URL}"]
    assert (tmp_path / WORKFLOW).read_text() == (ROOT / WORKFLOW).read_text()
    assert load_config(tmp_path).retries == 2


def test_it_overwrites_nothing(tmp_path):
    init(tmp_path, URL)
    for name in ("noxfile.py", CALLER, WORKFLOW):
        (tmp_path / name).write_text("# mine")
    before = files(tmp_path)
    lines = init(tmp_path, URL)
    assert files(tmp_path) == before
    assert [line.split()[0] for line in lines[:5]] == ["kept"] * 5
    assert "add_sessions(install=[])" in lines


@pytest.mark.parametrize(
    "before",
    [b"", b"[tool.ruff]\nfix = true # why", '\ufeff[project]\r\nname = "é"\r\n'.encode()],
    ids=["empty", "no last newline", "BOM and CRLF"],
)
def test_the_table_is_appended_in_the_style_of_the_file(tmp_path, before):
    (tmp_path / "pyproject.toml").write_bytes(before)
    init(tmp_path, URL)
    after = (tmp_path / "pyproject.toml").read_bytes()
    assert after.startswith(before)
    assert after.count(b"\r\n") == (after.count(b"\n") if b"\r\n" in before else 0)
    assert tomllib.loads(after.decode("utf-8-sig"))["tool"]["modtests"]["retries"] == 2


def test_what_a_run_leaves_is_added_to_what_git_ignores(tmp_path):
    before = "\ufeff/.nox\r\n*.pt".encode()
    (tmp_path / ".gitignore").write_bytes(before)
    init(tmp_path, URL)
    after = (tmp_path / ".gitignore").read_bytes()
    assert after == before + b"\r\n\r\n.modtests/\r\ntest-results/\r\n"


def test_a_file_that_the_table_would_break_is_kept(tmp_path):
    (tmp_path / "pyproject.toml").write_text("tool = {ruff = {}}")
    assert "cannot be added to" in "".join(init(tmp_path, URL))
    assert (tmp_path / "pyproject.toml").read_text() == "tool = {ruff = {}}"


def test_nothing_is_written_beside_a_broken_pyproject(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[project")
    with pytest.raises(UsageError, match="valid TOML"):
        init(tmp_path, URL)
    assert list(files(tmp_path)) == [tmp_path / "pyproject.toml"]


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / ".github").touch()
    with pytest.raises(UsageError, match=r"Cannot write .*\.github"):
        init(tmp_path, URL)


def test_the_default_source_is_this_copy_and_comes_with_a_warning(tmp_path):
    assert f"Only this machine has {ROOT.as_uri()}." in init(tmp_path)


def test_pushes_to_the_default_branch_are_tested(project):
    project.call("git", "init", "--quiet")
    project.call("git", "symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/trunk")
    init(project.path, URL)
    assert 'branches: ["trunk"]' in (project.path / CALLER).read_text()


@pytest.mark.parametrize("linter", ["actionlint", "zizmor --offline --quiet .github"])
def test_the_workflows_pass(project, linter):
    if shutil.which(linter.split()[0]) is None:
        pytest.skip(f"{linter.split()[0]} is not on PATH")
    project.call("git", "init", "--quiet")
    project.write(".gitmodules", "")
    init(project.write("my: ml/.python-version", "3.13").parent, URL)
    assert project.call(*linter.split()).partition(".")[0] in ("", "No findings to report")


def test_the_caller_suits_a_merge_queue_and_only_the_comment_may_write(tmp_path):
    init(tmp_path, URL)
    caller, comment = (yaml.safe_load((tmp_path / name).read_bytes()) for name in (CALLER, COMMENT))
    assert "merge_group" in caller[True] and caller["concurrency"]["cancel-in-progress"]
    assert caller["jobs"]["tests"]["with"]["args"] == "--require-device"
    assert "write" not in caller["jobs"]["tests"]["permissions"].values()
    job = comment["jobs"]["comment"]
    assert caller["jobs"]["comment"]["permissions"] == job["permissions"]
    download, write = job["steps"]
    assert download["uses"].startswith("actions/download-artifact@")
    assert download["uses"] in "".join((tmp_path / name).read_text() for name in COPIES)
    assert write["run"] == inspect.getsource(post_comment) and "${{" not in write["run"]


def test_plain_nox_then_runs_the_repositorys_suite(project, tmp_path_factory):
    """From a copy of the wheel inside the repository, for a package with a src layout."""
    build = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"'
    project.write("pyproject.toml", f'[project]\nname = "layers"\nversion = "1"\n{build}')
    project.write("src/layers/__init__.py", "WIDTH = 8")
    project.write("tests/test_it.py", "import layers\ndef test_width(): assert layers.WIDTH == 8")
    wheel = shutil.copy(distributions(tmp_path_factory)[1], project.path)
    assert "Only this machine" not in project.modtests("init", "--source", wheel)
    env = offline(wheelhouse(tmp_path_factory)) | {"MODTESTS_TORCH": "none"}
    project.call(sys.executable, "-m", "nox", "-s", "cpu", "--", "--workers=1", env=env)
    assert project.outcomes() == {"tests/test_it.py::test_width": "passed"}

    # The environment that nox made for the noxfile has modtests too, and must not be chosen.
    args = ("--no-venv", "-s", "merge")
    output = project.call(sys.executable, "-m", "nox", *args, env=env | {"PATH": THIS_PYTHON_FIRST})
    assert "_nox_script_mode" not in next(line for line in output.splitlines() if " -P -m " in line)
