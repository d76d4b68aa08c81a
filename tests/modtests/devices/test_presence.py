import pytest

from modtests.devices.presence import DeviceAbsent, count_devices, examine
from modtests_ci.backends import BUILT_IN, Backend

CUDA, ROCM = BUILT_IN["cuda"], BUILT_IN["rocm"]


def test_a_cuda_build_is_cuda_and_not_rocm(pretend):
    pretend(2, cuda="13.0")
    found = examine(CUDA)
    assert (found.present, found.count, found.devices) == (True, 2, ("GPU 0", "GPU 1"))
    assert found.versions["cuda"] == "13.0"
    assert "built without it" in examine(ROCM).absence


def test_a_rocm_build_is_rocm_and_not_cuda(pretend):
    pretend(1, hip="7.2")
    assert examine(ROCM).versions["hip"] == "7.2"
    assert "Ask for the backend rocm" in examine(CUDA).absence


def test_a_build_without_a_device_points_at_the_mask_or_the_driver(pretend, monkeypatch):
    pretend(0, cuda="13.0")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert "Check the driver" in examine(CUDA).absence
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    assert "CUDA_VISIBLE_DEVICES is '7'" in examine(CUDA).absence


@pytest.mark.parametrize(("mask", "count"), [(None, 1), ("3", 1), ("0, GPU-a,2", 3), ("", 0)])
def test_a_backend_on_the_cpu_counts_its_mask(mask, count, monkeypatch):
    if mask is not None:
        monkeypatch.setenv("FAKE_DEVICES", mask)
    found = examine(Backend("fake", "cpu", visible_devices="FAKE_DEVICES"))
    assert (found.count, found.present) == (count, count > 0)


@pytest.mark.parametrize(
    ("backend", "advice"),
    [
        (Backend("npu", "npu", imports="no_such_vendor"), "importing no_such_vendor raised"),
        (Backend("npu", "npu"), r"cannot make a tensor on 'npu'.*backends\.npu"),
    ],
)
def test_a_declared_backend_that_torch_lacks_is_absent(backend, advice):
    with pytest.raises(DeviceAbsent, match=advice):
        count_devices(backend)


def test_a_device_type_without_a_module_is_present_if_it_holds_a_tensor():
    assert examine(Backend("shapes", "meta")).devices == ("meta:0",)
