import contextlib
import sys
from functools import partial

import pytest
import torch

from modtests.devices.access import second_device, use
from modtests.devices.presence import DeviceAbsent
from modtests_ci.backends import BUILT_IN, Backend


def test_the_device_is_the_one_that_tensors_report():
    for name, second in (("cpu", None), ("sim", torch.device("lazy:1"))):
        with use(BUILT_IN[name]) as device:
            assert torch.ones(1, device=device).device == device
            assert second_device(BUILT_IN[name], device) == second


def test_a_declared_backends_package_is_imported(project, monkeypatch):
    project.write("a_vendor.py", "")
    monkeypatch.syspath_prepend(project.path)
    with use(Backend("mine", "cpu", imports="a_vendor")):
        assert sys.modules.pop("a_vendor")


def test_an_absent_backend_raises_on_entry(pretend):
    pretend(0)
    with pytest.raises(DeviceAbsent, match="nox -s cuda"), use(BUILT_IN["cuda"]):
        pass


def test_one_gpu_has_no_second(pretend):
    for gpus, second in ((1, None), (2, torch.device("cuda:1"))):
        pretend(gpus, cuda="13.0")
        assert second_device(BUILT_IN["cuda"], torch.device("cuda:0")) == second


def switches():
    backends = torch.backends
    owners = backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul
    found = [each.fp32_precision for each in owners]
    for each in (backends.cuda.matmul, backends.cudnn):
        with contextlib.suppress(RuntimeError):
            found.append(each.allow_tf32)
    return found


@pytest.mark.parametrize(
    "turn_on",
    [
        lambda: None,
        lambda: torch.set_float32_matmul_precision("high"),
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
        lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
    ],
    ids=["default", "high", "medium", "old switch", "new switch"],
)
def test_tf32_is_off_and_then_as_it_was(turn_on):
    start = switches()
    with contextlib.ExitStack() as cleanup:
        for each in (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):
            cleanup.callback(setattr, each, "fp32_precision", each.fp32_precision)
        cleanup.callback(torch.set_float32_matmul_precision, "highest")
        turn_on()
        before = switches()
        with use(Backend("accelerator", "meta")):
            assert switches() == ["ieee", "ieee", "ieee", False, False]
        assert switches() == before
    assert switches() == start


def test_the_cpus_shortcuts_are_off_and_then_follow_the_main_switch_again(monkeypatch):
    onednn = torch.backends.mkldnn
    with monkeypatch.context() as patch:
        patch.setattr(torch.backends, "fp32_precision", "tf32")
        with use(BUILT_IN["cpu"]):
            assert [onednn.matmul.fp32_precision, onednn.conv.fp32_precision] == ["ieee", "ieee"]
        assert onednn.conv.fp32_precision == "tf32"
        patch.setattr(torch.backends, "fp32_precision", "none")
        assert onednn.conv.fp32_precision == "none"
    torch.backends.cudnn.allow_tf32 = True


@pytest.mark.parametrize("setting", [(True, True), (False, True), (False, False)])
def test_half_precision_products_add_up_in_float32_and_then_as_before(setting, request):
    cublas = torch.backends.cuda.matmul
    names = [f"allow_{half}_reduced_precision_reduction" for half in ("fp16", "bf16")]

    def read():
        return [(getattr(cublas, name), getattr(cublas, f"{name}_split_k")) for name in names]

    for name, value in (dict.fromkeys(names, setting) | {"allow_fp16_accumulation": True}).items():
        request.addfinalizer(partial(setattr, cublas, name, getattr(cublas, name)))
        setattr(cublas, name, value)
    with use(Backend("accelerator", "meta")):
        assert read() == [(False, setting[1])] * 2 and not cublas.allow_fp16_accumulation
    assert read() == [setting] * 2 and cublas.allow_fp16_accumulation
