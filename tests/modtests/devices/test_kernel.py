"""The first kernel, with the faults of GPUs planted in the CPU's addition."""

import pytest
import torch

from modtests.devices import kernel, presence
from modtests.devices.kernel import why_unusable
from modtests_ci.backends import BUILT_IN, Backend

HOST = Backend("host", "cpu")


def raising(error):
    def fail(*_):
        raise error

    return fail


def test_a_wrong_sum_is_caught(monkeypatch):
    assert why_unusable(HOST, 0) == ""
    monkeypatch.setattr(torch.Tensor, "__add__", lambda a, b: a * 0)
    assert "gave [0.0, 0.0, 0.0] for" in why_unusable(HOST, 0)


def test_a_lacking_operator_or_dtype_is_left_to_the_cells(monkeypatch):
    def add(a, b):
        assert a.dtype != torch.float32
        raise NotImplementedError("Could not run 'aten::add.out'")

    monkeypatch.setattr(torch.Tensor, "__add__", add)
    assert why_unusable(Backend("young", "cpu", lacks=frozenset({"float32"})), 0) == ""
    assert why_unusable(HOST, 0)


def test_a_build_without_the_architecture_says_which_it_has(monkeypatch):
    error = RuntimeError("CUDA error: no kernel image is available for execution\nFor debugging")
    monkeypatch.setattr(kernel, "_double", raising(error))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90"])
    fault = why_unusable(BUILT_IN["cuda"], 0)
    assert "for execution. torch" in fault
    assert "only for sm_75 sm_90" in fault
    assert "nox -s cuda" in fault


def test_the_mps_of_a_virtual_mac_is_absent_even_without_the_probe(monkeypatch, request):
    monkeypatch.setattr(kernel, "_double", raising(RuntimeError("MPS backend out of memory")))
    monkeypatch.setattr(torch.backends.mps, "is_built", lambda: True)
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    presence._why_mps_is_unusable.cache_clear()
    request.addfinalizer(presence._why_mps_is_unusable.cache_clear)
    with pytest.raises(presence.DeviceAbsent, match=r"out of memory\. A virtual Mac"):
        presence.count_devices(BUILT_IN["mps"])


def test_a_context_that_cannot_be_loaded_is_named():
    assert "has context = 'no_such:thing'" in why_unusable(
        Backend("npu", "cpu", context="no_such:thing"), 0
    )
