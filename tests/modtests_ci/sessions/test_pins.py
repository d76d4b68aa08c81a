import sys

import pytest

from modtests_ci.errors import UsageError
from modtests_ci.sessions.pins import only_for_torch, project_torch
from modtests_ci.sessions.releases import DEFAULT_TORCH

HERE, ELSEWHERE = f"sys_platform == '{sys.platform}'", "sys_platform == 'other'"


def lock(*entries, table="package"):
    return "".join(f'[[{table}]]\nname = "torch"\nversion = {each}\n' for each in entries)


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())

    return write


@pytest.mark.parametrize(
    ("line", "version"),
    [
        ("torch", DEFAULT_TORCH),
        ("torchvision==0.26.0\n# torch==2.11.0", DEFAULT_TORCH),
        ("torch>=2.0", DEFAULT_TORCH),
        ("Torch[opt-einsum] == 2.12.1  # why", "2.12.1"),
        ("torch==2.12", "2.12.0"),
        ("torch==2.11.*", "2.11.0"),
        ("torch~=2.14.1", "2.14.1"),
        ("torch>=2.4,<2.13", "2.12.0"),
        ("torch>2.13.0", "2.14.0"),
        ("torch==2.12.0+cu126", "2.12.0+cu126"),
        ("torch==2.17.0.dev20261201", "2.17.0.dev20261201"),
        ("torch==2.12.0 \\\r\n    --hash=sha256:0\r\n", "2.12.0"),
        (f"torch==2.11.0; {ELSEWHERE}\ntorch==2.12.0; {HERE}", "2.12.0"),
        ("torch @ file:///w/torch-2.12.0%2Bcpu-cp312-cp312-linux_x86_64.whl", "2.12.0+cpu"),
        ("\ufefftorch==2.12.0", "2.12.0"),
        ("torch==2.12.0\r\n".encode("utf-16"), "2.12.0"),
    ],
)
def test_a_requirement_decides(write, line, version):
    write({"requirements.txt": line})
    assert project_torch([], "cpu") == version


@pytest.mark.parametrize(
    ("arguments", "files"),
    [
        (["torch<2.13"], {"requirements.txt": "torch==2.11.0"}),
        (["-ra/b"], {"a/b": "-r b\n-r absent\n--constraint=../c\ntorch", "c": "torch==2.12.0"}),
        ([], {"pyproject.toml": 'project.dependencies = ["torch (>=2.12,<2.13)"]'}),
        ([], {"setup.cfg": "[options]\ninstall_requires =\n  numpy\n  torch==2.12.0  # why"}),
        ([], {"setup.py": 'setup(install_requires=["torch==2.12.0", *more])'}),
        (
            ["-e", ".[Test_All]"],
            {
                "pyproject.toml": """
                    [project]
                    name = "my.pkg"
                    [project.optional-dependencies]
                    test-all = ["my-pkg[old,test-all]"]
                    old = ["torch==2.12.0"]
                    older = ["torch==2.11.0"]
                """
            },
        ),
        ([], {"uv.lock": lock('"2.12.0"')}),
        (["torch<2.13"], {"uv.lock": lock('"2.14.0"')}),
        ([], {"pdm.lock": lock('"2.12.0"'), "requirements.txt": "torch>=2.11"}),
        ([], {"pylock.toml": lock('"2.12.0"\nmarker = "\'a\' in extras"', table="packages")}),
        ([], {"uv.lock": lock(f'"2.14.0"\nresolution-markers = ["{ELSEWHERE}"]', '"2.12.0"')}),
        ([], {"poetry.lock": lock(f'"2.12.0"\nmarkers.main = "{HERE} and extra == \'a\'"')}),
    ],
)
def test_the_pin_is_found_wherever_it_stands(write, arguments, files):
    write(files)
    assert project_torch(arguments, "cpu") == "2.12.0"


def test_a_locked_build_is_kept_for_its_own_kind_of_backend(write):
    write({"uv.lock": lock('"2.12.0+cu126"', '"2.12.0+rocm7.1"', '"2.12.0+rocm7.2"')})
    found = [project_torch([], wheels) for wheels in ("cuda", "rocm", "cpu", None)]
    assert found == ["2.12.0+cu126", "2.12.0", "2.12.0", "2.12.0"]


@pytest.mark.parametrize(("name", "version"), [("Mine", "2.12.0"), ("other", DEFAULT_TORCH)])
def test_a_workspace_lends_its_lock_to_its_members_alone(write, monkeypatch, name, version):
    members = 'manifest.members = ["mine"]\n'
    write({"uv.lock": members + lock('"2.12.0"'), "a/pyproject.toml": f'project.name = "{name}"'})
    monkeypatch.chdir("a")
    assert project_torch([], "cpu") == version


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"requirements.txt": "torch==2.11.0\ntorch>2.12"}, "no known release fits"),
        ({"uv.lock": lock('"two"')}, "Write the lock file anew"),
        ({"uv.lock": "<<<<<<< HEAD"}, "Cannot read uv.lock"),
    ],
)
def test_what_cannot_be_met_or_read_is_named(write, files, message):
    write(files)
    with pytest.raises(UsageError, match=message):
        project_torch([], "cpu")


def test_only_what_nothing_else_needs_is_left_out_with_torch():
    graph = {"mine": "torch vision both", "vision": "torch", "torch": "cuda both", "cuda": "blas"}
    packages = [
        {"name": name, "dependencies": [{"name": each} for each in graph.get(name, "").split()]}
        for name in (*graph, "both", "blas")
    ]
    assert only_for_torch({"package": packages}) == ["blas", "cuda", "torch"]
