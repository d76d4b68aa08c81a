"""Dropout keeps what it promises to keep, and drops what it promises to drop."""

import math

import pytest
import torch
from torch import nn

import modtests
from modtests.devices.activation import step
from modtests.suites._shared import assert_near, backend_under_test, each_module, exact, normal

pytestmark = modtests.matrix(dtypes=modtests.FLOATS, check="behaviour")

FALSE_ALARM = 1e-10
"""For one bound. A run asserts a few hundred, and so stays below one in a million."""

SHAPES: dict[type[nn.Module], tuple[int, ...]] = {
    nn.Dropout: (128, 512),
    nn.Dropout1d: (64, 256, 3),
    nn.Dropout2d: (64, 256, 2, 2),
    nn.Dropout3d: (64, 256, 2, 1, 2),
    nn.AlphaDropout: (256, 512, 1),
    nn.FeatureAlphaDropout: (256, 512, 1),
}
"""The first two dimensions count the independent draws."""

ZEROING = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)


def hoeffding(draws: int, spread: float = 1) -> float:
    """How far the mean of independent draws, each within a range of `spread`, may stray."""
    return spread * math.sqrt(math.log(2 / FALSE_ALARM) / (2 * draws))


def small_input(kind: type[nn.Module], device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    """It has no zero, and 256 draws: all or none of them dropped is out of the question."""
    return normal(16, 16, *SHAPES[kind][2:], device=device, dtype=dtype).abs() + 1


@each_module(*ZEROING)
@pytest.mark.parametrize("p", [0.25, 0.8])
def test_mean_is_kept(
    kind: type[nn.Module], p: float, device: torch.device, dtype: torch.dtype
) -> None:
    output = kind(p)(torch.ones(SHAPES[kind], device=device, dtype=dtype)).cpu()
    kept = output != 0
    draws = math.prod(output.shape[:2])
    assert abs(kept.double().mean().item() - (1 - p)) <= hoeffding(draws)
    assert_near(output, kept.double() / (1 - p))


@each_module(nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_whole_channels_are_dropped(
    kind: type[nn.Module], layout: str, device: torch.device, dtype: torch.dtype
) -> None:
    x = small_input(kind, device, dtype)
    if layout == "channels_last":
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    dropped = (kind(0.5)(x).cpu() == 0).flatten(2)
    assert torch.equal(dropped.all(2), dropped.any(2)), "a channel is dropped in part"
    channels = dropped.all(2)
    assert (channels != channels[:1]).any(), "every sample loses the same channels"
    assert (channels != channels[:, :1]).any(), "samples are dropped, not channels"


@each_module(*ZEROING)
@pytest.mark.parametrize("inplace", [False, True])
def test_input_is_written_only_in_place(
    kind: type[nn.Module], inplace: bool, device: torch.device, dtype: torch.dtype
) -> None:
    x = small_input(kind, device, dtype)
    before = x.clone()
    output = kind(0.5, inplace=inplace)(x)
    assert not torch.equal(output, before)
    assert torch.equal(x, output if inplace else before)


@pytest.mark.mt_needs("autograd")
@each_module(*ZEROING)
def test_gradient_has_the_mask_of_the_output(
    kind: type[nn.Module], device: torch.device, dtype: torch.dtype, request: pytest.FixtureRequest
) -> None:
    x = small_input(kind, device, dtype).requires_grad_()
    output = kind(0.75)(x)
    step(backend_under_test(request))
    (gradient,) = torch.autograd.grad(output.sum(), x)
    assert_near(gradient, 4 * (exact(output) != 0).double())


@each_module(*SHAPES)
def test_nothing_is_dropped_in_eval_or_at_p_0(
    kind: type[nn.Module], device: torch.device, dtype: torch.dtype
) -> None:
    x = small_input(kind, device, dtype)
    assert torch.equal(kind(0.5).eval()(x.clone()), x)
    assert torch.equal(kind(0.0)(x.clone()), x)


@each_module(*SHAPES)
def test_everything_is_dropped_at_p_1(
    kind: type[nn.Module], device: torch.device, dtype: torch.dtype
) -> None:
    x = small_input(kind, device, dtype)
    assert torch.equal(kind(1.0)(x), torch.zeros_like(x))


@each_module(nn.AlphaDropout, nn.FeatureAlphaDropout)
@pytest.mark.parametrize("p", [0.2, 0.5])
def test_mean_and_variance_are_kept(
    kind: type[nn.Module], p: float, device: torch.device, dtype: torch.dtype
) -> None:
    # Signs have mean 0 and variance 1 and, unlike normal draws, keep the output bounded.
    signs = 2 * torch.randint(2, SHAPES[kind]) - 1
    output = exact(kind(p)(signs.to(dtype).to(device)))
    assert output.abs().max() <= 2
    assert len(output.unique()) == 3, "expected one value for each sign, and one for the dropped"
    allowed = hoeffding(output.numel(), spread=4) + 4 * torch.finfo(dtype).eps
    assert abs(output.mean().item()) <= allowed
    assert abs(output.square().mean().item() - 1) <= allowed
