"""Logistic losses, in which each output answers yes or no, and the KL divergence."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn

from modtests import Case, Dim, State, Xfail
from modtests.catalogue._gpus import GPUS
from modtests.catalogue._reduction import each_reduction, loss_case, reduced, reduction_of
from modtests.catalogue._variants import edge, given, known_fault, refusal, unbatched, varied
from modtests.catalogue.activations import LOG_OF_ZERO, log1p_exp
from modtests.inputs import constant, log_probabilities, normal, positive, probabilities, signs

CLASSES = Dim(4)
SHAPE = (3, CLASSES)
EMPTY = (0, 4)
HUGE = normal(SHAPE, std=300)
SHARES = probabilities(SHAPE)

OVERFLOWS = Xfail(
    "forward", "SoftMarginLoss overflows to inf where the loss is just -y * x", match="inf|nan"
)
OVERFLOWS_ON = [
    Xfail(
        ("values", "*"),
        OVERFLOWS.reason,
        when={"values": values, "batch": 64},
        dtype=dtypes,
        match=r"expected -?\d.*actual (-?inf|nan)",
    )
    for values, dtypes in [
        ("huge", (torch.float16, torch.bfloat16, torch.float32)),
        ("vast", (torch.float64,)),
    ]
]
INFINITIES_CANCEL = Xfail(
    "values",
    "BCEWithLogitsLoss subtracts inf from inf on a logit of -inf",
    when={"values": "-inf"},
    match="expected inf, actual nan",
)
BANNED = Xfail(
    ("autocast", "*"),
    "as documented, a GPU's autocast refuses BCELoss",
    backend=("sim", *GPUS),
    raises=RuntimeError,
    match="unsafe to autocast",
)


def bce(m: State, x: Tensor, y: Tensor) -> Tensor:
    yes, no = x.log().clamp(min=-100), (1 - x).log().clamp(min=-100)
    return reduced(m, -m.option("weight", 1) * (y * yes + (1 - y) * no))


def bce_with_logits(m: State, x: Tensor, y: Tensor) -> Tensor:
    """torch takes log(1 + exp(x)) as x + log(1 + exp(-x)), which cancels for a negative x.

    With the loss written in the same way, the tolerance rule sees what that loses.
    """
    share = 1 + (m.option("pos_weight", 1) - 1) * y
    losses = torch.where(x == -torch.inf, 0, (1 - y) * x) + share * log1p_exp(-x)
    return reduced(m, m.option("weight", 1) * losses)


def multilabel_soft_margin(m: State, x: Tensor, y: Tensor) -> Tensor:
    losses = y * log1p_exp(-x) + (1 - y) * log1p_exp(x)
    return reduced(m, (m.option("weight", 1) * losses).mean(-1))


def soft_margin(m: State, x: Tensor, y: Tensor) -> Tensor:
    return reduced(m, log1p_exp(-y * x))


def kl_div(m: State, x: Tensor, y: Tensor) -> Tensor:
    if m.option("log_target", False):
        losses = y.exp() * (y - x)
    else:
        losses = y * (torch.where(y > 0, y, 1.0).log() - x)
    if reduction_of(m) == "batchmean":
        return losses.sum() / len(x)
    return reduced(m, losses)


def cases() -> Iterator[Case]:
    yield from _bce()
    yield from _on_logits()
    yield from _soft_margin()
    yield from _kl_div()


def _bce() -> Iterator[Case]:
    loss = loss_case(nn.BCELoss, bce)
    certain = [constant(torch.tensor(row)) for row in ([0.0, 0, 1, 1], [0.0, 1, 0, 1])]
    yield from each_reduction(given(loss, SHARES, SHARES, weight=positive((CLASSES,))), BANNED)
    yield edge(loss, SHARES, SHARES)
    yield edge(loss, EMPTY, EMPTY, reduction="sum")
    yield unbatched(loss, *certain, reduction="none")
    yield unbatched(loss, probabilities(()), probabilities(()), reduction="none")
    yield refusal(loss, ValueError, "target size", SHARES, probabilities((3, 1)))


def _on_logits() -> Iterator[Case]:
    single = loss_case(nn.BCEWithLogitsLoss, bce_with_logits, xfail=[INFINITIES_CANCEL])
    multiple = loss_case(nn.MultiLabelSoftMarginLoss, multilabel_soft_margin)
    weight = positive((CLASSES,))
    weighted = given(single, SHAPE, SHARES, weight=weight, pos_weight=weight)
    yield from each_reduction(weighted, LOG_OF_ZERO)
    yield from each_reduction(given(multiple, SHAPE, SHARES, weight=weight), LOG_OF_ZERO)
    yield varied(edge(single, SHAPE, SHARES))
    yield edge(multiple, SHAPE, SHARES)
    for loss in (single, multiple):
        yield edge(loss, HUGE, SHARES, reduction="none")
        yield edge(loss, EMPTY, EMPTY, reduction="sum")
    yield unbatched(single, (), probabilities(()), reduction="none")
    yield unbatched(multiple, (4,), probabilities((4,)), reduction="none")
    yield refusal(single, ValueError, "Target size", SHAPE, (3, 1))
    yield refusal(multiple, RuntimeError, "must match the size", SHAPE, (3, 5))


def _soft_margin() -> Iterator[Case]:
    loss = loss_case(nn.SoftMarginLoss, soft_margin)
    yield from each_reduction(replace(given(loss, SHAPE, signs(SHAPE)), xfail=OVERFLOWS_ON))
    yield edge(loss, EMPTY, constant(EMPTY), reduction="sum")
    yield unbatched(loss, (), signs(()), reduction="none")
    yield known_fault(given(loss, normal(SHAPE, mean=100), signs(SHAPE)), OVERFLOWS)
    yield refusal(loss, RuntimeError, "must match the size", SHAPE, signs((3, 5)))


def _kl_div() -> Iterator[Case]:
    loss = loss_case(nn.KLDivLoss, kl_div)
    logs = log_probabilities(SHAPE)
    yield from each_reduction(given(loss, logs, SHARES))
    overflows = Xfail(
        "sizes",
        "batchmean rounds the whole sum to float16 before it divides by the batch",
        when={"batch": 2**19},
        dtype=torch.float16,
        match="output differs.*actual inf",
    )
    per_sample = given(loss, logs, logs, log_target=True, reduction="batchmean")
    yield replace(per_sample, xfail=[overflows])
    yield edge(loss, HUGE, constant(torch.eye(*SHAPE)), reduction="none")
    yield edge(loss, EMPTY, EMPTY, reduction="sum")
    yield unbatched(loss, (), probabilities(()), reduction="none")
    yield refusal(loss, RuntimeError, "must match the size", logs, (3, 5))
