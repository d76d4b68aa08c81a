import pytest
import yaml

from modtests_ci.adopt.init import CALLER, init
from modtests_ci.config import load_config
from tests.modtests_ci.adopt.test_init import URL

MARKED = "import pytest\n@pytest.mark.gpu\ndef test_a(): x.cuda()\ndef test_b(): pass\n"
CPU = {"cpu": ["-m", "not gpu"]}


def adopt(folder, files):
    """What was said, the caller's inputs, and the backends' arguments."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(("\ufeff" + text).replace("\n", "\r\n").encode())
    said = "\n".join(init(folder, URL))
    inputs = yaml.safe_load((folder / CALLER).read_bytes())["jobs"]["tests"]["with"]
    return said, inputs, {name: each.args for name, each in load_config(folder).backends.items()}


@pytest.mark.parametrize(
    ("files", "arguments"),
    [
        ({}, CPU | {"cuda": ["-m", "gpu"]}),
        ({"test_c.py": "import modtests"}, CPU | {"cuda": ["-m", "gpu or mt_axes"]}),
        ({"test_c.py": "@skipif(not torch.cuda.is_available())\ndef test_c(): pass"}, CPU),
        ({"test_a.py": "# @pytest.mark.gpu\ndef test_a(): 'pytest.mark.cuda'"}, {}),
        (
            {"test_a.py": "@mark.xpu\ndef test_a(): pass\ndef test_b(device): pass"},
            {"cpu": ["-m", "not xpu"], "xpu": []},
        ),
        ({"test_a.py": "@pytest.mark.no_gpu\ndef test_a(): pass"}, {}),
        (
            {"test_a.py": "", "conftest.py": 'p.addoption("--run-gpu", action="store_true")'},
            {"cuda": ["--run-gpu"]},
        ),
        (
            {"pytest.ini": '[pytest]\naddopts = -q -m "not (slow or gpu)"'},
            {"cuda": ["-m", "not slow and gpu"]},
        ),
        (
            {
                "setup.cfg": "[tool:pytest]\naddopts = -m 'not gpu'",
                "test_c.py": "def test(device): ...",
            },
            {"cuda": ["-m", ""]},
        ),
        (
            {"test_a.py": "pytestmark = pytest.mark.requires_mps\ndef test_a(device): pass"},
            {"cpu": ["-m", "not requires_mps"], "mps": ["-m", "requires_mps"]},
        ),
    ],
)
def test_marked_tests_go_to_the_gpu_and_no_test_is_left_without_a_backend(
    tmp_path, files, arguments
):
    _, inputs, found = adopt(tmp_path, {"test_a.py": MARKED} | files)
    assert found == arguments
    assert set(inputs["backends"].split()) == {"cpu", "cuda", *arguments}


def test_a_table_that_is_there_only_gets_advice(tmp_path):
    said, _, found = adopt(tmp_path, {"test_a.py": MARKED, "pyproject.toml": "[tool.modtests]"})
    assert (found, 'args = ["-m", "gpu"]' in said) == ({}, True)


@pytest.mark.parametrize(
    ("files", "paths", "words"),
    [
        ({}, "", "2 test files in my net and tests"),
        ({"env/pyvenv.cfg": "", "env/test_x.py": ""}, "", "2 test files"),
        (
            {"third_party/test_x.py": MARKED},
            " -- 'my net' tests",
            "leaves out those in third_party",
        ),
        (
            {
                "examples/test_x.py": MARKED,
                "pyproject.toml": '[tool.pytest]\ntestpaths = ["./tests/"]',
            },
            "",
            "1 test file in ./tests/, by pytest's testpaths",
        ),
    ],
)
def test_ci_runs_the_projects_own_tests(tmp_path, files, paths, words):
    said, inputs, found = adopt(tmp_path, {"tests/test_a.py": "", "my net/b_test.py": ""} | files)
    assert (inputs["args"], words in said, found) == (f"--require-device{paths}", True, {})


@pytest.mark.parametrize(
    ("files", "python"),
    [
        ({".python-version": "3.11.9\n"}, "3.11"),
        ({".python-version": "3.12"}, None),
        ({"pyproject.toml": '[project]\nrequires-python = ">=3.9"'}, None),
        ({"pyproject.toml": '[project]\nrequires-python = ">=3.9,<3.12"'}, "3.11"),
        ({"pyproject.toml": '[project]\nrequires-python = "three"'}, None),
    ],
)
def test_the_python_is_one_that_the_project_takes(tmp_path, files, python):
    assert adopt(tmp_path, files)[1].get("python-version") == python


@pytest.mark.parametrize(
    ("files", "is_told"),
    [
        ({}, True),
        ({"pyproject.toml": "[tool.modtests]", "blocks/notes.txt": ""}, True),
        ({"test_a.py": "import torch"}, False),
        ({"conftest.py": "import modtests"}, False),
        ({"pyproject.toml": '[project]\ndependencies = ["torchvision"]'}, False),
        ({"requirements/base.txt": "torch"}, False),
    ],
)
def test_a_suite_without_torch_is_told_how_to_do_without_it(tmp_path, files, is_told):
    assert ("add torch=None" in adopt(tmp_path, {"test_a.py": ""} | files)[0]) == is_told


def test_a_project_in_a_subfolder_gets_its_workflows_where_github_looks(tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / ".gitmodules").touch()
    (tmp_path / "ml #1").mkdir()
    init(tmp_path / "ml #1", URL)
    inputs = yaml.safe_load((tmp_path / CALLER).read_bytes())["jobs"]["tests"]["with"]
    assert (inputs["working-directory"], inputs["submodules"]) == ("ml #1", "recursive")
    assert (tmp_path / "ml #1/noxfile.py").exists()


def test_a_member_of_a_uv_workspace_installs_from_the_lock_file_above_it(tmp_path):
    (tmp_path / ".git").mkdir()
    lock = '[manifest]\nmembers = ["my-net"]\n[[package]]\nname = "torch"\nversion = "2.12.0+cpu"'
    (tmp_path / "uv.lock").write_text(lock)
    for name in ("My_Net", "other"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "pyproject.toml").write_text(f'[project]\nname = "{name}"')
        said, noxfile = (
            "".join(init(tmp_path / name, URL)),
            (tmp_path / name / "noxfile.py").read_text(),
        )
        is_member = name == "My_Net"
        assert ("Found uv.lock with torch 2.12.0." in said, "(uv=True" in noxfile) == (
            is_member,
        ) * 2
    assert "is for the project in My_Net" in said


def test_pytest_takes_the_proposed_marks(project):
    cells = "import modtests, pytest\n@pytest.mark.mt_axes(module='M')\ndef test_cell(): pass"
    adopt(project.path, {"test_a.py": MARKED, "test_c.py": cells})
    project.modtests("plan", "--backend=cpu", "--backend=cuda")
    shards = {s["id"]: s["tests"] for s in project.json("test-results/plan.json")["shards"]}
    assert shards == {
        "cpu-1": ["test_a.py::test_b", "test_c.py::test_cell"],
        "cuda-1": ["test_a.py::test_a", "test_c.py::test_cell"],
    }
