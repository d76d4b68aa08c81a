"""The plugin under plain pytest."""

import pytest

from modtests_ci.errors import UsageError
from modtests_ci.plugin.filters import select

CELLS = """
import pytest

@pytest.mark.parametrize("cell", [
    pytest.param(0, id=f"{module}-{dtype}", marks=pytest.mark.mt_axes(module=module, dtype=dtype))
    for module in ("Linear", "LazyLinear") for dtype in ("float32", "bfloat16")
])
def test_cell(cell): pass

def test_plain(): pass
"""


def test_a_suite_that_does_not_use_modtests_is_left_alone(project):
    project.write(
        "conftest.py",
        """
        import random, pytest
        random.seed(7)
        def pytest_addoption(parser):
            for name in ("--device", "--dtype", "--backend", "--seed", "--slow"):
                parser.addoption(name)
        """,
    )
    project.write(
        "test_it.py",
        """
        import random, sys, pytest
        def test_it(request):
            assert "torch" not in sys.modules
            assert random.random() == random.Random(7).random()
            for name in ("device", "dtype", "backend"):
                with pytest.raises(pytest.FixtureLookupError):
                    request.getfixturevalue(name)
        """,
    )
    assert "1 passed" in project.pytest("--device", "cpu", "-W", "error")


def test_filters_take_whole_names_in_any_case_with_wildcards(project):
    project.write("test_it.py", CELLS)
    output = project.pytest("-v", "--mt-module", "linear", "--mt-dtype", "B*")
    assert "test_cell[Linear-bfloat16] PASSED" in output
    assert "1 passed, 4 deselected" in output


def test_a_filter_that_matches_nothing_suggests_the_nearest(project):
    project.write("test_it.py", CELLS)
    assert "Did you mean Linear" in project.pytest("--mt-module", "Linaer", exit=4)


def test_filters_that_exclude_each_other_are_an_error():
    tests = [{"module": "A", "dtype": "x"}, {"module": "B", "dtype": "y"}]
    with pytest.raises(UsageError, match="No test has module A and dtype y together"):
        select(tests, {"module": ["A"], "dtype": ["y"]})


def test_a_tests_numbers_depend_on_the_seed_and_its_id_alone(project):
    project.write(
        "test_it.py",
        """
        import random, numpy, pytest
        @pytest.mark.parametrize("name", "ab")
        def test_draw(name):
            open(name, "w").write(f"{random.random()} {numpy.random.rand()}")
        """,
    )

    def draw(*args):
        project.pytest(*args)
        return (project.path / "b").read_text().split()

    together = draw("--mt-seed=1")
    assert together != (project.path / "a").read_text().split()
    assert together == draw("--mt-seed=1", "test_it.py::test_draw[b]")
    assert not set(together) & set(draw("--mt-seed=2"))


def test_a_test_for_two_devices_is_a_visible_skip_with_one(project):
    project.write("test_it.py", "import pytest\n@pytest.mark.mt_devices(2)\ndef test_it(): 1 / 0")
    assert "needs 2 cpu devices, and has 1" in project.pytest("-rs")


def test_xfail_entries_cover_what_they_name_and_no_more(project):
    project.write(
        "pyproject.toml",
        """
        [[tool.modtests.xfail]]
        test = "*::test_kernel[*]"
        raises = "NotImplementedError"
        reason = "no kernel yet"

        [[tool.modtests.xfail]]
        test = "*::test_strict[*]"
        reason = "known"

        [[tool.modtests.xfail]]
        backend = "cuda"
        reason = "elsewhere"
        """,
    )
    project.write(
        "test_it.py",
        """
        import time, pytest
        @pytest.mark.parametrize("error", [NotImplementedError, ValueError, None])
        def test_kernel(error):
            if error: raise error
        @pytest.mark.parametrize("how", [
            "fails", "passes", pytest.param("hangs", marks=pytest.mark.timeout(0.1))
        ])
        def test_strict(how):
            time.sleep(600 * (how == "hangs"))
            assert how == "passes"
        """,
    )
    output = project.pytest("-v", exit=1)
    for line in (
        "test_kernel[NotImplementedError] XFAIL",
        "test_kernel[ValueError] FAILED",
        "test_kernel[None] PASSED",
        "test_strict[fails] XFAIL",
        "test_strict[passes] FAILED",
        "test_strict[hangs] FAILED",
    ):
        assert line in output
