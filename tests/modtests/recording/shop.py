"""A small library with the habits that make recording hard."""

import dataclasses
import enum
import functools

import torch
from torch import nn


class Pooling(enum.Enum):
    MEAN = 1
    LAST = 2


@dataclasses.dataclass
class Config:
    words: int = 50
    width: int = 8
    pooling: Pooling = Pooling.MEAN


class Cache:
    def __init__(self):
        self.rows = []


class Graph:
    def __init__(self, x, edges):
        self.x, self.edges = x, edges


class Block(nn.Module):
    def __init__(self, width, bias=True, act=torch.tanh):
        super().__init__()
        self.fc, self.act, self.gain = nn.Linear(width, width, bias), act, 1.0

    def forward(self, x):
        return self.act(self.fc(x)) * self.gain


def remembering(init):
    @functools.wraps(init)
    def wrapper(self, *args, **kwargs):
        init(self, *args, **kwargs)
        self.given = len(args)

    return wrapper


class Doubled(Block):
    """It changes its argument before it hands it on."""

    @remembering
    def __init__(self, half, *args, **kwargs):
        half *= 2
        super().__init__(half, *args, **kwargs)


class Expert(nn.Module):
    """Its holder fills its weight."""

    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(width, width))

    def forward(self, x):
        return x @ self.weight


class Tagger(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config, self.embed = config, nn.Embedding(config.words, config.width)
        self.experts = nn.ModuleList([Expert(config.width)])
        nn.init.normal_(self.experts[0].weight, std=0.3)

    def encode(self, ids, mask):
        return self.experts[0](self.embed(ids)) * mask[..., None]

    def forward(self, ids, mask):
        x = self.encode(ids, mask)
        return x.sum(1) / mask.sum(1, True) if self.config.pooling is Pooling.MEAN else x[:, -1]


class Decoder(nn.Module):
    def forward(self, x, cache=None, kv=None):
        if kv is not None:
            kv[:, 0] = x.detach()
        if cache is None:
            return x * 2
        cache.rows.append(x)
        return torch.stack(cache.rows).mean(0)


class Residual(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return x + self.inner(x)


class Gather(nn.Module):
    def forward(self, graph):
        return graph.x.index_add(0, graph.edges[1], graph.x[graph.edges[0]])


class Resize(nn.Module):
    def forward(self, x, size):
        return nn.functional.adaptive_avg_pool2d(x, size)


class Angle(nn.Module):
    def forward(self, cosine):
        return cosine.acos()


class Normed(nn.BatchNorm1d):
    pass


class Late(nn.LazyLinear):
    cls_to_become = None


class Placed(nn.Module):
    def forward(self, count, device):
        return torch.ones(count, device=device)


class Idle(nn.Module):
    def forward(self, x):
        return x


class Summing(nn.Module):
    def masked(self, ids, mask):
        return ids * mask

    def forward(self, ids, mask):
        return torch.cumsum(self.masked(ids, mask), -1)


class Counter(Summing):
    def forward(self, ids, mask):
        if torch.jit.is_scripting():
            return torch.cumsum(self.masked(ids, mask), -1)
        else:  # noqa: RET505  TorchScript would compile what follows a plain return.
            return self.inherited(ids, mask)

    @torch.jit.unused
    def inherited(self, ids, mask):
        return super().forward(ids, mask)
