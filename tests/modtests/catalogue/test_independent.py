"""References use elementary operations alone, so they share no fault with what they test."""

from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from modtests import Trial
from modtests.engine.numbers import oracle
from tests.modtests.catalogue.helpers import CASES

# A list of what is allowed, so that no fused operation can slip through for being unknown here.
ELEMENTARY = """
    add sub rsub mul div truediv rdiv rtruediv floordiv remainder neg abs pow rpow sqrt square round
    exp expm1 log log1p logaddexp erf tanh
    eq ne lt le gt ge and or invert where clamp maximum minimum isfinite isinf isnan
    sum mean amax amin max argmax argmin any all logsumexp cumsum sort argsort matmul einsum
    getitem setitem gather scatter index_add masked_fill cat stack chunk split unbind
    reshape flatten unflatten squeeze unsqueeze movedim transpose expand flip broadcast_tensors
    tensor as_tensor arange rand zeros ones zeros_like ones_like full_like
    new_zeros new_ones new_full new_tensor
    get len bool int float item tolist numel dim size is_floating_point is_complex
    detach clone cpu double to set_grad_enabled
"""


class Recorder(TorchFunctionMode):
    """Notes every torch function and every module that is called."""

    def __init__(self):
        super().__init__()
        self.used = set()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        from_nn = (getattr(func, "__module__", None) or "").startswith(("torch.nn", "torch._C._nn"))
        self.used.add(f"F.{func.__name__}" if from_nn else func.__name__.strip("_"))
        return func(*args, **kwargs or {})

    def watching(self, reference):
        def note(module, args):
            self.used.add(f"nn.{type(module).__name__}")

        def watched(*args, **kwargs):
            with nn.modules.module.register_module_forward_pre_hook(note), self:
                return reference(*args, **kwargs)

        return watched


def refused(name, cases):
    """What the references of these cases use, and should not."""
    recorder = Recorder()
    for case in cases:
        watched = replace(case, reference=recorder.watching(case.reference))
        for mode in case.modes or ("train", "eval"):
            trial = Trial(watched, mode=mode)
            module = trial.build()
            before = oracle.snapshot(module)
            oracle.Reference(trial, before, trial.call(module)).exact  # noqa: B018
    # Tanh may not be written with tanh, nor Flatten with flatten.
    return recorder.used - (set(ELEMENTARY.split()) - {name.lower()})


def forward_raises(case):
    return any(fault.check == "forward" and fault.raises for fault in case.xfail)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_references_use_elementary_operations_alone(name):
    cases = [case for case in CASES[name] if case.reference and not forward_raises(case)]
    assert refused(name, cases) == set()


@pytest.mark.parametrize(
    ("name", "reference", "culprit"),
    [
        ("Linear", lambda m, x: F.linear(x, m.weight, m.bias), "F.linear"),
        ("Linear", lambda m, x: torch.addmm(m.bias, x, m.weight.T), "addmm"),
        ("ReLU", lambda m, x: F.relu(x), "F.relu"),
        ("Softmax", lambda m, x: x.softmax(2), "softmax"),
        ("Tanh", lambda m, x: torch.tanh(x), "tanh"),
        ("Identity", lambda m, x: nn.Identity()(x), "nn.Identity"),
        ("Flatten", lambda m, x: x.flatten(2, -2), "flatten"),
    ],
)
def test_a_reference_that_borrows_from_torch_is_refused(name, reference, culprit):
    assert refused(name, [replace(CASES[name][0], reference=reference)]) == {culprit}
