"""Distances and similarities between vectors."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn

from modtests import Case, Dim, State, Xfail
from modtests.catalogue._variants import (
    WITH_COMPLEX,
    edge,
    given,
    known_fault,
    refusal,
    unbatched,
    varied,
)
from modtests.inputs import constant, normal, uniform

FEATURES = Dim(4)
SHAPE = (3, FEATURES)
EMPTY = (0, 4)
HUGE = normal(SHAPE, std=300)
MISMATCH = "must match the size"

CLAMP_UNSEEN = Xfail(
    "forward",
    "CosineSimilarity's gradient ignores that a norm below eps is clamped",
    match="the gradient of inputs.0. differs",
)
CLAMP_MET = Xfail(
    "sizes",
    CLAMP_UNSEEN.reason,
    when={"batch": 2048, "features": 1},
    match=r"the gradient of inputs\[[01]\] differs",
)
SLOPE_OVERFLOWS = Xfail(
    ("values", "*"),
    "the gradient of a 3-norm divides by the norm's square, which leaves the range of float16",
    when={"values": "huge", "features": 64},
    dtype=torch.float16,
    match=r"the gradient of inputs\S+ differs",
)
EPS_UNDERFLOWS = Xfail(
    "finite_gradients",
    "the constant that guards against a zero vector is 0 in float16, so the cosine is NaN",
    dtype=torch.float16,
    match="all zeros, output has NaN",
)


def vector_norm(x: Tensor, p: float = 2.0, dim: int = -1) -> Tensor:
    return x.abs().amax(dim) if p == math.inf else (x.abs() ** p).sum(dim) ** (1 / p)


def pairwise_distance(m: State, x1: Tensor, x2: Tensor) -> Tensor:
    distance = vector_norm(x1 - x2 + m.option("eps", 1e-6), m.option("p", 2.0))
    return distance[..., None] if m.option("keepdim", False) else distance


def cosine_similarity(m: State, x1: Tensor, x2: Tensor) -> Tensor:
    """Each norm is clamped by itself, as documented for `functional.cosine_similarity`."""
    dim, eps = m.option("dim", 1), m.option("eps", 1e-8)
    x1, x2 = torch.broadcast_tensors(x1, x2)
    first, second = (vector_norm(x, dim=dim).clamp(min=eps) for x in (x1, x2))
    return (x1 * x2).sum(dim) / (first * second)


def cases() -> Iterator[Case]:
    distance = Case(
        nn.PairwiseDistance,
        reference=pairwise_distance,
        modes_differ=False,
        dtypes=WITH_COMPLEX,
    )
    yield given(distance, SHAPE, SHAPE)
    cubic = given(distance, SHAPE, SHAPE, p=3.0, eps=0.25, keepdim=True)
    yield replace(cubic, xfail=[SLOPE_OVERFLOWS])
    yield varied(edge(distance, SHAPE, (1, FEATURES), p=1.0))
    yield varied(edge(distance, SHAPE, SHAPE, p=math.inf))
    yield edge(distance, normal(SHAPE, mean=8), SHAPE, p=-1.5)
    yield unbatched(distance, (4,), (4,), keepdim=True)

    cosine = Case(nn.CosineSimilarity, reference=cosine_similarity, modes_differ=False)
    short = uniform(SHAPE, -0.2, 0.2)
    yield replace(given(cosine, SHAPE, SHAPE), xfail=[EPS_UNDERFLOWS])
    broadcast = (2, Dim(3, name="length"), FEATURES), (2, 1, FEATURES)
    yield replace(given(cosine, *broadcast, dim=-1, eps=0.01), xfail=[CLAMP_MET])
    yield edge(cosine, constant(short), normal(SHAPE, mean=4), eps=0.5)
    yield known_fault(given(cosine, short, SHAPE, eps=0.5), CLAMP_UNSEEN)
    yield unbatched(cosine, (4,), (4,), dim=0)
    yield refusal(cosine, IndexError, "Dimension out of range", (4,), (4,))

    for case in (distance, cosine):
        yield edge(case, HUGE, HUGE)
        yield edge(case, EMPTY, EMPTY)
        yield refusal(case, RuntimeError, MISMATCH, SHAPE, (3, 5))
