"""The faults of torch's lazy device: `python -m tests.backends.lazy.faults`."""

import torch
import torch.nn.functional as F
from torch import nn

from tests.backends.differences import ramp, show
from tests.backends.lazy import lazy_backend  # noqa: F401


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

    by(0)
    return by(1)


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
    target[:, ::2].copy_(ramp(3, 2, device=device).t())
    return torch.zeros(2, 6).copy_(target)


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


if __name__ == "__main__":
    show({fault.__name__: fault for fault in FAULTS}, "lazy")
