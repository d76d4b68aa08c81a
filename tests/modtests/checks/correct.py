"""Correct modules of the kinds that tempt a checker into a false alarm."""

import dataclasses
import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrize
from torch.utils.checkpoint import checkpoint

from modtests import Case, inputs


class Tagger(nn.Module):
    """Integer ids, a keyword mask, tied weights, and a constructor without device=."""

    def __init__(self, words, width):
        super().__init__()
        self.embed, self.head = nn.Embedding(words, width), nn.Linear(width, words, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, ids, *, mask, scale=1.0):
        return self.head(self.embed(ids) * mask[..., None] * scale)


@dataclasses.dataclass
class Result:
    logits: torch.Tensor
    hidden: tuple
    loss: torch.Tensor | None = None


class Best(NamedTuple):
    value: torch.Tensor
    index: torch.Tensor


class Nested(nn.Linear):
    def forward(self, batch):
        h = super().forward(batch["x"] + batch["more"][0])
        best = Best(*batch["x"].max(-1))
        return {"result": Result(h, (h.tanh(), [h.sin()])), "best": best, "kind": "dense"}


class Noisy(nn.Linear):
    def forward(self, x):
        h = F.dropout(super().forward(x), 0.3, self.training)
        return h + torch.randn_like(h) if self.training else h


class LayerDrop(nn.ModuleList):
    def __init__(self, width):
        super().__init__(nn.Linear(width, width) for _ in range(3))

    def forward(self, x):
        for layer in self:
            if not self.training or torch.rand((), device="cpu") > 0.4:
                x = x + layer(x)
        return x


class Codec(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.down, self.up = nn.Linear(width, 2), nn.Linear(2, width)

    def encode(self, x):
        return self.down(x).tanh()


class KeyedCache(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.zeros(0)

    def forward(self, x):
        table = self.table
        if (len(table), table.dtype, table.device) != (x.shape[1], x.dtype, x.device):
            self.table = torch.arange(x.shape[1], device=x.device).sin().to(x.dtype)
        return x + self.table


class CastConstant(nn.Module):
    def __init__(self):
        super().__init__()
        self.taps, self.gain = torch.tensor([0.25, 0.5, 0.25, 1.0]), torch.tensor(0.5)

    def forward(self, x):
        return x * self.taps.to(x) * self.gain


class StraightThrough(nn.Linear):
    def forward(self, x):
        h = super().forward(x)
        return h + (h.round() - h).detach()


class _Sign(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.sign()

    @staticmethod
    def backward(ctx, g):
        return g


class Binarised(nn.Linear):
    def forward(self, x):
        return F.linear(x, _Sign.apply(self.weight), self.bias)


class Float32Softmax(nn.Linear):
    def forward(self, x):
        return super().forward(x).softmax(-1, dtype=torch.float32).to(x.dtype)


class Float32Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        h = x.float()
        return self.weight * (h * (h.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)


class Cube(nn.Module):
    """Its true output overflows float16 at a large scale."""

    def forward(self, x):
        return x**3


class DetachedInEval(nn.Linear):
    def forward(self, x):
        with torch.set_grad_enabled(self.training and torch.is_grad_enabled()):
            return super().forward(x)


class Classifier(nn.Linear):
    def forward(self, x):
        logits = super().forward(x)
        return logits if self.training else logits.argmax(-1)


class StableSoftmax(nn.Module):
    def forward(self, x):
        e = (x - x.amax(-1, keepdim=True).detach()).exp()
        return e / e.sum(-1, keepdim=True)


class CausalScores(nn.Module):
    def forward(self, x):
        ahead = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool, device=x.device).triu(1)
        return (x.tanh() @ x.tanh().mT).masked_fill(ahead, -math.inf)


class Checkpointed(nn.Linear):
    reentrant = False

    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=self.reentrant)


class Reentrant(Checkpointed):
    reentrant = True

    def forward(self, x):
        """Its weights get a gradient only if its input wants one."""
        return super().forward(x if x.requires_grad else x.detach().requires_grad_())


class Frozen(nn.Sequential):
    """Stays in eval, and its train() returns nothing."""

    def __init__(self, width):
        super().__init__(nn.Linear(width, width).requires_grad_(False), nn.BatchNorm1d(width))

    def train(self, mode=True):
        super().train(False)


class Experts(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.router = nn.Linear(width, 3)
        self.experts = nn.ModuleList(nn.Linear(width, width) for _ in range(3))

    def forward(self, x):
        weight, chosen = self.router(x).softmax(-1).max(-1, keepdim=True)
        return sum((chosen == i) * weight * expert(x) for i, expert in enumerate(self.experts))


class Polar(nn.Module):
    def forward(self, x):
        pairs = x.to(torch.promote_types(x.dtype, torch.float32)).chunk(2, -1)
        return torch.view_as_real(torch.complex(*pairs) * (0.6 + 0.8j)).to(x.dtype)


class Average(nn.Module):
    """Updates a buffer in training."""

    def __init__(self, width):
        super().__init__()
        self.register_buffer("seen", torch.zeros(width))

    def forward(self, x):
        out = x - self.seen
        if self.training and len(x):
            self.seen = torch.lerp(self.seen, x.detach().mean(0), 0.1)
        return out


class Regression(nn.Module):
    def forward(self, x, target):
        return F.smooth_l1_loss(x, target)


class Gaussian(nn.Linear):
    def forward(self, x):
        mean, scale = super().forward(x).chunk(2, -1)
        return torch.distributions.Normal(mean, scale.sigmoid() + 0.1, validate_args=False)


class ZeroInitialised(nn.Linear):
    def __init__(self, width):
        super().__init__(width, width)
        nn.init.zeros_(self.weight)
        self.gate = nn.Parameter(torch.zeros(()))

    def forward(self, x):
        return x + self.gate * super().forward(x)


class Tokens(nn.Linear):
    def forward(self, x):
        return super().forward(x.flatten(0, 1))


class Gumbel(nn.Linear):
    def forward(self, x):
        h = super().forward(x)
        return F.gumbel_softmax(h, hard=True) if self.training else h.softmax(-1)


def conv_block():
    return nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(True), nn.MaxPool2d(2))


class Symmetric(nn.Module):
    def forward(self, weight):
        return weight + weight.T


def symmetric():
    return parametrize.register_parametrization(nn.Linear(4, 4), "weight", Symmetric())


def with_local_class():
    class Twice(nn.Module):
        def forward(self, x):
            return 2 * x

    return nn.Sequential(nn.Linear(4, 2), Twice())


ROWS = [(3, 4)]

CASES = {
    "ids, masks, keywords and tied weights": Case(
        Tagger,
        (7, 4),
        inputs=[inputs.ids((3, 5), 7)],
        kw_inputs={"mask": inputs.mask((3, 5)), "scale": 0.5},
    ),
    "nested inputs and outputs": Case(Nested, (4, 2), inputs=[{"x": (3, 4), "more": ROWS}]),
    "random in training": Case(Noisy, (4, 4), inputs=ROWS),
    "layers dropped in training": Case(LayerDrop, (4,), inputs=ROWS),
    "another method": Case(Codec, (4,), inputs=ROWS, method="encode"),
    "a keyed cache": Case(KeyedCache, inputs=ROWS),
    "constants cast in each call": Case(CastConstant, inputs=ROWS),
    "straight-through by detach": Case(StraightThrough, (4, 4), inputs=ROWS),
    "straight-through by Function": Case(Binarised, (4, 4), inputs=ROWS),
    "an inner float32 softmax": Case(Float32Softmax, (4, 4), inputs=ROWS),
    "an inner float32 norm": Case(Float32Norm, (4,), inputs=ROWS),
    "honest overflow": Case(Cube, inputs=ROWS),
    "no gradient in eval": Case(DetachedInEval, (4, 2), inputs=ROWS),
    "integers in eval": Case(Classifier, (4, 3), inputs=ROWS),
    "a detached maximum": Case(StableSoftmax, inputs=ROWS),
    "infinite outputs": Case(CausalScores, inputs=[(2, 3, 4)]),
    "checkpointing": Case(Checkpointed, (4, 2), inputs=ROWS),
    "reentrant checkpointing": Case(Reentrant, (4, 2), inputs=ROWS),
    "frozen": Case(Frozen, (4,), inputs=ROWS),
    "routing": Case(Experts, (4,), inputs=ROWS),
    "complex inside": Case(Polar, inputs=ROWS),
    "a running buffer": Case(Average, (4,), inputs=ROWS),
    "a loss": Case(Regression, inputs=ROWS * 2),
    "a distribution": Case(Gaussian, (4, 4), inputs=ROWS),
    "zero initial weights": Case(ZeroInitialised, (4,), inputs=ROWS),
    "batch norm and kinks": Case(conv_block, inputs=[(3, 2, 6, 6)]),
    "a local class": Case(with_local_class, inputs=ROWS),
    "a parametrization": Case(symmetric, inputs=ROWS),
    "the batch folded into the rows": Case(Tokens, (4, 2), inputs=[(2, 3, 4)]),
    "straight-through inside torch": Case(Gumbel, (4, 3), inputs=ROWS),
    "a padding row": Case(nn.Embedding, (3, 4, 0), inputs=[torch.tensor([[0, 1], [2, 0]])]),
    "lazy": Case(lambda: nn.Sequential(nn.LazyLinear(2), nn.Tanh()), inputs=ROWS),
}
