"""0-dim inputs stay 0-dim, and a loss's reduction decides its shape."""

from typing import Any

import pytest
import torch
from torch import Tensor, nn

import modtests
from modtests.suites._shared import assert_near, each_module, exact

pytestmark = modtests.matrix(dtypes=modtests.FLOATS, check="behaviour")

ACTIVATIONS: dict[type[nn.Module], tuple[Any, ...]] = {
    **dict.fromkeys((nn.CELU, nn.ELU, nn.GELU, nn.Hardshrink, nn.Hardsigmoid, nn.Hardswish), ()),
    **dict.fromkeys((nn.Hardtanh, nn.LeakyReLU, nn.LogSigmoid, nn.Mish, nn.PReLU, nn.ReLU), ()),
    **dict.fromkeys((nn.ReLU6, nn.SELU, nn.SiLU, nn.Sigmoid, nn.Softplus, nn.Softshrink), ()),
    **dict.fromkeys((nn.Softsign, nn.Tanh, nn.Tanhshrink), ()),
    **dict.fromkeys((nn.LogSoftmax, nn.Softmax, nn.Softmin), (0,)),
    nn.Threshold: (0.5, 2.0),
}
"""With their constructors' arguments."""

ELEMENTWISE_LOSSES = (
    nn.BCELoss,
    nn.BCEWithLogitsLoss,
    nn.HingeEmbeddingLoss,
    nn.HuberLoss,
    nn.L1Loss,
    nn.MSELoss,
    nn.PoissonNLLLoss,
    nn.SmoothL1Loss,
    nn.SoftMarginLoss,
)
CLASS_LOSSES = (nn.CrossEntropyLoss, nn.NLLLoss)


def assert_like_one_element(module: nn.Module, x: Tensor, *others: Tensor) -> None:
    """A 0-dim input gives the value and gradient of a 1-element one, and both are 0-dim."""
    row = x[None].clone().requires_grad_()
    expected = module(row, *(each[None] for each in others))
    output = module(x.requires_grad_(), *others)
    assert (output.shape, output.device, output.dtype) == ((), x.device, x.dtype)
    assert_near(output, exact(expected).reshape(()))
    (gradient,) = torch.autograd.grad(output, x)
    assert_near(gradient, exact(torch.autograd.grad(expected, row)[0][0]))


@pytest.mark.mt_needs("autograd")
@each_module(*ACTIVATIONS)
def test_activation_of_a_0_dim_input(
    kind: type[nn.Module], device: torch.device, dtype: torch.dtype
) -> None:
    module = kind(*ACTIVATIONS[kind]).to(device, dtype)
    for value in (-1.5, 0.75):
        assert_like_one_element(module, torch.tensor(value, device=device, dtype=dtype))


@pytest.mark.mt_needs("autograd")
@each_module(*ELEMENTWISE_LOSSES)
def test_loss_of_a_0_dim_input(
    kind: type[nn.Module], device: torch.device, dtype: torch.dtype
) -> None:
    for reduction in ("none", "mean", "sum"):
        x, target = (torch.tensor(each, device=device, dtype=dtype) for each in (0.25, 1.0))
        assert_like_one_element(kind(reduction=reduction), x, target)


@each_module(*ELEMENTWISE_LOSSES, *CLASS_LOSSES)
def test_reductions_sum_and_average_the_unreduced_loss(
    kind: type[nn.Module], device: torch.device, dtype: torch.dtype
) -> None:
    x = torch.empty(2, 3).uniform_(0.1, 0.9).to(dtype).to(device)
    target = torch.tensor([2, 0], device=device) if kind in CLASS_LOSSES else torch.ones_like(x)
    unreduced = kind(reduction="none")(x, target)
    assert unreduced.shape == target.shape
    assert_near(kind(reduction="sum")(x, target), exact(unreduced).sum())
    assert_near(kind(reduction="mean")(x, target), exact(unreduced).mean())
    with pytest.raises(ValueError, match="not a valid value for reduction"):
        kind(reduction="total")(x, target)
