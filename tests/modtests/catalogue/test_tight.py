"""The tolerances are tight: a small error in any class's outputs, or gradients, is red."""

import pytest
import torch

from modtests.devices.gaps import missing_kernel
from modtests_ci.backends import BUILT_IN
from tests.modtests.catalogue.helpers import CASES, altered, failures, running

ERRORS = {"float32": 0.001, "bfloat16": 0.1}


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, forward, backward):
        ctx.factor = backward
        return x * forward

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.factor, None, None


def scaling(forward, backward):
    def scale(output):
        if isinstance(output, tuple):
            parts = [scale(part) for part in output]
            return type(output)(*parts) if hasattr(output, "_fields") else tuple(parts)
        is_floating = isinstance(output, torch.Tensor) and output.is_floating_point()
        return Scaled.apply(output, forward, backward) if is_floating else output

    def build(factory, *args, **kwargs):
        module = factory(*args, **kwargs)
        module.register_forward_hook(lambda module, args, output: scale(output))
        return module

    return build


@pytest.mark.parametrize("where", ["output", "gradient"])
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        (name, dtype)
        for name in CASES
        for dtype in ERRORS
        if not missing_kernel(BUILT_IN["cpu"], name, getattr(torch, dtype))
    ],
)
def test_a_small_error_is_caught(name, dtype, where):
    wrong = 1 + ERRORS[dtype]
    build = scaling(wrong, 1) if where == "output" else scaling(1, wrong)
    for case in running(name):
        if getattr(torch, dtype) in case.dtypes and (
            found := failures(altered(case, build), dtype)
        ):
            assert "Worst at" in found[0].message
            assert not failures(altered(case, scaling(1, 1)), dtype)
            return
    pytest.fail(f"an error of {ERRORS[dtype]:.1%} in the {where} passes")
