"""cuDNN, or MIOpen on ROCm, agrees with torch's native kernels."""

import copy
from collections.abc import Callable

import pytest
import torch
from torch import Tensor, nn

import modtests
from modtests.suites._shared import assert_near, each_module, exact, normal

SAMPLES: dict[type[nn.Module], tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    nn.Conv1d: (lambda: nn.Conv1d(4, 6, 3, dilation=2), (2, 4, 9)),
    nn.Conv2d: (lambda: nn.Conv2d(4, 6, 3, stride=2, padding=1, groups=2), (2, 4, 5, 6)),
    nn.Conv3d: (lambda: nn.Conv3d(2, 3, 2), (2, 2, 3, 4, 3)),
    nn.ConvTranspose2d: (lambda: nn.ConvTranspose2d(4, 3, 3, stride=2), (2, 4, 3, 4)),
    nn.BatchNorm2d: (lambda: nn.BatchNorm2d(4), (3, 4, 3, 5)),
    nn.InstanceNorm2d: (lambda: nn.InstanceNorm2d(4, affine=True), (3, 4, 3, 5)),
    nn.RNN: (lambda: nn.RNN(4, 5), (3, 2, 4)),
    nn.GRU: (lambda: nn.GRU(4, 5, bidirectional=True), (3, 2, 4)),
    nn.LSTM: (lambda: nn.LSTM(4, 5, num_layers=2), (3, 2, 4)),
}


def results(module: nn.Module, x: Tensor) -> list[Tensor]:
    """The output, every gradient and the updated statistics."""
    x = x.detach().requires_grad_()
    output = module(x)
    output = output[0] if isinstance(output, tuple) else output
    upstream = torch.linspace(0, 50, output.numel()).sin().view(output.shape).to(output)
    gradients = torch.autograd.grad(output, [x, *module.parameters()], upstream)
    return [output, *gradients, *(each for each in module.buffers() if each.is_floating_point())]


@pytest.mark.mt_needs("autograd")
@modtests.only_on("cuda", "rocm")
@modtests.matrix(dtypes=modtests.FLOATS, check="behaviour")
@each_module(*SAMPLES)
def test_cudnn_agrees_with_native_kernels(
    kind: type[nn.Module], device: torch.device, dtype: torch.dtype, monkeypatch: pytest.MonkeyPatch
) -> None:
    if not torch.backends.cudnn.is_available():
        pytest.skip("this build of torch has neither cuDNN nor MIOpen")
    build, shape = SAMPLES[kind]
    module, x = build(), normal(*shape, device=device, dtype=dtype)
    found = []
    for enabled in (True, False):
        # Not `cudnn.flags`, which would turn TF32 back on.
        monkeypatch.setattr(torch.backends.cudnn, "enabled", enabled)
        found.append(results(copy.deepcopy(module).to(device, dtype), x))
    for vendor, native in zip(*found, strict=True):
        assert_near(vendor, exact(native), kernels=8)
