from pathlib import Path

import pytest
import torch

from tests.modtests.catalogue.kernel_faults import FAULTS, planted

ROOT = Path(__file__).parents[3]
SHARED = ROOT.parent / "shared" / "modules"

SHARED_FAULTS = {
    "Softmax": "sizes-cpu-float64",
    "Linear": "sizes-cpu-float32",
    "BatchNorm2d": "layouts-cpu-float32",
    "Conv2d": "layouts-cpu-float32",
    "MaxPool3d": "values-cpu-float32",
    "LogSoftmax": "values-cpu-float32",
    "LayerNorm": "calls-cpu-float32",
    "GroupNorm": "layouts-cpu-float32",
    "RMSNorm": "sizes-cpu-float32",
    "MultiheadAttention": "values-cpu-float32",
}


def observe(fault):
    """The output and the gradients of the fault's witness."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        module, *inputs = fault.witness()
        output = module(*inputs)
        fault.backward(output)
    leaves = [x for x in (*inputs, *module.parameters()) if getattr(x, "requires_grad", False)]
    return output, [leaf.grad for leaf in leaves]


@pytest.mark.parametrize("name", FAULTS)
def test_a_witness_gives_another_result_with_its_fault_planted(name):
    right = observe(FAULTS[name])
    with pytest.raises((AssertionError, RuntimeError), match=r"not close|planted kernel fault"):
        with planted():
            wrong = observe(FAULTS[name])
        torch.testing.assert_close(wrong, right, rtol=1e-2, atol=1e-4, equal_nan=True)
    torch.testing.assert_close(observe(FAULTS[name]), right, equal_nan=True)


def test_the_matrix_catches_the_ten_shared_faults(project):
    if not (SHARED / "kernel_faults.py").exists():
        pytest.skip("../shared/modules/kernel_faults.py is not beside this checkout")
    cells = [f"[{name}-{where}-train]" for name, where in SHARED_FAULTS.items()]
    project.env |= {"PYTHONPATH": str(SHARED), "PYTEST_PLUGINS": "kernel_faults"}
    project.modtests("run", "--builtin", "--retries=0", "--", "-k", " or ".join(cells), exit=1)
    assert list(project.outcomes().values()) == ["failed"] * 10
