"""Faults that show only in training at scale, or once a module is deployed (model-labelled)."""

import random

import torch
from torch import nn

from modtests import Case

ROWS = [(3, 4)]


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


PLANTS = {
    "checkpoint": [
        (then(integrates), "(?s)checkpointing, the gradient of .* has changed level"),
        (then(lambda m, h: (h * random.random()).tanh()), "restores only torch's global"),
        (then(squashes_once), "refuses it: CheckpointError"),
    ],
}
