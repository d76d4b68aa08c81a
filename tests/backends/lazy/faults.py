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


def group_norm_in_float16(device):
    return F.group_norm((600 * ramp(2, 2, 6, device="cpu")).half().to(device), 2)


def second_gradient_of_softsign(device):
    x = ramp(3, device=device).requires_grad_()
    (first,) = torch.autograd.grad(F.softsign(x).sum(), x, create_graph=True)
    return torch.autograd.grad(first.sum(), x)[0]


def second_gradient_of_max_pool3d(device):
    x, sent = ramp(1, 1, 2, 2, 2, device=device), ramp(1, 1, 1, 1, 1, device=device)
    y = F.max_pool3d(x.requires_grad_(), 2)
    (first,) = torch.autograd.grad(y, x, sent.requires_grad_(), create_graph=True)
    torch._lazy.mark_step()
    return torch.autograd.grad(first, sent, torch.ones_like(first))[0]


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
    group_norm_in_float16,
    second_gradient_of_softsign,
    second_gradient_of_max_pool3d,
    layer_norm_of_a_wrong_shape,
    copy_into_a_slice,
    resize,
)


if __name__ == "__main__":
    show({fault.__name__: fault for fault in FAULTS}, "lazy")
