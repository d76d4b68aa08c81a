"""What the normalisation layers do to statistics, and what they keep of them."""

from typing import Any

import pytest
import torch
from torch import Tensor, nn

import modtests
from modtests.suites._shared import assert_near, each_module, exact, normal

pytestmark = modtests.matrix(dtypes=modtests.FLOATS, check="behaviour")

CHANNELS = 4
EPS = 1e-5
INSTANCE_NORMS = (nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d)
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
PER_SAMPLE = (*INSTANCE_NORMS, nn.LayerNorm, nn.GroupNorm)


def extent(kind: type[nn.Module]) -> tuple[int, ...]:
    return {"1d": (12,), "3d": (2, 3, 2)}.get(kind.__name__[-2:], (3, 4))


def batch(kind: type[nn.Module], device: torch.device, dtype: torch.dtype) -> Tensor:
    """Far from normalised: mean 2 and variance 9."""
    return 3 * normal(3, CHANNELS, *extent(kind), device=device, dtype=dtype) + 2


def build(
    kind: type[nn.Module], device: torch.device, dtype: torch.dtype, affine: bool, **options: Any
) -> Any:
    """With random parameters, since the initial ones change nothing."""
    module: nn.Module
    if kind is nn.LayerNorm:
        module = nn.LayerNorm(list(extent(kind)), elementwise_affine=affine)
    elif kind is nn.GroupNorm:
        module = nn.GroupNorm(2, CHANNELS, affine=affine)
    else:
        module = kind(CHANNELS, affine=affine, **options)
    for parameter in module.parameters():
        nn.init.uniform_(parameter, 1.5, 3)
    return module.to(device, dtype)


def by_channel(values: Tensor, like: Tensor) -> Tensor:
    return exact(values).view(-1, *[1] * (like.dim() - 2))


@each_module(*PER_SAMPLE)
def test_output_has_mean_0_and_variance_1(
    kind: type[nn.Module], device: torch.device, dtype: torch.dtype
) -> None:
    x = batch(kind, device, dtype)
    output = build(kind, device, dtype, affine=False)(x)
    groups = (len(x), 2 if kind is nn.GroupNorm else CHANNELS, -1)
    variance, mean = torch.var_mean(exact(output).reshape(groups), 2, correction=0)
    spread = exact(x).reshape(groups).var(2, correction=0)
    assert_near((1 + mean).to(dtype), torch.ones_like(mean))
    assert_near(variance.to(dtype), spread / (spread + EPS))


@each_module(*PER_SAMPLE)
def test_affine_scales_then_shifts(
    kind: type[nn.Module], device: torch.device, dtype: torch.dtype
) -> None:
    x, module = batch(kind, device, dtype), build(kind, device, dtype, affine=True)
    weight, bias = (
        exact(each) if kind is nn.LayerNorm else by_channel(each, x)
        for each in (module.weight, module.bias)
    )
    plain = exact(build(kind, device, dtype, affine=False)(x))
    assert_near(module(x), plain * weight + bias)


@each_module(*INSTANCE_NORMS)
def test_running_statistics_are_gathered_then_used(
    kind: type[nn.Module], device: torch.device, dtype: torch.dtype
) -> None:
    x = batch(kind, device, dtype)
    module = build(kind, device, dtype, affine=False, track_running_stats=True, momentum=0.75)
    module(x)
    variance, mean = torch.var_mean(exact(x).flatten(2), 2, correction=1)
    assert_near(module.running_mean, 0.75 * mean.mean(0))
    assert_near(module.running_var, 0.75 * variance.mean(0) + 0.25)
    mean, variance = by_channel(module.running_mean, x), by_channel(module.running_var, x)
    assert_near(module.eval()(2 * x), (2 * exact(x) - mean) / (variance + EPS).sqrt())


@each_module(*INSTANCE_NORMS, *BATCH_NORMS)
def test_bad_shapes_are_refused(
    kind: type[nn.Module], device: torch.device, dtype: torch.dtype
) -> None:
    x, module = batch(kind, device, dtype), build(kind, device, dtype, affine=True)
    with pytest.raises(ValueError, match=r"expected .*D input"):
        module(x[..., None])
    with pytest.raises(ValueError, match="Expected more than 1"):
        module(x.new_ones(1, CHANNELS, *[1] * len(extent(kind))))
    with pytest.raises((ValueError, RuntimeError), match=r"num_features|should contain"):
        module(x[:, 1:])


@each_module(nn.LayerNorm, nn.GroupNorm)
def test_a_shape_that_does_not_fit_is_refused(
    kind: type[nn.Module], device: torch.device, dtype: torch.dtype
) -> None:
    x, module = batch(kind, device, dtype), build(kind, device, dtype, affine=False)
    with pytest.raises(RuntimeError, match=r"normalized_shape|divisible by num_groups"):
        module(x[:, 1:, 1:])


def frozen_batch_norm(
    kind: type[nn.Module], tracked: bool, device: torch.device, dtype: torch.dtype
) -> Any:
    module = build(kind, device, dtype, affine=True, track_running_stats=tracked, momentum=0.5)
    module(batch(kind, device, dtype))
    return module.eval()


def forward_and_backward(module: nn.Module, x: Tensor, upstream: Tensor) -> list[Tensor]:
    x = x.detach().requires_grad_()
    output = module(x)
    return [output, *torch.autograd.grad(output, [x, *module.parameters()], upstream)]


@pytest.mark.mt_needs("autograd")
@each_module(*BATCH_NORMS)
@pytest.mark.parametrize("statistics", ["tracked", "untracked"])
def test_two_passes_in_eval_agree(
    kind: type[nn.Module], statistics: str, device: torch.device, dtype: torch.dtype
) -> None:
    module = frozen_batch_norm(kind, statistics == "tracked", device, dtype)
    x, upstream = batch(kind, device, dtype), batch(kind, device, dtype)
    state = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    first = forward_and_backward(module, x, upstream)
    for again, before in zip(forward_and_backward(module, x, upstream), first, strict=True):
        assert_near(again, exact(before))
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)


@each_module(*BATCH_NORMS)
@pytest.mark.parametrize("statistics", ["tracked", "untracked"])
def test_every_device_gives_one_result_in_eval(
    kind: type[nn.Module], statistics: str, device: torch.device, dtype: torch.dtype
) -> None:
    module = frozen_batch_norm(kind, statistics == "tracked", device, dtype)
    x = batch(kind, torch.device("cpu"), dtype)
    variance, mean = torch.var_mean(exact(x).transpose(0, 1).flatten(1), 1, correction=0)
    if statistics == "tracked":
        variance, mean = module.running_var, module.running_mean
    standard = (exact(x) - by_channel(mean, x)) / (by_channel(variance, x) + EPS).sqrt()
    expected = standard * by_channel(module.weight, x) + by_channel(module.bias, x)
    for place in (device, *devices_beside(device), torch.device("cpu")):
        assert_near(module.to(place)(x.to(place)), expected)


def devices_beside(device: torch.device) -> list[torch.device]:
    runtime = getattr(torch, device.type, None)
    count = getattr(runtime, "device_count", lambda: 1)()
    return [torch.device(device.type, i) for i in range(count) if i != (device.index or 0)]
