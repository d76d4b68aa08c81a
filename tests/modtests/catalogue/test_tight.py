"""The tolerances are tight: a small error in any class's outputs, or gradients, is red."""

from dataclasses import replace

import pytest
import torch

from modtests.devices.gaps import missing_kernel
from modtests_ci.backends import BUILT_IN
from tests.modtests.catalogue.helpers import CASES, altered, failures, running

ERRORS = {torch.float32: 0.001, torch.bfloat16: 0.1}


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x * factor

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.factor, None


def scaling(factor, spared=None):
    def scale(output):
        if isinstance(output, tuple):
            parts = [scale(part) for part in output]
            return type(output)(*parts) if hasattr(output, "_fields") else tuple(parts)
        is_floating = isinstance(output, torch.Tensor) and output.is_floating_point()
        return Scaled.apply(output, factor) if is_floating and output.dtype != spared else output

    def build(factory, *args, **kwargs):
        module = factory(*args, **kwargs)
        module.register_forward_hook(lambda module, args, output: scale(output))
        return module

    return build


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        (name, dtype)
        for name in CASES
        for dtype in ERRORS
        if not missing_kernel(BUILT_IN["cpu"], name, dtype)
    ],
    ids=str,
)
@pytest.mark.parametrize("against", ["reference", "float64"])
@pytest.mark.slow
def test_a_small_error_is_caught(name, dtype, against):
    """Both errors are planted at once, and each must be named: neither causes the other."""
    unseen = {"output", "the gradient of"}
    for case in (case for case in running(name) if dtype in case.dtypes):
        case = case if against == "reference" else replace(case, reference=None)
        if found := failures(altered(case, scaling(1 + ERRORS[dtype], torch.float64)), dtype):
            assert "Worst at" in found[0].message
            assert not failures(altered(case, scaling(1)), dtype)
            unseen = {what for what in unseen if what not in found[0].message}
        if not unseen:
            return
    pytest.fail(f"an error of {ERRORS[dtype]:.1%} passes in: {unseen}")
