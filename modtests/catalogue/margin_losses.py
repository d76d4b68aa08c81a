"""Hinge losses: over classes, over pairs and over triplets."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn

from modtests import Case, State, Trial, Xfail
from modtests.catalogue._formulas import positive_part
from modtests.catalogue._reduction import each_reduction, loss_case, reduced
from modtests.catalogue._variants import WITH_COMPLEX, edge, given, known_fault, refusal, unbatched
from modtests.catalogue.distance import EPS_UNDERFLOWS, pairwise_distance
from modtests.inputs import Maker, constant, ids, normal, positive, signs

SHAPE = (6, 4)
EMPTY = (0, 4)
HUGE = normal(SHAPE, std=300)
MISMATCH = "must match the size"

NORMS_OVERFLOW = Xfail(
    "forward",
    "CosineEmbeddingLoss multiplies squared norms, which overflows float16 from norms of 16",
    dtype=torch.float16,
    match="output differs",
)
UNINITIALISED = Xfail(
    "writes_its_output",
    "the sum over an empty batch is uninitialised memory",
    backend=("cpu", "sim"),
    match="should be 0",
)
COUNTS_PADDING = Xfail(
    "compile",
    "under torch.compile, MultiLabelMarginLoss counts places that hold no label",
    match="output differs",
)


def hinge_embedding(m: State, x: Tensor, y: Tensor) -> Tensor:
    return reduced(m, torch.where(y == 1, x, positive_part(m.option("margin", 1.0) - x)))


def margin_ranking(m: State, x1: Tensor, x2: Tensor, y: Tensor) -> Tensor:
    return reduced(m, positive_part(m.option("margin", 0.0) - y * (x1 - x2)))


def cosine_embedding(m: State, x1: Tensor, x2: Tensor, y: Tensor) -> Tensor:
    """The 1e-12 that guards against a zero vector is not documented, but float64 sees it."""
    first, second = ((x * x).sum(-1) + 1e-12 for x in (x1, x2))
    cosine = (x1 * x2).sum(-1) / (first.sqrt() * second.sqrt())
    apart = positive_part(cosine - m.option("margin", 0.0))
    return reduced(m, torch.where(y == 1, 1 - cosine, apart))


def multi_margin(m: State, x: Tensor, y: Tensor) -> Tensor:
    others = torch.arange(x.shape[-1]) != y[..., None]
    gaps = positive_part(m.option("margin", 1.0) - x.gather(-1, y[..., None]) + x)
    weight = m.option("weight", x.new_ones(x.shape[-1]))[y]
    return reduced(m, weight * (gaps ** m.option("p", 1) * others).mean(-1))


def multilabel_margin(m: State, x: Tensor, y: Tensor) -> Tensor:
    listed = (y < 0).cumsum(-1) == 0
    chosen = ((y[..., None] == torch.arange(x.shape[-1])) & listed[..., None]).any(-2)
    pairs = chosen[..., :, None] & ~chosen[..., None, :]
    gaps = positive_part(1 - x[..., :, None] + x[..., None, :])
    return reduced(m, (gaps * pairs).sum((-2, -1)) / x.shape[-1])


def triplet_margin(m: State, anchor: Tensor, near: Tensor, far: Tensor) -> Tensor:
    distance = m.option("distance_function", lambda a, b: pairwise_distance(m, a, b))
    apart = distance(anchor, far)
    if m.option("swap", False):
        apart = torch.minimum(apart, distance(near, far))
    return reduced(m, positive_part(distance(anchor, near) - apart + m.option("margin", 1.0)))


def writes_its_output(trial: Trial) -> None:
    """The sum of no losses is 0, even where fresh memory is not: this mode fills it with NaN."""
    module, inputs = trial.build(), trial.inputs()
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("warn")
    try:
        total = float(trial.call(module, inputs))
    finally:
        torch.set_deterministic_debug_mode(before)
    assert total == 0, f"The sum over an empty batch is {total}, but should be 0."


def _empty_batch(loss: Case, labels: Maker) -> Iterator[Case]:
    yield edge(loss, EMPTY, labels, reduction="none")
    summed = known_fault(given(loss, EMPTY, labels, reduction="sum"), UNINITIALISED)
    yield replace(summed, checks=[writes_its_output], only=["writes_its_output"])


def cases() -> Iterator[Case]:
    yield from _pairs()
    yield from _multi_margin()
    yield from _multilabel_margin()
    yield from _triplets()


def _pairs() -> Iterator[Case]:
    hinge = loss_case(nn.HingeEmbeddingLoss, hinge_embedding)
    yield from each_reduction(given(hinge, SHAPE, signs(SHAPE), margin=0.5))
    yield edge(hinge, HUGE, signs(SHAPE), reduction="none")
    yield edge(hinge, EMPTY, constant(EMPTY), reduction="sum")
    yield unbatched(hinge, (), signs(()), reduction="none")
    yield refusal(hinge, RuntimeError, MISMATCH, SHAPE, signs((6, 5)))

    ranking = loss_case(nn.MarginRankingLoss, margin_ranking)
    yield from each_reduction(given(ranking, SHAPE, SHAPE, signs(SHAPE), margin=0.5))
    yield edge(ranking, HUGE, HUGE, signs(SHAPE), reduction="none")
    yield edge(ranking, (0,), (0,), constant((0,)), reduction="sum")
    yield unbatched(ranking, (), (), signs(()), reduction="none")
    yield refusal(ranking, RuntimeError, "same dimension", SHAPE, (6,), signs((6,)))

    cosine = loss_case(nn.CosineEmbeddingLoss, cosine_embedding)
    pairs = ((8, 4), (8, 4), signs((8,)))
    yield from each_reduction(replace(given(cosine, *pairs, margin=-0.5), xfail=[EPS_UNDERFLOWS]))
    yield edge(cosine, *pairs, reduction="none")
    long = normal((8, 4), mean=100, std=30)
    yield replace(edge(cosine, long, long, pairs[2], reduction="none"), xfail=[NORMS_OVERFLOW])
    yield edge(cosine, EMPTY, EMPTY, constant((0,)), reduction="sum")
    yield unbatched(cosine, (8,), (8,), signs(()), reduction="none")
    yield refusal(cosine, RuntimeError, "0D or 1D target", SHAPE, SHAPE, signs(SHAPE))


def _multi_margin() -> Iterator[Case]:
    loss = loss_case(nn.MultiMarginLoss, multi_margin, derivatives=1)
    labels = ids((6,), 4)
    yield from each_reduction(given(loss, SHAPE, labels, p=2, margin=0.5, weight=positive((4,))))
    yield edge(loss, HUGE, labels, reduction="none")
    yield edge(loss, SHAPE, labels, weight=positive((4,)))
    yield from _empty_batch(loss, ids((0,), 4))
    yield unbatched(loss, (4,), ids((), 4), reduction="none")
    yield refusal(loss, ValueError, "only p == 1 and p == 2", p=3)


def _multilabel_margin() -> Iterator[Case]:
    loss = loss_case(nn.MultiLabelMarginLoss, multilabel_margin, derivatives=1)
    # Labels after the first -1 do not count.
    labels = torch.tensor([[3, 0, -1, 1], [2, -1, -1, -1], [-1, 0, 1, 2], [1, 2, 0, -1]])
    faults = [] if torch.__version__ >= "2.14" else [COUNTS_PADDING]
    yield from each_reduction(replace(given(loss, (4, 4), labels), xfail=faults))
    yield edge(loss, normal((4, 4), std=300), labels, reduction="none")
    yield from _empty_batch(loss, ids(EMPTY, 4))
    yield unbatched(loss, (4,), labels[0], reduction="none")
    yield refusal(loss, RuntimeError, "inconsistent target size", (4, 5), labels)


def _largest_gap(a: Tensor, b: Tensor) -> Tensor:
    return (a - b).abs().amax(-1)


def _triplets() -> Iterator[Case]:
    by_norm = loss_case(nn.TripletMarginLoss, triplet_margin, dtypes=WITH_COMPLEX)
    by_function = loss_case(nn.TripletMarginWithDistanceLoss, triplet_margin, dtypes=WITH_COMPLEX)
    distances: list[dict[str, object]] = [
        {"p": 3.0, "eps": 0.25},
        {"distance_function": _largest_gap},
    ]
    for loss, distance in zip((by_norm, by_function), distances, strict=True):
        yield from each_reduction(given(loss, *[(12, 3)] * 3, margin=0.5, swap=True, **distance))
        yield edge(loss, *[SHAPE] * 3)
        yield edge(loss, *[HUGE] * 3, reduction="none")
        yield edge(loss, *[EMPTY] * 3, reduction="sum")
        yield unbatched(loss, *[(4,)] * 3, reduction="none")
        yield refusal(loss, ValueError, "margin", margin=0.0)
        yield refusal(loss, RuntimeError, "number of dimensions", SHAPE, SHAPE, (4,))
