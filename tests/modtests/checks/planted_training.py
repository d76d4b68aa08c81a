"""Faults that show only in training at scale, or once a module is deployed (model-labelled)."""

import functools
import random

import torch
import torch.nn.functional as F
from torch import nn

from modtests import Case, Dim

ROWS = [(3, 4)]
SEQUENCES = [(2, Dim(5, name="length"), 4)]


class Then(nn.Linear):
    """A linear layer, and then `function(self, h)` of its result."""

    def __init__(self, function):
        super().__init__(4, 4)
        self.function = function
        self.register_buffer("level", torch.zeros(4))

    def forward(self, x):
        return self.function(self, super().forward(x))


def then(function, inputs=ROWS, **traits):
    return Case(Then, (function,), inputs=inputs, **traits)


def integrates(m, h):
    h = h + m.level
    m.level = h.detach().mean(0)
    return h.sigmoid()


def squashes_once(m, h):
    m.calls = getattr(m, "calls", 0) + 1
    return h.tanh() if m.calls == 1 else h


def caches_positions(m, h):
    length = h.shape[1]
    if getattr(m, "length", None) != length:
        m.length = length
        m.register_buffer("positions", torch.linspace(0, 1, length), persistent=False)
    return h * m.positions[:, None]


@functools.cache
def mistranslated():
    """An operator that doubles, and whose generated kernel negates."""
    from torch._inductor import lowering

    @torch.library.custom_op("planted::doubled", mutates_args=())
    def doubled(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    doubled.register_fake(torch.empty_like)
    operator = torch.ops.planted.doubled.default
    lowering.register_lowering(operator)(lowering.lowerings[torch.ops.aten.neg.default])
    return operator


def _applying(operator):
    return lambda m, h: operator(h.detach())


class _Centred(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x - x.mean()

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, g):
        return g - g.mean()

    @staticmethod
    def vmap(info, in_dims, x):
        return _Centred.apply(x), in_dims[0]


def centres(m, h):
    return _Centred.apply(h)


def skips_when_exported(m, h):
    return h if torch.compiler.is_exporting() else h.tanh()


def spares_one_token(m, h):
    return h.softmax(1) if h.shape[1] > 1 else h


PLANTS = {
    "checkpoint": [
        (then(integrates), "(?s)checkpointing, the gradient of .* has changed level"),
        (then(lambda m, h: (h * random.random()).tanh()), "restores only torch's global"),
        (then(squashes_once), "refuses it: CheckpointError"),
    ],
    "ddp": [(then(caches_positions, SEQUENCES), "(?s)in step 2 .* differs.* shape of positions")],
    "inductor": [
        (
            Case(lambda: Then(_applying(mistranslated())), inputs=ROWS),
            "Under inductor, output differs",
        )
    ],
    "export": [
        (then(skips_when_exported), "Exported, output differs"),
        (then(lambda m, h: h if h.sum() > 0 else -h), "(?s)export refuses it.* h.sum"),
        (then(lambda m, h: h / len(h[0]), SEQUENCES), "refuses a call with length 6"),
        (
            then(spares_one_token, SEQUENCES),
            "with length 1, output differs",
        ),
    ],
    "onnx": [
        (then(lambda m, h: F.logsigmoid(h)), "as large as 32, output differs.* actual -inf"),
        (
            Case(
                nn.CrossEntropyLoss, (), {"label_smoothing": 0.2}, inputs=[(3, 4), torch.arange(3)]
            ),
            "In ONNX Runtime, output differs",
        ),
    ],
    "vmap": [(then(centres), "Under vmap, output differs")],
}
