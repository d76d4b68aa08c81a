"""Losses over one class among many: NLL, cross entropy, and those with a layer built in."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor, nn

from modtests import Case, State, Xfail
from modtests.catalogue._formulas import along_channels, project
from modtests.catalogue._reduction import each_reduction, loss_case, reduced
from modtests.catalogue._variants import KERNEL_CHECKS, edge, given, refusal, unbatched
from modtests.catalogue._weights import parameter
from modtests.catalogue.softmax import log_shares
from modtests.inputs import ids, log_probabilities, normal, positive, probabilities

CLASSES = 4
SCORES = (5, CLASSES)
LABELS = torch.tensor([2, 0, 3, 1, 2])
PADDED = torch.tensor([2, -100, 3, 1, 0])
IMAGE_SCORES = (2, CLASSES, 2, 3)
IMAGE_LABELS = torch.tensor([[[0, 1, 2], [3, 2, 1]], [[1, 3, 3], [0, 0, 2]]])
WEIGHT = positive((CLASSES,))

NEEDS_CONTIGUOUS = Xfail(
    ("non_contiguous_tensors", "memory_format"),
    "the backward pass of NLLLoss raises on a permuted or channels-last 4-D input",
    backend=("cpu", "sim", "cuda", "rocm"),
    raises=RuntimeError,
    match="grad_input must be contiguous",
)
MIXES_DTYPES = Xfail(
    "autocast",
    "under the CPU's autocast, AdaptiveLogSoftmaxWithLoss copies bfloat16 into float32",
    backend="cpu",
    raises=RuntimeError,
    match="index_copy_.*same dtype",
)


def nll(m: State, logs: Tensor, target: Tensor) -> Tensor:
    """-Σ w y log p, where y is given as probabilities or as the index of its single 1."""
    if logs.dim() == 1:
        return nll(m, logs[None], target[None]).reshape(())
    classes = logs.shape[1]
    weight = along_channels(m.option("weight", logs.new_ones(classes)), logs)
    if target.is_floating_point():
        shares, counted, count = target, torch.tensor(True), None
    else:
        counted = target != m.option("ignore_index", -100)
        shares = (target[:, None] == along_channels(torch.arange(classes), logs)).double()
        count = ((weight * shares).sum(1) * counted).sum()
    smoothing = m.option("label_smoothing", 0.0)
    shares = (1 - smoothing) * shares + smoothing / classes
    return reduced(m, -(weight * shares * logs).sum(1) * counted, count)


def cross_entropy(m: State, x: Tensor, target: Tensor) -> Tensor:
    return nll(m, log_shares(x, min(1, x.dim() - 1)), target)


def _scores(layer: State, x: Tensor, biased: bool) -> Tensor:
    bias = parameter(layer, "bias", len(layer.weight)) if biased else None
    return project(x, layer.weight, bias)


def linear_cross_entropy(m: State, x: Tensor, target: Tensor) -> Tensor:
    scores = _scores(m.linear, x, m.option("bias", False))
    shape = (*x.shape[:-1], m.option("num_classes"), *m.option("out_features", ()))
    return cross_entropy(m, scores.reshape(shape), target)


def adaptive_log_prob(m: State, x: Tensor) -> Tensor:
    """Frequent classes are in the head; a rare one is its cluster's share times its own."""
    bounds = [*m.option("cutoffs"), m.option("n_classes")]
    head = log_shares(_scores(m.head, x, m.option("head_bias", False)), -1)
    parts = [head[..., : bounds[0]]]
    for index, (low, high) in enumerate(pairwise(bounds)):
        width = int(x.shape[-1] // m.option("div_value", 4.0) ** (index + 1))
        narrow, widen = m.tail[index][0].weight, m.tail[index][1].weight
        assert widen.shape == (high - low, width), f"cluster {index} should be {width} wide"
        within = log_shares(project(project(x, narrow), widen), -1)
        parts.append(head[..., bounds[0] + index, None] + within)
    return torch.cat(parts, -1)


def adaptive_loss(m: State, x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    output = adaptive_log_prob(m, x).gather(-1, target[..., None]).squeeze(-1)
    return output, -output.mean()


def adaptive_predict(m: State, x: Tensor) -> Tensor:
    return adaptive_log_prob(m, x).argmax(-1)


def cases() -> Iterator[Case]:
    yield from _nll()
    yield from _cross_entropy()
    if hasattr(nn, "LinearCrossEntropyLoss"):
        yield from _linear_cross_entropy()
    yield from _adaptive()


def _on_labels(loss: Case) -> Iterator[Case]:
    yield edge(loss, SCORES, PADDED)
    yield edge(loss, normal(SCORES, std=300), LABELS, reduction="none")
    yield edge(loss, (0, CLASSES), ids((0,), CLASSES), reduction="sum")
    yield unbatched(loss, (CLASSES,), ids((), CLASSES), reduction="none")
    yield refusal(loss, ValueError, "batch_size", SCORES, LABELS[:3])


def _nll() -> Iterator[Case]:
    loss = loss_case(nn.NLLLoss, nll)
    options = {"weight": WEIGHT, "ignore_index": 1}
    image = [log_probabilities(IMAGE_SCORES, 1), IMAGE_LABELS]
    yield from each_reduction(given(loss, log_probabilities(SCORES), LABELS, **options))
    yield from _on_labels(loss)
    yield edge(loss, (2, CLASSES, 3), IMAGE_LABELS[:, 0], reduction="none", **options)
    yield replace(given(loss, *image), only=KERNEL_CHECKS, xfail=[NEEDS_CONTIGUOUS])
    yield refusal(loss, RuntimeError, "weight", SCORES, LABELS, weight=positive((3,)))
    if hasattr(nn, "NLLLoss2d"):
        spatial = loss_case(nn.NLLLoss2d, nll, xfail=[NEEDS_CONTIGUOUS])
        yield from each_reduction(given(spatial, *image, **options))


def _cross_entropy() -> Iterator[Case]:
    loss = loss_case(nn.CrossEntropyLoss, cross_entropy)
    options = {"weight": WEIGHT, "label_smoothing": 0.25}
    soft = [IMAGE_SCORES, probabilities(IMAGE_SCORES, 1)]
    yield from each_reduction(given(loss, SCORES, LABELS, ignore_index=1, **options))
    yield from _on_labels(loss)
    yield given(loss, *soft, **options)
    yield edge(loss, *soft, reduction="none")
    yield edge(loss, SCORES, probabilities(SCORES, 1), weight=WEIGHT, reduction="sum")
    yield edge(loss, IMAGE_SCORES, IMAGE_LABELS, label_smoothing=0.25, ignore_index=3)
    yield unbatched(loss, (CLASSES,), probabilities((CLASSES,), 0))
    yield refusal(loss, RuntimeError, "between 0", SCORES, LABELS, label_smoothing=1.5)
    yield refusal(loss, RuntimeError, "ignore_index", *soft, ignore_index=1)


def _linear_cross_entropy() -> Iterator[Case]:
    loss = loss_case(nn.LinearCrossEntropyLoss, linear_cross_entropy, args=(3, CLASSES))
    options = {"bias": True, "weight": WEIGHT, "ignore_index": 1}
    inputs = [(5, 3), LABELS]
    yield from each_reduction(given(loss, *inputs, label_smoothing=0.25, **options))
    yield edge(loss, normal((5, 3), std=30), PADDED)
    yield edge(loss, (2, 3), IMAGE_LABELS, out_features=(2, 3), bias=True, reduction="none")
    yield edge(loss, (5, 3), probabilities(SCORES, 1))
    yield edge(loss, (0, 3), ids((0,), CLASSES), reduction="sum")
    yield unbatched(loss, (3,), ids((), CLASSES))

    chunks = nn.LinearCrossEntropyOptions(
        batch_chunk_size=2, chunking_method=None, allow_retain_graph=True
    )
    chunked = replace(given(loss, *inputs, options=chunks, **options), derivatives=1)
    yield chunked
    yield edge(chunked, *inputs, reduction="none")
    yield edge(loss, (5, 3), PADDED, options=nn.LinearCrossEntropyOptions(), reduction="sum")
    yield refusal(loss, RuntimeError, "in_features", (5, 2), LABELS)
    yield refusal(loss, RuntimeError, "label_smoothing", label_smoothing=1.5)


def _adaptive() -> Iterator[Case]:
    loss = loss_case(
        nn.AdaptiveLogSoftmaxWithLoss,
        adaptive_loss,
        kwargs={"in_features": 8, "n_classes": 7, "cutoffs": [2, 4], "div_value": 2.0},
    )
    labels = torch.tensor([5, 0, 3, 1, 6, 2])
    main = given(loss, (6, 8), labels, head_bias=True)
    yield replace(main, xfail=[MIXES_DTYPES], mixes_batch=False)
    yield edge(loss, normal((6, 8), std=100), labels)
    yield unbatched(loss, (8,), torch.tensor(4))
    yield replace(
        edge(loss, (6, 8), labels), kwargs={"in_features": 8, "n_classes": 7, "cutoffs": [3]}
    )
    yield replace(edge(loss, (3, 8)), method="log_prob", reference=adaptive_log_prob)
    # In any lower precision, rounding could change which class wins.
    predict = replace(edge(loss, normal((12, 8), std=5)), dtypes=[torch.float64])
    yield replace(predict, method="predict", reference=adaptive_predict)
    yield refusal(loss, ValueError, "increasing order", cutoffs=[4, 2])
    yield refusal(loss, RuntimeError, "Target values should be in", (6, 8), labels + 1)
