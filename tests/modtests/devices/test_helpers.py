import torch

import modtests
from modtests.devices.helpers import backend_of


def test_available_devices_are_real_ones(pretend):
    pretend(2, hip="7.2")
    assert [str(each) for each in modtests.available_devices()][:3] == ["cpu", "cuda:0", "cuda:1"]
    assert backend_of(torch.device("cuda:1")).name == "rocm"
    pretend(0)
    assert not {"cuda", "lazy"} & {each.type for each in modtests.available_devices()}


def test_math_dtypes_are_those_that_subtract():
    def subtracts(dtype):
        try:
            return torch.ones(1, dtype=dtype) - torch.ones(1, dtype=dtype) == 0
        except RuntimeError:
            return False

    assert modtests.math_dtypes("cpu") == tuple(filter(subtracts, modtests.ALL_DTYPES))
    on_mps = modtests.math_dtypes(torch.device("mps:0"))
    assert set(modtests.math_dtypes("cpu")) - set(on_mps) == {torch.float64, torch.complex128}
