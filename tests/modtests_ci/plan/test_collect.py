import psutil
import pytest

from modtests_ci.backends import BUILT_IN
from modtests_ci.errors import UsageError
from modtests_ci.plan import collect as collecting
from modtests_ci.records.plan import Selection

GOOD = "def test_good(): pass"


@pytest.fixture
def collect(project, monkeypatch):
    monkeypatch.chdir(project.path)
    project.write("test_good.py", GOOD)
    return lambda *args, timeout=300: collecting.collect(
        Selection(args), BUILT_IN["cuda"], 0, timeout
    )


def ids(collection):
    return [test.id for test in collection.tests]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("import os; os._exit(1)", "importing test_bad.py: exited with status 1"),
        ("import os; os._exit(0)", "importing test_bad.py: exited with status 0"),
        ("import os; os.abort()", "importing test_bad.py: killed by SIGABRT"),
        ("import sys; sys.exit(0)", "test_bad.py"),
        ("import pytest; pytest.exit('bye', returncode=0)", "test_bad.py"),
        ("import no_such_module", "Cannot collect test_bad.py: ModuleNotFoundError"),
        ("def broken(:", "Cannot collect test_bad.py: SyntaxError"),
    ],
)
def test_a_file_that_cannot_be_imported_is_named_and_costs_no_other(project, collect, body, words):
    project.write("test_bad.py", body)
    found = collect()
    assert ids(found) == ["test_good.py::test_good"]
    (error,) = found.errors
    assert words in error.message.partition("\n")[0]


def test_a_hung_import_is_ended_with_its_children_and_its_stack(project, collect, monkeypatch):
    monkeypatch.setattr(collecting, "LEAST_TIMEOUT", 0)
    project.write(
        "test_bad.py",
        """
        import pathlib, subprocess, time
        pathlib.Path("child").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
        time.sleep(600)
        """,
    )
    found = collect(timeout=8)
    assert ids(found) == ["test_good.py::test_good"]
    assert "importing test_bad.py: hung (timeout)" in found.errors[0].message
    assert 'test_bad.py", line 4' in found.errors[0].message
    child = int((project.path / "child").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


def test_collection_is_repeated_only_so_often(project, collect, monkeypatch):
    monkeypatch.setattr(collecting, "MOST_LEFT_OUT", 1)
    for name in "abc":
        project.write(f"test_{name}.py", "import os; os._exit(1)")
    found = collect()
    assert (found.tests, len(found.errors)) == ((), 2)


def test_a_broken_conftest_fails_the_run_and_is_no_usage_error(project, collect):
    project.write("conftest.py", "import no_such_module")
    assert "no_such_module" in collect().errors[0].message


@pytest.mark.parametrize(
    ("argument", "words"),
    [("--no-such-flag", "unrecognized arguments: --no-such-flag"), ("nowhere.py", "nowhere.py")],
)
def test_pytests_complaint_is_passed_on(collect, argument, words):
    with pytest.raises(UsageError, match=words):
        collect(argument)


def test_two_tests_with_one_id_are_an_error(collect):
    found = collect("--keep-duplicates", "test_good.py", "test_good.py")
    assert ids(found) == ["test_good.py::test_good"]
    assert "2 tests with the id test_good.py::test_good" in found.errors[0].message


def test_the_users_options_neither_cut_collection_short_nor_write_reports(project, collect):
    project.write("pytest.ini", "[pytest]\naddopts = -x -n 2 --junitxml=theirs.xml --dist loadfile")
    project.write("test_bad.py", "import no_such_module")
    found = collect()
    assert [(t.id, t.group) for t in found.tests] == [("test_good.py::test_good", "test_good.py")]
    assert not (project.path / "theirs.xml").exists()


def test_an_installed_packages_ids_do_not_name_where_it_lies(project, collect, monkeypatch):
    places = [project.path / ".venv/lib/site-packages", project.path.parent / "elsewhere"]
    for place in places:
        for name, text in {"__init__.py": "", "test_it.py": GOOD}.items():
            project.write(place / "layers" / name, text)
        monkeypatch.setenv("PYTHONPATH", str(place))
        assert ids(collect("--pyargs", "layers")) == ["layers/test_it.py::test_good"]


def test_the_planner_sees_one_device_as_a_worker_does(project, collect, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    project.write("conftest.py", "import os; assert os.environ['CUDA_VISIBLE_DEVICES'] == '3'")
    assert collect().errors == ()


@pytest.mark.parametrize("body", ["import no_such_module", "import os; os._exit(1)"])
def test_naming_a_test_in_a_broken_file_is_a_failure_and_no_usage_error(project, collect, body):
    project.write("test_bad.py", body)
    (error,) = collect("test_bad.py::test_it").errors
    assert "test_bad.py" in error.message
