import json

import pytest
import torch

import modtests
from modtests_ci.errors import UsageError
from tests.conftest import Project

RECORDER = """
    import json

    import pytest

    from modtests_ci.plugin.identity import axes_of

    RESULTS = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(item):
        report = yield
        if report.when == "call" or not report.passed:
            RESULTS[item.nodeid.partition("::")[2]] = {
                "outcome": report.outcome,
                "axes": axes_of(item),
                "message": report.longreprtext,
                **dict(item.user_properties),
            }
        return report

    def pytest_sessionfinish():
        with open("results.json", "w") as file:
            json.dump(RESULTS, file)

    def pytest_generate_tests(metafunc):
        if "dtype" in metafunc.fixturenames:
            metafunc.parametrize("dtype", ["own"])

    @pytest.fixture(params=["own"])
    def device(request):
        return request.param
"""

SUITE = """
    import random
    import unittest

    import pytest
    import torch

    import modtests
    from modtests.devices import gaps

    gaps.MISSING_DTYPES["sim"] = (torch.float64,)

    @pytest.fixture
    def ones(device, dtype):
        tensor = torch.ones(2, device=device, dtype=dtype)
        yield tensor
        assert tensor.sum() == 2, "the device is still there during teardown"

    @modtests.matrix(dtypes=[torch.float32, torch.float64], module=torch.nn.ReLU, check="mine")
    @pytest.mark.parametrize("n", [3])
    def test_function(ones, device, dtype, n):
        assert (ones.device, ones.dtype, n) == (device, dtype, 3)

    @modtests.matrix(dtypes=torch.int8)
    class TestClass:
        def test_both(self, device, dtype):
            assert dtype == torch.int8

        def test_neither(self):
            pass

        @modtests.matrix(dtypes={torch.bool})
        def test_nearest(self, dtype):
            assert dtype == torch.bool

    @modtests.matrix
    def test_draws(device, request):
        request.node.user_properties.append(("drawn", [torch.rand(1).item(), random.random()]))

    @modtests.matrix
    def test_shown(device):
        assert torch.tensor([4.5], device=device) == 0

    @modtests.only_on("sim", "rocm")
    @modtests.matrix
    def test_only(device):
        assert device.type == "lazy"

    @modtests.not_on("SIM", reason="too slow there")
    @modtests.matrix
    def test_not(device):
        assert device.type == "cpu"

    @pytest.mark.mt_devices(2)
    @modtests.matrix
    def test_two(device):
        assert torch.ones(1, device=device).to(f"{device.type}:1").device.index == 1

    @modtests.only_on("cuda")
    def test_plain_and_marked():
        raise AssertionError

    def test_own(device, dtype):
        assert (device, dtype) == ("own", "own")
        assert not hasattr(torch, "lazy")

    @modtests.matrix
    class TestOld(unittest.TestCase):
        def test_unittest(self):
            pass
"""


def run(project, *args, exit=1):
    project.write("conftest.py", RECORDER)
    project.write("test_suite.py", SUITE)
    project.pytest("--strict-markers", "-Werror", *args, exit=exit)
    return json.loads((project.path / "results.json").read_text())


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    return run(Project(tmp_path_factory.mktemp("named")), "--mt-backend=cpu", "--mt-backend=sim")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("plain"), env={"CUDA_VISIBLE_DEVICES": ""})
    return run(project, "-k", "draws or marked or two", exit=0)


def outcomes(results, test):
    return {id: each["outcome"] for id, each in results.items() if id.startswith(test)}


def test_a_function_gets_each_backend_and_each_dtype_that_it_has(named):
    cells = ("cpu-float32-3", "cpu-float64-3", "sim-float32-3")
    assert outcomes(named, "test_function") == {f"test_function[{c}]": "passed" for c in cells}


def test_cells_carry_their_axes(named):
    axes = {"module": "ReLU", "check": "mine", "device": "sim", "dtype": "float32"}
    assert named["test_function[sim-float32-3]"]["axes"] == axes


def test_a_class_hands_the_matrix_to_its_methods(named):
    assert outcomes(named, "TestClass") == {
        f"TestClass::{test.format(backend)}": "passed"
        for test in ("test_both[{}-int8]", "test_neither[{}]", "test_nearest[{}-bool]")
        for backend in ("cpu", "sim")
    }


def test_a_suite_keeps_its_own_device_and_dtype(named):
    assert outcomes(named, "test_own") == {"test_own[own-own]": "passed"}


def test_a_cell_draws_the_same_in_any_run_and_unlike_its_neighbour(named, plain):
    assert named["test_draws[cpu]"]["drawn"] == plain["test_draws[cpu]"]["drawn"]
    assert named["test_draws[cpu]"]["drawn"] != named["test_draws[sim]"]["drawn"]


def test_a_failure_shows_simulated_values(named):
    assert "tensor([4.5000], device='lazy:0') == 0" in named["test_shown[sim]"]["message"]


def test_marks_keep_a_test_to_or_from_a_backend(named, plain):
    assert outcomes(named, "test_only") == {"test_only[sim]": "passed"}
    assert outcomes(named, "test_not") == {"test_not[cpu]": "passed", "test_not[sim]": "skipped"}
    assert "too slow there" in named["test_not[sim]"]["message"]
    for results in (named, plain):
        assert "runs only on cuda" in results["test_plain_and_marked"]["message"]


def test_sim_has_a_second_device(named):
    assert outcomes(named, "test_two") == {"test_two[cpu]": "skipped", "test_two[sim]": "passed"}


def test_without_a_gpu_a_cuda_cell_is_a_visible_skip(plain):
    assert plain["test_draws[cuda]"]["outcome"] == "skipped"
    assert "test_suite.py" in plain["test_draws[cuda]"]["message"]
    assert "The backend cuda is absent" in plain["test_draws[cuda]"]["message"]
    assert plain["test_two[cuda]"]["outcome"] == "skipped"
    assert "test_draws[sim]" not in plain


def test_a_unittest_class_is_refused_not_run_on_no_device(named):
    assert named["TestOld::test_unittest"]["outcome"] == "failed"
    assert "Make TestOld a plain class" in named["TestOld::test_unittest"]["message"]


def test_planning_needs_no_device_and_names_mistakes(project):
    project.write("pyproject.toml", '[tool.modtests.backends.npu]\ndevice = "npu"\nimport = "no"')
    head = "import modtests, pytest\n@modtests.matrix\n"
    project.write("test_good.py", f"{head}def test_a(device): ...")
    project.write("test_typo.py", f"{head}@modtests.only_on('cdua')\ndef test_b(device): ...")
    twice = "@pytest.mark.parametrize('n, device', [(1, 2)])"
    project.write("test_twice.py", f"{head}{twice}\ndef test_c(n, device): ...")
    output = project.pytest("--co", "-q", "--mt-backend=npu", exit=2)
    assert "test_good.py::test_a[npu]" in output
    assert "There is no backend 'cdua'. Did you mean cuda?" in output
    assert "test_c gets `device` from both modtests.matrix and parametrize" in output
    assert "cells.py" not in output


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: modtests.matrix(modtests.FLOATS), "options by name"),
        (lambda: modtests.matrix(dtypes=[]), "one or more of torch's dtypes"),
        (lambda: modtests.matrix(dtypes="float32"), "dtypes='float32'"),
        (lambda: modtests.only_on(), "Name one or more backends"),
        (lambda: modtests.not_on(["cuda"], reason="x"), "Name one or more backends"),
    ],
)
def test_bad_arguments_are_explained(mistake, advice):
    with pytest.raises(UsageError, match=advice):
        mistake()


def test_a_set_of_dtypes_has_one_order():
    mark = modtests.matrix(dtypes={torch.int8, torch.bool, torch.float32})
    assert list(mark.kwargs["dtypes"]) == ["bool", "float32", "int8"]
