"""Makers: recipes for tensors, drawn afresh from each cell's seed.

A maker goes wherever a `Case` takes a value: among the inputs, at any depth, or among the
constructor's arguments. What it makes is moved to the cell's device. Floating tensors are cast to
the cell's dtype and, as inputs, get their gradient checked.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pack_sequence

__all__ = [
    "Maker",
    "constant",
    "distinct",
    "ids",
    "literal",
    "log_probabilities",
    "mask",
    "normal",
    "packed",
    "positive",
    "probabilities",
    "same_as",
    "signs",
    "uniform",
    "written",
]

Shape = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Maker:
    """Any recipe: `Maker(lambda: torch.rand(3, 3).tril())`.

    `make` draws from torch's global generator, which is seeded, and returns CPU tensors, alone or
    nested. For a complex dtype it is called twice, for the real and the imaginary parts.
    """

    make: Callable[[], object]
    label: str = field(default="a maker", compare=False)

    def __repr__(self) -> str:
        return self.label


@dataclass(frozen=True, slots=True)
class Constant:
    spec: object

    def __repr__(self) -> str:
        return f"constant({self.spec!r})"


@dataclass(frozen=True, slots=True)
class Written(Constant):
    def __repr__(self) -> str:
        return f"written({self.spec!r})"


@dataclass(frozen=True, slots=True)
class Verbatim:
    value: object

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True, slots=True)
class SameAs:
    position: int

    def __repr__(self) -> str:
        return f"same_as({self.position})"


def same_as(position: int) -> SameAs:
    """The very object that is an earlier positional input, as in self-attention."""
    return SameAs(position)


def constant(spec: object) -> Constant:
    """A floating input that takes no gradient: a target, a weight, an additive mask."""
    return Constant(spec)


def written(spec: object) -> Written:
    """An argument that the call is meant to write into, such as a cache. It takes no gradient."""
    return Written(spec)


def literal(value: object) -> Verbatim:
    """Passed as it is: a tuple of ints that is no shape, a function, a tensor kept on the CPU."""
    return Verbatim(value)


def normal(shape: Shape, mean: float = 0.0, std: float = 1.0) -> Maker:
    """Gaussian values. A bare shape means `normal(shape)`."""
    return Maker(
        lambda: torch.randn(shape, dtype=torch.float64) * std + mean,
        f"normal({shape}, mean={mean}, std={std})",
    )


def uniform(shape: Shape, low: float, high: float) -> Maker:
    """Values spread evenly from `low` to `high`."""
    return Maker(
        lambda: torch.empty(shape, dtype=torch.float64).uniform_(low, high),
        f"uniform({shape}, {low}, {high})",
    )


def positive(shape: Shape) -> Maker:
    """Values from 0.25 to 2, safe under a logarithm or a division."""
    return uniform(shape, 0.25, 2.0)


def probabilities(shape: Shape, dim: int | None = None) -> Maker:
    """Values strictly between 0 and 1, which add up to 1 along `dim` if it is given."""
    if dim is None:
        return uniform(shape, 0.05, 0.95)
    return Maker(
        lambda: torch.randn(shape, dtype=torch.float64).softmax(dim),
        f"probabilities({shape}, dim={dim})",
    )


def log_probabilities(shape: Shape, dim: int = -1) -> Maker:
    """Logarithms of values that add up to 1 along `dim`."""
    return Maker(
        lambda: torch.randn(shape, dtype=torch.float64).log_softmax(dim),
        f"log_probabilities({shape}, dim={dim})",
    )


def distinct(shape: Shape) -> Maker:
    """Values of both signs with no zero and no tie, even in bfloat16, for up to 2,048 elements."""
    count = math.prod(shape)

    def make() -> Tensor:
        rank = torch.randperm(count)
        # bfloat16 has 128 values between two powers of two. Step down through them from 2.
        step = rank // 2 * max(1, 1024 // max(count, 1)) % 1024
        size = (1 + (127 - step % 128) / 128).double() * 0.5 ** (step // 128)
        return (size * (1 - rank % 2 * 2)).reshape(shape)

    return Maker(make, f"distinct({shape})")


def signs(shape: Shape) -> Constant:
    """Floating targets of 1 and -1, in equal shares."""
    return Constant(Maker(lambda: _share(shape, 0.5).double() * 2 - 1, f"signs({shape})"))


def ids(shape: Shape, high: int, low: int = 0) -> Maker:
    """int64 values from `low` up to, and without, `high`: token ids, class labels."""
    return Maker(lambda: torch.randint(low, high, shape), f"ids({shape}, {high}, low={low})")


def mask(shape: Shape, share: float = 0.5) -> Maker:
    """Booleans, `share` of them true. A row of two or more is never all true or all false."""

    def make() -> Tensor:
        if not shape or shape[-1] < 2:
            return _share(shape, share)
        true = min(max(round(share * shape[-1]), 1), shape[-1] - 1)
        return torch.rand(shape).argsort(-1) < true

    return Maker(make, f"mask({shape}, {share})")


def packed(lengths: Sequence[int], features: int) -> Maker:
    """A `PackedSequence` of Gaussian sequences with these lengths, which need not be sorted."""

    def make() -> PackedSequence:
        sequences = [torch.randn(length, features, dtype=torch.float64) for length in lengths]
        return pack_sequence(sequences, enforce_sorted=False)

    return Maker(make, f"packed({list(lengths)}, {features})")


def _share(shape: Shape, share: float) -> Tensor:
    count = math.prod(shape)
    return (torch.randperm(count) < round(share * count)).reshape(shape)
