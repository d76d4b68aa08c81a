from types import SimpleNamespace

import pytest
import torch

from modtests.devices import facts
from modtests_ci.backends import BUILT_IN
from modtests_ci.records.journal import Device

CUDA, ROCM = BUILT_IN["cuda"], BUILT_IN["rocm"]


@pytest.fixture
def card(monkeypatch):
    def have(dnn, **properties):
        monkeypatch.setattr(
            torch.cuda, "get_device_properties", lambda _: SimpleNamespace(**properties)
        )
        monkeypatch.setattr(torch.backends.cudnn, "version", lambda: dnn)

    return have


@pytest.mark.parametrize(("number", "cudnn"), [(91900, "9.19.0"), (8902, "8.9.2")])
def test_an_nvidia_card_is_spelled_as_its_tools_do(pretend, card, number, cudnn):
    pretend(1, cuda="13.0")
    card(number, major=9, minor=0, uuid="ab-12", total_memory=80, gcnArchName="NVIDIA H100")
    assert facts.describe(CUDA, 0) == Device("GPU 0", "", "sm_90", "GPU-ab-12", memory=80)
    assert facts.versions(CUDA).items() >= {"cuda": "13.0", "cudnn": cudnn}.items()


def test_an_amd_card_has_its_own_names(pretend, card, monkeypatch, tmp_path):
    pretend(1, hip="7.2")
    card(3005001, major=9, minor=4, gcnArchName="gfx942:xnack-")
    monkeypatch.setattr(facts, "_AMD_DRIVER", tmp_path / "version")
    assert facts.describe(ROCM, 0) == Device("GPU 0", architecture="gfx942:xnack-")
    (tmp_path / "version").write_text("6.16.6\n")
    assert facts.describe(ROCM, 0).driver == "6.16.6"
    assert facts.versions(ROCM).items() >= {"hip": "7.2", "miopen": "3.5.1"}.items()


def test_a_fact_that_cannot_be_had_is_left_out(pretend, monkeypatch):
    def fail(*_):
        raise RuntimeError("CUDA error: unknown error")

    pretend(1, cuda="13.0")
    for name in ("get_device_name", "get_device_properties", "mem_get_info"):
        monkeypatch.setattr(torch.cuda, name, fail)
    monkeypatch.setattr(torch.backends.cudnn, "version", fail)
    assert (facts.describe(CUDA, 0), facts.free_memory(CUDA, 0)) == (Device("cuda:0"), None)
    assert facts.versions(CUDA).keys() - {"nccl"} == {"torch", "cuda"}
