"""Faults that show only on an accelerator, and their correct twins (model-labelled)."""

import collections
import os

import torch
import torch.nn.functional as F
from torch import nn

from modtests import Case

NEED_CUDA = ("side_stream", "cuda_graph")


class Then(nn.Linear):
    """A linear layer, and then `function(self, h)` of its result."""

    def __init__(self, function, bound=None):
        super().__init__(4, 4)
        self.function, self.calls = function, 0
        self.kept = collections.deque(maxlen=bound)
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return self.function(self, super().forward(x))


def then(function, bound=None, **traits):
    return Case(Then, (function, bound), inputs=[(3, 4)], **traits)


def runtime(h):
    return torch.get_device_module(h.device)


class _ClipsGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, g):
        return g / max(g.norm().item(), 1)


class _BackwardOnDefault(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, g):
        with runtime(g).stream(runtime(g).default_stream()):
            return 2 * g


def keeps(m, h):
    m.kept.append(h.detach().tanh())
    return h


def sums_with_graph(m, h):
    m.total = m.total + h.mean()
    return h


def sums_in_place(m, h):
    m.total.add_(h.detach().mean())
    return h + m.total


def sums_anew(m, h):
    m.total = m.total + h.detach().mean()
    return h + m.total


def in_float32(h, function):
    with torch.autocast(h.device.type, enabled=False):
        return function(h.float())


def on_default_stream(m, h):
    with runtime(h).stream(runtime(h).default_stream()):
        return h.tanh()


def on_own_stream(waits):
    def function(m, h):
        current, own = runtime(h).current_stream(), runtime(h).Stream()
        if waits:
            own.wait_stream(current)
        with runtime(h).stream(own):
            out = h.tanh()
        current.wait_stream(own)
        return out

    return function


def synchronises(m, h):
    runtime(h).synchronize()
    return h


def first(h):
    return torch.arange(2, device=h.device)


def unseeded():
    return int.from_bytes(os.urandom(2)) / 2**16 + int.from_bytes(os.urandom(2))


def gram(h):
    return h @ (4 * h.T)


PLANTS = {
    "host_sync": [
        (then(lambda m, h: h / h.detach().abs().max().item()), r"(?s)forward.* item\(\).*\.item"),
        (then(lambda m, h: h[h > 0].sum()), r"size of a result.* getitem\(\)\n.*h\[h > 0\]"),
        (then(lambda m, h: _ClipsGradient.apply(h)), r"(?s)In backward.*g\.norm\(\)\.item"),
        (then(lambda m, h: h.masked_scatter(h > 0, h)), r"(?s)In backward.*h\.masked_scatter\(h"),
    ],
    "autocast_float16": [
        (then(lambda m, h: h.masked_fill(h < 0, -1e9).softmax(-1)), r"(?s)overflow.*-1e9"),
        (then(lambda m, h: h * 1e6 / 1e6), r"autocast, output is not finite.* mul\(\)"),
        (then(lambda m, h: gram(h.float()).softmax(-1)), r"up to 512, output .* matmul\(\)"),
        (
            then(lambda m, h: (h - h) / ((h - h).abs() + 1e-12), dtypes=torch.float32),
            r"output is not finite.* div\(\)",
        ),
        (then(lambda m, h: h + (h.dtype == torch.float16)), "autocast, output differs"),
    ],
    "memory_growth": [
        (then(keeps, modes="eval"), r"1,100 calls.* pile up in kept.*\n.*m\.kept\.append"),
        (then(sums_with_graph, modes="train"), "graphs pile up in total"),
    ],
    "deterministic_mode": [
        (then(lambda m, h: h.put(first(h), h[0, :2])), r"(?s)refuses to run.*h\.put\("),
        (then(lambda m, h: h * unseeded()), "output differs between two runs"),
    ],
    "side_stream": [
        (then(on_default_stream), "On a side stream, output differs"),
        (then(on_own_stream(waits=False)), "On a side stream, output differs"),
        (then(lambda m, h: _BackwardOnDefault.apply(h)), "side stream, the gradient of"),
    ],
    "cuda_graph": [
        (then(lambda m, h: h * m.calls), "Replayed from a CUDA graph, output differs"),
        (then(sums_anew), "Replayed from a CUDA graph, output differs"),
        (then(lambda m, h: h + torch.ones(4).to(h)), r"(?s)rules a CUDA graph out.*\.to\(h\)"),
        (then(synchronises), r"(?s)cannot be captured.* not permitted.*synchronize\(\)"),
    ],
}

TWINS = {
    "host_sync": [
        then(lambda m, h: h / h.detach().abs().max()),
        then(lambda m, h: torch.where(h > 0, h, 0).sum()),
    ],
    "autocast_float16": [
        then(lambda m, h: h.masked_fill(h < 0, torch.finfo(h.dtype).min).softmax(-1)),
        then(lambda m, h: h.float() * 1e6 / 1e6),
        then(lambda m, h: in_float32(h, gram).softmax(-1)),
        then(lambda m, h: h**3),
    ],
    "memory_growth": [then(keeps, 1), then(keeps, 100, modes="eval"), then(sums_anew)],
    "deterministic_mode": [
        then(lambda m, h: h.index_add(0, first(h), h[:2])),
        then(lambda m, h: F.dropout(h) * torch.rand(()).item()),
    ],
    "side_stream": [
        then(on_own_stream(waits=True)),
        then(lambda m, h: F.dropout(h) * h.sum().item()),
        Case(nn.BatchNorm1d, (4,), inputs=[(3, 4)]),
    ],
    "cuda_graph": [
        then(sums_in_place),
        then(lambda m, h: F.dropout(h)),
        Case(nn.ReLU, (True,), inputs=[(3, 4)]),
        Case(nn.BatchNorm1d, (4,), inputs=[(3, 4)]),
    ],
}
