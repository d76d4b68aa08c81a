"""Hinge losses: over classes, over pairs and over triplets.

Among many samples, some round to the very kink of the hinge. The references take the slope there
that torch takes: 1 with `clamp`, and 0 with `positive_part`.
"""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn

from modtests import Case, Dim, State, Trial, Xfail
from modtests.catalogue._formulas import positive_part
from modtests.catalogue._gpus import CPU_AND_GPUS
from modtests.catalogue._reduction import each_reduction, loss_case, reduced
from modtests.catalogue._variants import (
    WITH_COMPLEX,
    edge,
    given,
    known_fault,
    refusal,
    unbatched,
    varied,
)
from modtests.catalogue.distance import EPS_UNDERFLOWS, SLOPE_OVERFLOWS, pairwise_distance
from modtests.inputs import Maker, constant, ids, normal, positive, signs

BATCH, FEATURES, CLASSES = Dim(4), Dim(4), Dim(4)
SHAPE = (6, FEATURES)
EMPTY = (0, 4)
HUGE = normal(SHAPE, std=300)
MISMATCH = "must match the size"

NORMS_OVERFLOW = Xfail(
    "forward",
    "CosineEmbeddingLoss multiplies squared norms, which overflows float16 from norms of 16",
    dtype=torch.float16,
    match="output differs",
)
NORMS_OUT_OF_RANGE = replace(
    NORMS_OVERFLOW, check=("sizes", "*"), when={"features": 1024}, match="differs"
)
LOSES_NAN = Xfail(
    ("values", "*"),
    "a NaN score counts as one that keeps the margin",
    when={"values": "nan", "batch": 256},
    backend=CPU_AND_GPUS,
    match="loses a NaN",
)
UNINITIALISED = Xfail(
    "writes_its_output",
    "the sum over an empty batch is uninitialised memory",
    backend=CPU_AND_GPUS,
    match="should be 0",
)
COUNTS_PADDING = Xfail(
    ("compile", "inductor", "onnx"),
    "compiled or in ONNX, MultiLabelMarginLoss counts places that hold no label",
    match="output differs",
)


def hinge_embedding(m: State, x: Tensor, y: Tensor) -> Tensor:
    return reduced(m, torch.where(y == 1, x, (m.option("margin", 1.0) - x).clamp(min=0)))


def margin_ranking(m: State, x1: Tensor, x2: Tensor, y: Tensor) -> Tensor:
    return reduced(m, (m.option("margin", 0.0) - y * (x1 - x2)).clamp(min=0))


def cosine_embedding(m: State, x1: Tensor, x2: Tensor, y: Tensor) -> Tensor:
    """The 1e-12 that guards against a zero vector is not documented, but float64 sees it."""
    first, second = ((x * x).sum(-1) + 1e-12 for x in (x1, x2))
    cosine = (x1 * x2).sum(-1) / (first.sqrt() * second.sqrt())
    apart = (cosine - m.option("margin", 0.0)).clamp(min=0)
    return reduced(m, torch.where(y == 1, 1 - cosine, apart))


def multi_margin(m: State, x: Tensor, y: Tensor) -> Tensor:
    others = torch.arange(x.shape[-1]) != y[..., None]
    gaps = positive_part(m.option("margin", 1.0) - x.gather(-1, y[..., None]) + x)
    weight = m.option("weight", x.new_ones(x.shape[-1]))[y]
    return reduced(m, weight * torch.where(others, gaps ** m.option("p", 1), 0).mean(-1))


def multilabel_margin(m: State, x: Tensor, y: Tensor) -> Tensor:
    classes = x.shape[-1]
    listed = (y < 0).cumsum(-1) == 0
    most = int(listed.reshape(-1, classes).any(0).sum())
    listed, y = listed[..., :most, None], y[..., :most, None]
    others = ~((y == torch.arange(classes)) & listed).any(-2)
    gaps = positive_part(1 - x.gather(-1, y[..., 0].clamp(min=0))[..., None] + x[..., None, :])
    return reduced(m, torch.where(listed & others[..., None, :], gaps, 0).sum((-2, -1)) / classes)


def triplet_margin(m: State, anchor: Tensor, near: Tensor, far: Tensor) -> Tensor:
    distance = m.option("distance_function", lambda a, b: pairwise_distance(m, a, b))
    apart = distance(anchor, far)
    if m.option("swap", False):
        apart = torch.minimum(apart, distance(near, far))
    return reduced(m, (m.option("margin", 1.0) + distance(anchor, near) - apart).clamp(min=0))


def writes_its_output(trial: Trial) -> None:
    """The sum of no losses is 0, even where fresh memory is not: this mode fills it with NaN."""
    module, inputs = trial.build(), trial.inputs()
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("warn")
    try:
        total = trial.call(module, inputs).tolist()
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
    pairs = ((8, FEATURES), (8, FEATURES), signs((8,)))
    faults = [EPS_UNDERFLOWS, NORMS_OUT_OF_RANGE]
    yield from each_reduction(replace(given(cosine, *pairs, margin=-0.5), xfail=faults))
    yield edge(cosine, *pairs, reduction="none")
    long = normal((8, 4), mean=100, std=30)
    yield replace(edge(cosine, long, long, pairs[2], reduction="none"), xfail=[NORMS_OVERFLOW])
    yield edge(cosine, EMPTY, EMPTY, constant((0,)), reduction="sum")
    yield unbatched(cosine, (8,), (8,), signs(()), reduction="none")
    yield refusal(cosine, RuntimeError, "0D or 1D target", SHAPE, SHAPE, signs(SHAPE))


def _multi_margin() -> Iterator[Case]:
    loss = loss_case(nn.MultiMarginLoss, multi_margin, derivatives=1, xfail=[LOSES_NAN])
    scores, labels, weight = (6, CLASSES), ids((6,), CLASSES), positive((CLASSES,))
    yield from each_reduction(given(loss, scores, labels, p=2, margin=0.5, weight=weight))
    yield edge(loss, normal(scores, std=300), labels, reduction="none")
    yield varied(edge(loss, scores, labels, weight=weight))
    yield from _empty_batch(loss, ids((0,), 4))
    yield unbatched(loss, (4,), ids((), 4), reduction="none")
    yield refusal(loss, ValueError, "only p == 1 and p == 2", p=3)


def _label_lists() -> Tensor:
    """Rows of up to three labels, and one of none. Those after the first -1 do not count."""
    rows = torch.arange(BATCH)[:, None]
    ends = torch.arange(CLASSES) == torch.where(rows == 2, 0, (2 * rows + 1) % 3 + 1)
    return torch.rand(BATCH, CLASSES).argsort(-1).masked_fill(ends, -1)


def _multilabel_margin() -> Iterator[Case]:
    loss = loss_case(nn.MultiLabelMarginLoss, multilabel_margin, derivatives=1)
    labels = Maker(_label_lists, "lists of labels")
    faults = [LOSES_NAN] if torch.__version__ >= "2.14" else [LOSES_NAN, COUNTS_PADDING]
    yield from each_reduction(replace(given(loss, (BATCH, CLASSES), labels), xfail=faults))
    yield edge(loss, normal((BATCH, CLASSES), std=300), labels, reduction="none")
    yield from _empty_batch(loss, ids(EMPTY, 4))
    yield unbatched(loss, (4,), torch.tensor([3, 0, -1, 1]), reduction="none")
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
    features = Dim(3, name="features")
    for loss, distance in zip((by_norm, by_function), distances, strict=True):
        main = given(loss, *[(12, features)] * 3, margin=0.5, swap=True, **distance)
        yield from each_reduction(replace(main, xfail=[SLOPE_OVERFLOWS] * (loss is by_norm)))
        yield edge(loss, *[SHAPE] * 3)
        yield edge(loss, *[HUGE] * 3, reduction="none")
        yield edge(loss, *[EMPTY] * 3, reduction="sum")
        yield unbatched(loss, *[(4,)] * 3, reduction="none")
        yield refusal(loss, ValueError, "margin", margin=0.0)
        yield refusal(loss, RuntimeError, "number of dimensions", SHAPE, SHAPE, (4,))
