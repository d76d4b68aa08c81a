"""The faults of torch's lazy device, without modtests: `python faults.py`.

Each function is called for the CPU and for the device, and the two outcomes differ.
"""

import lazy_backend  # noqa: F401
import torch
import torch.nn.functional as F
from torch import nn


def ramp(*shape, device):
    return torch.arange(1.0, torch.Size(shape).numel() + 1).sin().view(shape).to(device)


def gradient(function, x):
    y = function(x.requires_grad_())
    torch._lazy.mark_step()
    return torch.autograd.grad(y, x, ramp(*y.shape, device=y.device))[0]


def pixel_shuffle(device):
    return F.pixel_shuffle(ramp(1, 4, 2, 2, device=device), 2)


def pixel_unshuffle_gradient(device):
    return gradient(nn.PixelUnshuffle(2), ramp(1, 1, 4, 4, device=device))


def graph_taken_for_another(device):
    def by(place):
        pair = [ramp(3, 4, device=device), ramp(4, 3, device="cpu").T.contiguous().to(device)]
        return gradient(lambda _: F.cosine_similarity(*pair), pair[place]).cpu()

    return by(0), by(1)


def instance_norm_statistics(device):
    module = nn.InstanceNorm1d(2, track_running_stats=True).to(device)
    _output = module(ramp(3, 2, 4, device=device))
    torch._lazy.mark_step()
    return module.running_mean


def recurrent(device):
    return nn.LSTM(2, 3).to(device)(ramp(3, 4, 2, device=device))[0]


def attention(device):
    x, memory = ramp(3, 2, 4, device=device), ramp(5, 2, 4, device=device)
    return nn.MultiheadAttention(4, 2).to(device)(x, memory, memory)[0]


def label_smoothing(device):
    labels, weight = torch.tensor([0, 3]).to(device), ramp(4, device=device).abs()
    loss = nn.CrossEntropyLoss(weight, label_smoothing=0.25)
    return gradient(lambda x: loss(x, labels), ramp(2, 4, device=device))


def layer_norm_of_a_wrong_shape(device):
    return torch.tensor(F.layer_norm(ramp(3, 5, device=device), [6]).shape)


def copy_into_a_slice(device):
    target = torch.zeros(2, 6, device=device)
    return target[:, ::2].copy_(ramp(3, 2, device=device).t()), torch.zeros(2, 6).copy_(target)


def resize(device):
    return ramp(6, device=device).resize_(2, 2).resize_(50, 4)[0]


FAULTS = (
    pixel_shuffle,
    pixel_unshuffle_gradient,
    graph_taken_for_another,
    instance_norm_statistics,
    recurrent,
    attention,
    label_smoothing,
    layer_norm_of_a_wrong_shape,
    copy_into_a_slice,
    resize,
)


def outcome(function, device):
    torch.manual_seed(0)
    try:
        result = function(device)
        result = result[-1] if isinstance(result, tuple) else result
        return result.detach().cpu().flatten().double().round(decimals=3).tolist()
    except RuntimeError as error:
        return str(error).strip().splitlines()[-1][:100]


if __name__ == "__main__":
    for fault in FAULTS:
        expected, actual = outcome(fault, "cpu"), outcome(fault, "lazy")
        verdict = "same" if expected == actual else "differs"
        print(f"{verdict} {fault.__name__}: {str(expected)[:100]} against {str(actual)[:100]}")
        outcome(lambda device: torch.ones(1, device=device) + 1, "lazy")  # It raises errors twice.
