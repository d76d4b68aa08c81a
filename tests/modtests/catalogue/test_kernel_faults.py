import pytest
import torch

from tests.modtests.catalogue.kernel_faults import FAULTS, planted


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
