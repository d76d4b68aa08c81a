"""CTCLoss, held to its definition: a sum over every path that spells the target."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby, product
from typing import Any

import torch
from torch import Tensor, nn

from modtests import Case, State, Xfail
from modtests.catalogue._reduction import each_reduction, loss_case, reduced, reduction_of
from modtests.catalogue._variants import edge, given, known_fault, refusal, unbatched
from modtests.catalogue.softmax import log_shares
from modtests.inputs import Maker, constant, literal, log_probabilities

Lengths = Tensor | Sequence[int]

ASSUMES_LOG_SOFTMAX = Xfail(
    "forward",
    "CTCLoss returns the gradient for the logits in place of log_probs",
    match="the gradient of inputs.0. differs",
)


@cache
def _paths(steps: int, classes: int, blank: int, labels: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The paths that give `labels` once repeats are merged and blanks are dropped."""
    return [
        path
        for path in product(range(classes), repeat=steps)
        if tuple(label for label, _ in groupby(path) if label != blank) == labels
    ]


def _one_sequence(m: State, logs: Tensor, labels: Tensor) -> Tensor:
    steps, classes = logs.shape
    paths = _paths(steps, classes, m.option("blank", 0), tuple(labels.tolist()))
    if not paths:
        return logs.new_tensor(0.0 if m.option("zero_infinity", False) else math.inf)
    return -logs[torch.arange(steps), torch.tensor(paths)].sum(1).logsumexp(0)


def ctc(m: State, logs: Tensor, targets: Tensor, steps: Lengths, lengths: Lengths) -> Tensor:
    steps, lengths = torch.as_tensor(steps), torch.as_tensor(lengths)
    if logs.dim() == 2:
        return ctc(m, logs[:, None], targets, steps[None], lengths[None]).reshape(())
    rows = targets.split(lengths.tolist()) if targets.dim() == 1 else targets.unbind()
    losses = torch.stack(
        [_one_sequence(m, logs[: steps[n], n], row[: lengths[n]]) for n, row in enumerate(rows)]
    )
    return reduced(m, losses / lengths.clamp(min=1) if reduction_of(m) == "mean" else losses)


def ctc_of_logits(m: State, logits: Tensor, *rest: Any) -> Tensor:
    """On log-probabilities, the same value as `ctc` with the gradient that torch gives."""
    return ctc(m, log_shares(logits, -1), *rest)


class _AfterLogSoftmax(nn.CTCLoss):
    """CTCLoss as it is used, which is where finite differences can confirm its gradient."""

    def forward(self, log_probs: Tensor, *rest: Any, **named: Any) -> Tensor:
        return super().forward(log_probs.log_softmax(-1), *rest, **named)


def cases() -> Iterator[Case]:
    loss = loss_case(nn.CTCLoss, ctc_of_logits, derivatives=0, batch_dim=None)
    logs = log_probabilities((4, 3, 3))
    steps, lengths = literal((4, 3, 4)), literal((2, 1, 3))
    padded = [logs, torch.tensor([[1, 1, 2], [2, 1, 1], [1, 2, 1]]), steps, lengths]
    yield from each_reduction(given(loss, *padded))

    # Targets end to end, one of them empty, and lengths as tensors.
    joined = [logs, torch.tensor([0, 1, 1]), torch.tensor([4, 2, 3]), torch.tensor([2, 0, 1])]
    yield edge(loss, *joined, blank=2)

    # 1, 1, 1 needs five steps, with the blanks between.
    too_long = [torch.tensor([[1, 2, 2], [2, 1, 1], [1, 1, 1]]), steps, lengths]
    yield edge(loss, logs, *too_long, zero_infinity=True)
    yield edge(loss, constant(logs), *too_long, reduction="none")

    peaked = Maker(lambda: (torch.randn(4, 3, 3).double() * 30).log_softmax(-1), "peaked (4, 3, 3)")
    yield edge(loss, constant(peaked), *padded[1:], reduction="none")
    single = [log_probabilities((4, 3)), torch.tensor([2, 1]), torch.tensor(4), torch.tensor(2)]
    yield unbatched(loss, *single, reduction="none")

    plain = given(loss, *padded)
    yield replace(plain, factory=_AfterLogSoftmax, name="CTCLoss", derivatives=1, only=["grad"])
    yield known_fault(replace(plain, reference=ctc), ASSUMES_LOG_SOFTMAX)
    yield refusal(loss, RuntimeError, "blank must be in label range", *padded, blank=3)
    yield refusal(loss, RuntimeError, "at most 4", *padded[:2], literal((5, 3, 4)), lengths)
