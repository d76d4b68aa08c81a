"""The faults of torchax: `python -m tests.backends.jax.faults`."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

from tests.backends.differences import ramp, show
from tests.backends.jax.jax_backend import torchax


def call(module, *shapes, then=lambda output: output):
    """`module` is built on the CPU, once. A shape stands for a floating input."""

    def fault(device):
        placed = [ramp(*s, device=device) if type(s) is tuple else s.to(device) for s in shapes]
        with torch.no_grad():
            return then(copy.deepcopy(module).to(device)(*placed))

    return fault


def statistics(kind):
    def fault(device):
        module = kind(2, track_running_stats=True).to(device)
        with torch.no_grad():
            module(ramp(3, 2, 4, device=device) + 3)
        return module.running_mean

    return fault


def fill_a_column(device):
    x = torch.zeros(2, 3, device=device)
    x[:, 1].fill_(1)
    return x


def copy_to_the_cpu(device):
    return torch.zeros(2, 2).copy_(torch.ones(2, 2, device=device))


def keeps_its_device(device):
    x = ramp(2, device=device)
    made = (torch.zeros_like(x), x.new_zeros(2), x.new_ones(2), x.new_tensor([1, 1]))
    return torch.tensor([each.device == x.device for each in made])


IDS = torch.tensor([[0, 2, 1]])
LABELS = torch.tensor([[3, 0, -1, 1], [1, -1, 0, 0]])

FAULTS = {
    "batch_norm_statistics": statistics(nn.BatchNorm1d),
    "instance_norm_statistics": statistics(nn.InstanceNorm1d),
    "grouped_transposed_convolution": call(nn.ConvTranspose1d(4, 6, 2, groups=2), (1, 4, 3)),
    "max_norm": call(nn.Embedding(3, 4, max_norm=0.1), IDS),
    "padding_idx_in_a_bag": call(nn.EmbeddingBag(3, 4, padding_idx=2), IDS),
    "multilabel_margin": call(nn.MultiLabelMarginLoss(), (2, 4), LABELS),
    "unbatched_margin": call(nn.MultiMarginLoss(reduction="none"), (4,), torch.tensor(1)),
    "unbatched_unpooling": call(nn.MaxUnpool1d(2), (2, 2), torch.tensor([[0, 3], [1, 2]])),
    "unbatched_adaptive_softmax": call(
        nn.AdaptiveLogSoftmaxWithLoss(8, 7, [2, 4]), (8,), torch.tensor(3), then=lambda y: y.loss
    ),
    "fold": call(nn.Fold((4, 5), (2, 3), (2, 1), (0, 1), (1, 2)), (2, 12, 6)),
    "cross_map_norm": call(nn.CrossMapLRN2d(3), (1, 4, 2, 2)),
    "lazy_module_moved": lambda d: nn.LazyLinear(2).to(d)(ramp(3, device=d)),
    "lazy_module_built": lambda d: nn.LazyLinear(2, device=d)(ramp(3, device=d)),
    "transformer_built": lambda d: nn.Transformer(4, 2, 1, 1, 4, device=d).encoder.norm.weight,
    "unknown_gelu_accepted": call(nn.GELU("cubic"), (3,)),
    "wide_padding_accepted": call(nn.ReflectionPad1d(4), (1, 3)),
    "wrong_shape_accepted": call(nn.LayerNorm([3, 4], elementwise_affine=False), (2, 2, 4)),
    "float_labels_accepted": lambda d: F.one_hot(torch.ones(2, device=d), 3),
    "fill_a_column": fill_a_column,
    "copy_to_the_cpu": copy_to_the_cpu,
    "keeps_its_device": keeps_its_device,
    "resize": lambda d: ramp(6, device=d).resize_(2, 2).resize_(50, 4)[0],
    "other_error_of_view": lambda d: torch.empty(2, 0, 3, device=d).view(0, -1),
    "window_as_list": lambda d: torch.tensor(ramp(2, 8, device=d).unfold(1, 3, 2)[0, 0].tolist()),
    "other_error_of_cat": lambda d: torch.cat([ramp(2, 3, device=d), ramp(3, 2, device=d)]),
    "other_error_of_amax": lambda d: torch.empty(2, 0, device=d).amax(1),
}

if __name__ == "__main__":
    show(FAULTS, "jax", torchax.default_env)
