"""Losses over one class among many: NLL, cross entropy, and those with a layer built in."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor, nn

from modtests import Case, Dim, State, Xfail
from modtests.catalogue._formulas import along_channels, project
from modtests.catalogue._gpus import CPU_AND_GPUS, GPUS
from modtests.catalogue._reduction import each_reduction, loss_case, reduced
from modtests.catalogue._variants import KERNEL_CHECKS, edge, given, refusal, unbatched, varied
from modtests.catalogue._weights import parameter
from modtests.catalogue.softmax import log_shares
from modtests.inputs import Maker, ids, log_probabilities, normal, positive, probabilities


def _labels(shape: tuple[int, ...], classes: int, ignored: int | None = None) -> Maker:
    """Every class occurs, if there is room. But every fourth of several labels is `ignored`."""

    def make() -> Tensor:
        count = math.prod(shape)
        labels = torch.randperm(max(count, classes))[:count] % classes
        if ignored is not None and count > 1:
            labels[::4] = ignored
        return labels.reshape(shape)

    return Maker(make, f"labels {shape}" + f" with {ignored}" * (ignored is not None))


def _padded() -> Tensor:
    return torch.randint(CLASSES, (BATCH,)).masked_fill(torch.arange(BATCH) % 5 == 1, -100)


BATCH, FEATURES, CLASSES = Dim(5), Dim(3), Dim(4)
HEIGHT, WIDTH = Dim(2), Dim(3)
SCORES = (BATCH, CLASSES)
LABELS = _labels((BATCH,), CLASSES, ignored=1)
PADDED = Maker(_padded, "padded labels")
IMAGE_SCORES = (2, CLASSES, HEIGHT, WIDTH)
IMAGE_LABELS = _labels((2, HEIGHT, WIDTH), CLASSES)
MASKED_IMAGE_LABELS = _labels((2, HEIGHT, WIDTH), CLASSES, ignored=1)
WEIGHT = positive((CLASSES,))

NEEDS_CONTIGUOUS = Xfail(
    ("non_contiguous_tensors", "memory_format"),
    "the backward pass of NLLLoss raises on a permuted or channels-last 4-D input",
    backend=CPU_AND_GPUS,
    raises=RuntimeError,
    match="grad_input must be contiguous",
)
TOTALS_OVERFLOW = Xfail(
    "sizes",
    "the total loss and the total weight are rounded to float16 before one divides the other",
    when={"batch": 2**15},
    dtype=torch.float16,
    backend=("cpu", "sim"),
    match="actual (-?inf|nan|-?0),",
)
SUMS_IN_HALF = Xfail(
    "sizes",
    "NLLLoss adds up in half precision, and in one run where every 16th label is ignored",
    when={"batch": 2**14},
    dtype=(torch.float16, torch.bfloat16),
    backend=("cpu", "sim"),
    match=r"(output|the gradient of \S+) differs",
)
SUMS_PIXELS_IN_HALF = replace(SUMS_IN_HALF, when={"height": 128, "width": 64})
SUMS_IMAGES_IN_HALF = replace(
    SUMS_IN_HALF,
    reason="on a GPU, NLLLoss adds the losses of images to one total in half precision",
    when={"batch": 2**13},
    backend=GPUS,
)
WEIGHT_OVERFLOWS = Xfail(
    "sizes",
    "on a GPU, backward divides by a total weight that was rounded to float16",
    when={"batch": 2**18},
    dtype=torch.float16,
    backend=GPUS,
    match=r"the gradient of \S+ differs.*actual -?0,",
)
OF_MEAN = (SUMS_IN_HALF, WEIGHT_OVERFLOWS)
CHUNKS_SUM_IN_HALF = replace(
    SUMS_IN_HALF,
    reason="as documented, chunks are added up in float32 only on the CPU and with CUDA",
    backend=("sim", "mps", "xpu"),
)
SMOOTHING_OVERFLOWS = Xfail(
    "sizes",
    "label smoothing adds up all log-probabilities into a float16, which overflows",
    when={"classes": 2**14},
    dtype=torch.float16,
    match="output differs.*actual inf",
)
SMOOTHING_DROPPED = Xfail(
    "onnx", "onnxscript ignores label_smoothing", match="ONNX Runtime, output differs"
)
NO_MAPPED_GRADIENT = Xfail(
    "vmap",
    "the chunked loss asks its input for requires_grad, which is False under vmap",
    match=r"the gradient of inputs\[0\] differs.*actual 0,",
)
SUM_OVERFLOWS = Xfail(
    "sizes",
    "log_softmax rounds its sum to float16, which overflows for over 65,504 likely classes",
    when={"batch": 2, "in_features": 1, "rare classes": 2**16},
    dtype=torch.float16,
    backend=("cpu", "sim"),
    match="output.* differs.*actual -inf",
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
    weight = m.option("weight", logs.new_ones(logs.shape[1]))
    weighted = along_channels(weight, logs) * logs
    soft = target.is_floating_point()
    counted = torch.tensor(True) if soft else target != m.option("ignore_index", -100)
    label = torch.where(counted, target, 0)

    def loss(terms: Tensor) -> Tensor:
        count = None if soft else (weight[label] * counted).sum()
        return reduced(m, torch.where(counted, -terms, 0), count)

    plain = loss((target * weighted).sum(1) if soft else weighted.gather(1, label[:, None])[:, 0])
    if smoothing := float(m.option("label_smoothing", 0.0)):
        return (1 - smoothing) * plain + smoothing * loss(weighted.sum(1) / len(weight))
    return plain


def cross_entropy(m: State, x: Tensor, target: Tensor) -> Tensor:
    return nll(m, log_shares(x, min(1, x.dim() - 1)), target)


def _scores(layer: State, x: Tensor, biased: bool) -> Tensor:
    bias = parameter(layer, "bias", len(layer.weight)) if biased else None
    return project(x, layer.weight, bias)


def linear_cross_entropy(m: State, x: Tensor, target: Tensor) -> Tensor:
    shape = (*x.shape[:-1], m.option("num_classes"), *m.option("out_features", ()))
    scores = _scores(m.linear, x, m.option("bias", False)).reshape(shape)
    if m.option("options", None) is None:
        return cross_entropy(m, scores, target)
    # In chunks, a label's score and the log of the sum have gradients of their own, which cancel
    # where there is one class. Written in the same way, the tolerance rule sees that.
    again = (x[:, None] * m.linear.weight).sum(-1)
    again = again + m.linear.bias if m.option("bias", False) else again
    logs = again - (scores - log_shares(scores, 1))
    # An ignored row is multiplied by 0, as the documented formula has it, and so passes NaN on.
    return nll(m, logs, target) + reduced(m, 0 * logs.detach().sum(1))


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
    yield varied(edge(loss, SCORES, PADDED))
    yield edge(loss, normal(SCORES, std=300), LABELS, reduction="none")
    yield edge(loss, (0, CLASSES), ids((0,), CLASSES), reduction="sum")
    yield unbatched(loss, (CLASSES,), ids((), CLASSES), reduction="none")
    yield refusal(loss, ValueError, "batch_size", SCORES, ids((3,), CLASSES))


def _nll() -> Iterator[Case]:
    loss = loss_case(nn.NLLLoss, nll)
    options = {"weight": WEIGHT, "ignore_index": 1}
    image = [log_probabilities(IMAGE_SCORES, 1), IMAGE_LABELS]
    yield from each_reduction(given(loss, log_probabilities(SCORES), LABELS, **options), *OF_MEAN)
    yield from _on_labels(loss)
    yield edge(loss, (2, CLASSES, WIDTH), _labels((2, WIDTH), CLASSES), reduction="none", **options)
    yield replace(
        given(loss, *image),
        only=KERNEL_CHECKS,
        xfail=[NEEDS_CONTIGUOUS, TOTALS_OVERFLOW, SUMS_IMAGES_IN_HALF],
    )
    yield refusal(loss, RuntimeError, "weight", SCORES, LABELS, weight=positive((3,)))
    if hasattr(nn, "NLLLoss2d"):
        spatial = loss_case(nn.NLLLoss2d, nll, xfail=[NEEDS_CONTIGUOUS])
        yield from each_reduction(
            given(spatial, image[0], MASKED_IMAGE_LABELS, **options),
            SUMS_PIXELS_IN_HALF,
            SUMS_IMAGES_IN_HALF,
        )


def _cross_entropy() -> Iterator[Case]:
    loss = loss_case(nn.CrossEntropyLoss, cross_entropy)
    options = {"weight": WEIGHT, "label_smoothing": 0.25}
    soft = [IMAGE_SCORES, probabilities(IMAGE_SCORES, 1)]
    smoothed = replace(loss, xfail=[SMOOTHING_OVERFLOWS])
    main = given(smoothed, SCORES, LABELS, ignore_index=1, **options)
    yield from each_reduction(main, *OF_MEAN, SMOOTHING_DROPPED)
    yield from _on_labels(loss)
    yield replace(given(loss, *soft, **options), xfail=[replace(TOTALS_OVERFLOW, backend=())])
    yield edge(loss, *soft, reduction="none")
    yield edge(loss, SCORES, probabilities(SCORES, 1), weight=WEIGHT, reduction="sum")
    image = edge(loss, IMAGE_SCORES, MASKED_IMAGE_LABELS, label_smoothing=0.25, ignore_index=1)
    yield replace(
        varied(image), xfail=[SMOOTHING_OVERFLOWS, SUMS_PIXELS_IN_HALF, SUMS_IMAGES_IN_HALF]
    )
    yield unbatched(loss, (CLASSES,), probabilities((CLASSES,), 0))
    yield refusal(loss, RuntimeError, "between 0", SCORES, LABELS, label_smoothing=1.5)
    yield refusal(loss, RuntimeError, "ignore_index", *soft, ignore_index=1)


def _linear_cross_entropy() -> Iterator[Case]:
    loss = loss_case(nn.LinearCrossEntropyLoss, linear_cross_entropy, args=(FEATURES, CLASSES))
    options = {"bias": True, "weight": WEIGHT, "ignore_index": 1}
    inputs = [(BATCH, FEATURES), LABELS]
    smoothed = replace(
        given(loss, *inputs, label_smoothing=0.25, **options), xfail=[SMOOTHING_OVERFLOWS]
    )
    yield from each_reduction(smoothed, *OF_MEAN, SMOOTHING_DROPPED)
    yield edge(loss, normal((5, 3), std=30), PADDED)
    yield edge(loss, (2, 3), IMAGE_LABELS, out_features=(2, 3), bias=True, reduction="none")
    yield edge(loss, (5, 3), probabilities(SCORES, 1))
    yield edge(loss, (0, 3), ids((0,), CLASSES), reduction="sum")
    yield unbatched(loss, (3,), ids((), CLASSES))

    chunks = nn.LinearCrossEntropyOptions(
        batch_chunk_size=BATCH // 3 + 1, chunking_method=None, allow_retain_graph=True
    )
    chunked = replace(given(loss, *inputs, options=chunks, **options), derivatives=1)
    yield replace(chunked, xfail=[CHUNKS_SUM_IN_HALF, NO_MAPPED_GRADIENT])
    yield edge(chunked, *inputs, reduction="none")
    once = Xfail(
        "calls",
        "as documented, a second backward needs allow_retain_graph=True",
        raises=RuntimeError,
        match="backward called twice",
        when={"call": "backward twice"},
    )
    plain = edge(loss, inputs[0], PADDED, options=nn.LinearCrossEntropyOptions(), reduction="sum")
    yield replace(varied(plain), xfail=[once])
    yield refusal(loss, RuntimeError, "in_features", (5, 2), LABELS)
    yield refusal(loss, RuntimeError, "label_smoothing", label_smoothing=1.5)


def _adaptive() -> Iterator[Case]:
    batch, features = Dim(6), Dim(8)
    frequent, rare = Dim(2, name="frequent classes"), Dim(3, name="rare classes")
    classes, cutoffs = frequent + 2 + rare, [frequent, frequent + 2]
    loss = loss_case(
        nn.AdaptiveLogSoftmaxWithLoss,
        adaptive_loss,
        kwargs={
            "in_features": features,
            "n_classes": classes,
            "cutoffs": cutoffs,
            "div_value": 2.0,
        },
    )
    labels = torch.tensor([5, 0, 3, 1, 6, 2])
    main = given(loss, (batch, features), _labels((batch,), classes), head_bias=True)
    yield replace(main, xfail=[MIXES_DTYPES, SUM_OVERFLOWS], mixes_batch=False)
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
