"""A crash of torch's inside a user's module is steered round, and named as torch's."""

import pytest
import torch
from torch import nn

from modtests import Case, check
from modtests.engine.quirks import amx
from modtests.engine.quirks.crashes import GROUP_NORM, avoiding_crashes, group_norm_crashes
from modtests.engine.variations import verdict


class Stem(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.GroupNorm(2, 4)

    def forward(self, images):
        return self.norm(images.contiguous(memory_format=torch.channels_last)).tanh()


def test_a_module_that_starts_with_group_norm_survives_and_torch_is_named():
    case = Case(Stem, inputs=[(2, 4, 3, 3)], modes=["train"])
    report = check(case, checks="calls", backends="cpu", dtypes="float32")
    assert report.ok and not report.advisories
    assert (
        "torch itself crashes in GroupNorm" in " ".join(repr(report).split())
    ) == group_norm_crashes()


def channels_last(*shape):
    return torch.randn(shape).movedim(1, -1).contiguous().movedim(-1, 1)


@pytest.mark.parametrize(
    ("x", "crashes"),
    [
        pytest.param(channels_last(2, 4, 3, 3), True, id="image"),
        pytest.param(channels_last(2, 4, 3, 3, 2), True, id="volume"),
        pytest.param(channels_last(2, 8, 3, 6)[:, :4, :, ::2], True, id="slice"),
        pytest.param(torch.ones(8).as_strided((2, 4, 1, 1), (4, 1, 4, 4)), True, id="one pixel"),
        pytest.param(channels_last(1, 4, 23, 89), True, id="2047 pixels"),
        pytest.param(channels_last(1, 4, 32, 64), False, id="2048 pixels"),
        pytest.param(channels_last(2, 4, 3), False, id="sequence"),
        pytest.param(torch.randn(2, 4, 3, 3).mT, False, id="transposed"),
        pytest.param(channels_last(2, 4, 3, 3).requires_grad_(), False, id="with a gradient"),
    ],
)
def test_only_the_calls_that_crash_are_changed(x, crashes):
    said = []
    with avoiding_crashes(said.append):
        nn.GroupNorm(2, 4)(x).sum().backward()
    assert said == [GROUP_NORM] * (crashes and group_norm_crashes())


@pytest.fixture
def with_amx(monkeypatch):
    """What is done about AMX can be seen on any processor."""
    for module in amx, verdict:
        monkeypatch.setattr(module, "amx_halves", lambda: {torch.bfloat16})


@pytest.mark.parametrize(
    ("layer", "shape", "is_thin"),
    [
        pytest.param(nn.Conv2d(3, 4, 3, padding=1), (2, 3, 8, 8), False, id="ordinary"),
        pytest.param(nn.Conv2d(3, 4, 1), (2, 3, 1, 1), False, id="pointwise"),
        pytest.param(nn.Conv3d(4, 8, 3, padding=1, groups=4), (2, 4, 1, 4, 4), True, id="flat"),
        pytest.param(nn.Conv2d(3, 4, 2, stride=(1, 3)), (2, 3, 7, 4), True, id="one column"),
        pytest.param(nn.Conv1d(3, 4, 2, dilation=4, padding="same"), (3, 5), True, id="dilated"),
        pytest.param(nn.ConvTranspose2d(3, 4, 2, 3), (2, 3, 4, 1), True, id="transposed column"),
        pytest.param(nn.ConvTranspose2d(3, 4, 2, 3), (2, 3, 4, 2), False, id="transposed"),
    ],
)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_only_thin_half_convolutions_are_widened(with_amx, layer, shape, is_thin, dtype):
    said, x = [], torch.randn(shape, requires_grad=True)
    with avoiding_crashes(said.append), torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        y = layer(x)
        [gradient] = torch.autograd.grad(y.sum(), x)
    assert said == [amx.CONVOLUTION] * 2 * (is_thin and dtype == torch.bfloat16)
    assert y.dtype == dtype
    torch.testing.assert_close(y.float(), exact := layer(x), atol=0.05, rtol=0.05)
    torch.testing.assert_close(gradient, *torch.autograd.grad(exact.sum(), x), atol=0.05, rtol=0.05)


def test_of_a_volume_with_large_planes_only_the_backward_is_widened(with_amx):
    said, layer = [], nn.Conv3d(2, 1, 3, padding=1).bfloat16()
    with avoiding_crashes(said.append):
        y = layer(torch.ones(2, 2, 4, 1385, 4).bfloat16())
        assert not said
        y.sum().backward()
    assert said == [amx.CONVOLUTION] and layer.weight.grad.isfinite().all()


class SpreadsNaN(nn.Module):
    def __init__(self, always):
        super().__init__()
        self.always = always

    def forward(self, x):
        return x + 0 * x.roll(1, 0) if self.always or torch.backends.mkldnn.enabled else x + 0


@pytest.mark.parametrize("always", [False, True])
def test_a_nan_is_put_down_to_amx_only_if_it_goes_with_onednn(with_amx, always):
    case = Case(SpreadsNaN, (always,), inputs=[(3, 4)], reference=lambda m, x: x + 0)
    report = check(case, checks="values", backends="cpu", dtypes="bfloat16")
    assert report.ok != always
    assert always or "torch spreads NaN" in " ".join(repr(report).split())
    assert torch.backends.mkldnn.enabled
