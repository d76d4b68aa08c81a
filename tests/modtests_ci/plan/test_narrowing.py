import pytest

from modtests_ci.backends import BUILT_IN
from modtests_ci.plan.collect import collect
from modtests_ci.records.plan import Selection

DESELECTS = """
    def pytest_collection_modifyitems(config, items):
        config.hook.pytest_deselected(items=[items.pop()])
"""


@pytest.mark.parametrize(
    ("args", "ini", "conftest", "filters"),
    [
        (["tests"], "testpaths = tests", "", []),
        (["-qk", "a or b"], "addopts = -m 'not gpu'", "", ["-k 'a or b'", "-m 'not gpu'"]),
        (["tests/test_it.py", "--deselect=x"], "", "", ["tests/test_it.py", "--deselect x"]),
        ([], "", DESELECTS, ["a plugin or conftest.py that deselects tests"]),
    ],
)
def test_filters_are_known_wherever_they_come_from(
    project, monkeypatch, args, ini, conftest, filters
):
    monkeypatch.chdir(project.path)
    project.write("pytest.ini", f"[pytest]\n{ini}")
    project.write("conftest.py", conftest)
    project.write("tests/test_it.py", "def test_a(): pass\ndef test_b(): pass")
    assert list(collect(Selection(tuple(args)), BUILT_IN["cpu"], 0, 300).filters) == filters
