import pytest

from modtests_ci.records.finding import Finding
from modtests_ci.records.journal import Attempt
from modtests_ci.report.places import Checkout
from tests.modtests_ci.report.helpers import result

TESTS = (
    "import os\n\nclass TestA:\n    def test_b(self): ...\n\ndef test_c(): ...\ntest_d = suite()\n"
)
FILES = {
    "ml/tests/test_it.py": TESTS,
    "ml/tests/test_broken.py": "def (",
    "ml/src/net/__init__.py": "",
    "ml/src/net/layers.py": "",
    "ml/src/net/six.py": "",
    "ml/build/lib/net/layers.py": "",
    "libs/shared one.py": "",
    "utils.py": "",
    ".git": "",
}
LAYERS, IT = "ml/src/net/layers.py", "ml/tests/test_it.py"


@pytest.fixture
def checkout(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return Checkout(tmp_path / "ml")


def failed(id="tests/test_it.py::test_c", message="", **fields):
    attempt = Attempt("failed", 0.0, message, findings=(Finding("failure", **fields),))
    return result(id, "failed", attempts=(attempt,))


@pytest.mark.parametrize(
    ("path", "file"),
    [
        ("src/net/layers.py", LAYERS),
        ("src\\net\\layers.py", LAYERS),
        ("net/layers.py", LAYERS),
        ("/opt/venv/lib/python3.12/site-packages/net/layers.py", LAYERS),
        ("D:\\a\\repo\\repo\\ml\\src\\net\\layers.py", LAYERS),
        ("../libs/shared one.py", "libs/shared one.py"),
        ("/gpu/_work/repo/repo/libs/shared one.py", "libs/shared one.py"),
        ("/usr/lib/python3.12/email/utils.py", None),
        (".nox/cpu/lib/python3.12/site-packages/torch/utils.py", None),
        ("six.py", None),
        ("../../utils.py", None),
        ("x" * 5_000 + "\0.py", None),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_path_of_any_runner_leads_to_the_repositorys_file_or_else_the_test(checkout, path, file):
    assert checkout.place_of(failed(line=f"{path}:12: f(x[1:2:3])")) == (
        (file, 12) if file else (IT, 6)
    )


@pytest.mark.parametrize(
    "traceback",
    [
        "tests/test_it.py:6: \n_ _ _\nsrc/net/layers.py:9: in forward\n/site-packages/t.py:1: E",
        '  File "/w/ml/tests/test_it.py", line 6, in t\n  File "/w/ml/src/net/layers.py", line 9',
        'Current thread 0x1 (most recent call first):\n  File "/ml/src/net/layers.py", line 9\n'
        '  File "/w/ml/tests/test_it.py", line 6 in t',
        "src/net/layers.py:9: ValueError\r\n--- Captured stdout call ---\nutils.py:2: Warning",
    ],
)
def test_an_error_in_a_library_lies_at_the_projects_innermost_frame(checkout, traceback):
    assert checkout.place_of(failed(message=traceback, line="torch/nn/x.py:1: f()")) == (LAYERS, 9)


@pytest.mark.parametrize(
    ("id", "place"),
    [
        ("tests/test_it.py::TestA::test_b[a::b]", (IT, 4)),
        ("tests/test_it.py::TestA::test_inherited", (IT, 3)),
        ("tests/test_it.py::test_d[Net-forward]", (IT, 7)),
        ("tests/test_broken.py::test_a", ("ml/tests/test_broken.py", 1)),
        ("modtests/suites/test_modules.py::test_module[Linear]", None),
        ("", None),
    ],
)
def test_without_a_frame_it_lies_at_the_tests_definition(checkout, id, place):
    assert checkout.place_of(failed(id)) == place


def test_without_git_the_workspace_is_the_root(checkout, tmp_path, monkeypatch):
    (tmp_path / ".git").unlink()
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    assert Checkout(tmp_path / "ml").place_of(failed()) == (IT, 6)


def test_real_failures_of_a_project_in_a_subfolder_are_annotated_at_their_lines(project):
    project.call("git", "init", "--quiet")
    project.write(
        "my, ml/net.py",
        """\
        import torch

        class Cast(torch.nn.Module):
            def forward(self, x):
                return x @ torch.ones(7, 7)

        class Off(torch.nn.Module):
            def forward(self, x):
                return x + 1
        """,
    )
    project.write("my, ml/test_broken.py", "import os\nimport no_such_module")
    project.write(
        "my, ml/test_it.py",
        """\
        import json, os, modtests, net

        def test_library():
            json.loads("{")

        def test_crash():
            os.abort()

        test_cells = modtests.suite(
            modtests.Case(net.Cast, inputs=[(2, 3)]),
            modtests.Case(net.Off, inputs=[(2, 3)], reference=lambda m, x: x),
        )
        """,
    )
    only = "not test_cells or (forward and float32 and train)"
    here = {"cwd": project.path / "my, ml", "exit": 1}
    project.modtests("run", "--retries=0", "--workers=1", "--", "-k", only, **here)
    lines = project.modtests("merge", "--github", **here).splitlines()
    places = {line.partition(",title=")[0] for line in lines if line.startswith("::error")}
    assert {place.removeprefix("::error file=my%2C ml/") for place in places} == {
        *("net.py,line=5", "net.py,line=8"),
        *("test_it.py,line=4", "test_it.py,line=7", "test_broken.py,line=2"),
    }
