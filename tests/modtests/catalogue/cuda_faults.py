"""The faults that are predicted for CUDA, rebuilt from CPU operations as torch's source has them.

Each stands in for one function of torch, and is given the original first.
"""

import contextlib
import functools
import warnings
from unittest import mock

import torch
import torch.nn.functional as F
from torch._prims_common import suggest_memory_format

from modtests.torch_internals import scoped_library

SIXTH = torch.tensor(1 / 6).item()
HALVES = (torch.float16, torch.bfloat16)
NO_LAUNCH = RuntimeError("CUDA error: invalid configuration argument")


class WithBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, forward, backward):
        ctx.run = backward
        return forward(x)

    @staticmethod
    def backward(ctx, gradient):
        return ctx.run(gradient), None, None


def refusing(error, condition):
    def call(original, *args, **kwargs):
        if condition(*args, **kwargs):
            raise type(error)(*error.args)
        return original(*args, **kwargs)

    return call


def in_float32(original, x, *args, **kwargs):
    """For a kernel that the CPU lacks in half precision."""
    return original(x.float() if x.dtype in HALVES else x, *args, **kwargs).to(x.dtype)


def hardsigmoid(original, x, inplace=False):
    if x.dtype != torch.float64:
        return original(x, inplace)
    y = (x + 3).clamp(0, 6) * SIXTH
    return x.copy_(y) if inplace else y


def hardswish(original, x, inplace=False):
    y = original(x, inplace)
    if x.dtype == torch.float64:
        y.data.mul_(6 * SIXTH)
    return y


def is_channels_last(x):
    image = x.unsqueeze(-2) if x.ndim == 3 else x
    return suggest_memory_format(image) == torch.channels_last


def avg_pool(original, x, kernel, stride, padding, *rest):
    dims = 1 if "1d" in original.__name__ else 2
    pads = [padding] * dims if isinstance(padding, int) else list(padding)
    if x.ndim == dims + 2 and x.requires_grad and is_channels_last(x):
        x = WithBackward.apply(x, torch.clone, lambda g: g.roll(pads, list(range(-dims, 0))))
    return original(x, kernel, stride, padding, *rest)


def outgrows_shared_memory(x, size):
    return x.requires_grad and is_channels_last(x) and x.shape[-1] > 6100 and size != 1


def addmm_activation(bias, a, b, *, beta=1, alpha=1, use_gelu=False):
    """The encoder's fast path calls it from C++."""
    y = torch.addmm(bias, a, b, beta=beta, alpha=alpha)
    return F.gelu(y, approximate="tanh") if use_gelu else y.relu()


def attention(original, q, k, v, mask=None, p=0.0, *rest):
    if p == 1 and q.dtype in HALVES:
        raise RuntimeError("Expected p_dropout < 1.f to be true, but got false.")
    y = original(q, k, v, mask, p, *rest)
    return y * torch.inf if p == 1 and q.dtype == torch.float32 and q.shape[-1] % 4 == 0 else y


def network(original, x, *args):
    for weight in args[1] if isinstance(args[2], bool) else args[2]:
        if torch.backends.cudnn.enabled and x.is_floating_point():
            weight.view(-1, 1)
    return original(x, *args)


def add_in_turn(total, parts):
    for part in parts:
        total = total + part.to(total.dtype)
    return total


def embedding(original, ids, weight, *options):
    if weight.dtype not in HALVES or any(options[3:]) or options[:2] != (None, None):
        return original(ids, weight, *options)

    def backward(gradient):
        step = 32 if ids.numel() <= 3072 else ids.numel()
        chunks = ids.flatten().split(step), gradient.flatten(0, -2).float().split(step)
        zeros = torch.zeros(weight.shape)
        parts = (zeros.index_add(0, *pair) for pair in zip(*chunks, strict=True))
        return add_in_turn(zeros.to(weight.dtype), parts)

    if not ids.ndim or not ids.numel():
        return original(ids, weight, *options)
    return WithBackward.apply(weight, lambda table: table[ids], backward)


def interpolate(original, x, size=None, factor=None, mode="nearest", *rest, **named):
    def forward(each):
        return original(each, size, factor, mode, *rest, **named)

    def backward(gradient):
        summed = gradient.double()
        for axis in range(2, x.ndim):
            ratio = torch.tensor(float(summed.shape[axis])) / x.shape[axis]
            starts = (torch.arange(x.shape[axis]) * ratio - 0.5 * (mode != "nearest")).ceil()
            owners = torch.searchsorted(starts, torch.arange(summed.shape[axis]), right=True) - 1
            shape = (*summed.shape[:axis], x.shape[axis], *summed.shape[axis + 1 :])
            summed = summed.new_zeros(shape).index_add(axis, owners, summed)
        return summed.to(x.dtype)

    is_nearest = mode.startswith("nearest") and size and not factor
    return WithBackward.apply(x, forward, backward) if is_nearest else forward(x)


def nll_loss(original, x, target, weight=None, ignore_index=-100, reduction="mean"):
    def summed(logs):
        wide = None if weight is None else weight.to(logs.dtype)
        return original(logs, target, wide, ignore_index=ignore_index, reduction="none")

    if x.dtype not in HALVES or reduction != "mean" or x.ndim < 2:
        return original(x, target, weight, ignore_index=ignore_index, reduction=reduction)
    losses, weights = summed(x.float()), summed(-torch.ones(x.shape))
    if x.ndim == 2:
        total, count = losses.sum().detach(), weights.sum().to(x.dtype)
        mean = (total / weights.sum()).to(x.dtype)
    else:
        parts = (each.detach().flatten(1).sum(1) for each in (losses, weights))
        total, count = (add_in_turn(x.new_zeros(()), each) for each in parts)
        mean = total / count
    return WithBackward.apply(losses.sum(), lambda _: mean, lambda g: (g / count).float())


def has_many_planes(x, *_, **__):
    return max(x.shape[:2]) > 65_535


STAND_INS = {
    (F, "hardsigmoid"): hardsigmoid,
    (F, "hardswish"): hardswish,
    (F, "avg_pool1d"): avg_pool,
    (F, "avg_pool2d"): avg_pool,
    (F, "avg_pool3d"): in_float32,
    **dict.fromkeys(
        [(F, "adaptive_avg_pool1d"), (F, "adaptive_avg_pool2d")],
        refusing(RuntimeError("Couldn't reduce launch bounds"), outgrows_shared_memory),
    ),
    (F, "scaled_dot_product_attention"): attention,
    **dict.fromkeys([(torch._VF, "lstm"), (torch._VF, "gru"), (torch._VF, "rnn_tanh")], network),
    (F, "embedding"): embedding,
    (F, "interpolate"): interpolate,
    (F, "nll_loss"): nll_loss,
    (F, "group_norm"): refusing(NO_LAUNCH, lambda x, groups, *_: groups > 65_535),
    (F, "pad"): refusing(
        NO_LAUNCH, lambda x, _, *mode: mode == ("reflect",) and has_many_planes(x)
    ),
}


@contextlib.contextmanager
def planted():
    with contextlib.ExitStack() as stack:
        for (owner, name), stand_in in STAND_INS.items():
            faulty = functools.partial(stand_in, getattr(owner, name))
            stack.enter_context(mock.patch.object(owner, name, faulty))
        aten = stack.enter_context(scoped_library("aten", "IMPL"))
        with warnings.catch_warnings(action="ignore"):  # Of a kernel that is overridden.
            aten.impl("_addmm_activation", addmm_activation, "CPU")
        yield
