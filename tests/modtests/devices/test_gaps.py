import pytest
import torch

from modtests.devices.gaps import expecting_gap, has_dtype, missing_kernel
from modtests_ci.backends import BUILT_IN, Backend

CPU = BUILT_IN["cpu"]


def test_rows_hold_for_every_backend_with_those_kernels():
    backends = [*BUILT_IN.values(), Backend("mine", "cpu")]
    lacking = {each.name for each in backends if missing_kernel(each, "AvgPool3d", torch.float16)}
    assert lacking == {"cpu", "sim", "mine"}
    assert [each.name for each in backends if not has_dtype(each, torch.float64)] == ["mps"]


@pytest.mark.parametrize("kind", ["cuda", "mps", "xpu"])
def test_a_declared_backend_lacks_what_its_device_type_lacks(kind):
    for backend in BUILT_IN[kind], Backend("mine", kind):
        assert missing_kernel(backend, "CTCLoss", torch.float16).on == kind
        assert has_dtype(backend, torch.float64) == (kind != "mps")


def test_the_listed_error_is_expected():
    with expecting_gap(CPU, "pdist", torch.float16, pytest.fail):
        torch.pdist(torch.ones(2, 2).half())
        pytest.fail("the kernel exists")


@pytest.mark.parametrize(
    ("dtype", "error"),
    [
        (torch.float16, RuntimeError("out of memory")),
        (torch.float16, ValueError("not implemented for")),
        (torch.float32, RuntimeError("not implemented for")),
    ],
)
def test_any_other_error_gets_through(dtype, error):
    with pytest.raises(type(error)), expecting_gap(CPU, "pdist", dtype, pytest.fail):
        raise error


def test_a_filled_gap_fails():
    stale = pytest.raises(AssertionError, match="pdist ran in float16 on cpu")
    with stale, expecting_gap(CPU, "pdist", torch.float16, pytest.fail):
        pass
