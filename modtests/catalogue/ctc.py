"""CTCLoss, a sum over every path that spells the target."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from modtests import Case, Dim, State, Xfail
from modtests.catalogue._gpus import CPU_AND_GPUS
from modtests.catalogue._reduction import each_reduction, loss_case, reduced, reduction_of
from modtests.catalogue._variants import edge, given, known_fault, refusal, unbatched, varied
from modtests.catalogue._weights import starting_at
from modtests.catalogue.softmax import log_shares
from modtests.inputs import Maker, constant, ids, literal, log_probabilities

Lengths = Tensor | Sequence[int]

BATCH, CLASSES, LABELS, SPARE_STEPS = Dim(3), Dim(3, min=2), Dim(2), Dim(1)
STEPS = 2 * LABELS - 1 + SPARE_STEPS
"""Enough for any target, with a blank between each two labels."""

ASSUMES_LOG_SOFTMAX = Xfail(
    "forward",
    "CTCLoss returns the gradient for the logits in place of log_probs",
    match="the gradient of inputs.0. differs",
)
IGNORES_STRIDE = Xfail(
    "layouts",
    "CTCLoss ignores the stride of joined targets in finding where each starts",
    dtype=(torch.float32, torch.float64),
    backend=CPU_AND_GPUS,
    match=r"(output|the gradient of inputs.0.) differs",
    when={"inputs[1]": "stepped"},
)


def _reached(emitted: Tensor, spelled: Tensor) -> Tensor:
    """The log-probability of all paths that are at a place, by step, sample and place.

    At each step a path stays, moves on by one, or jumps a blank between two labels that differ.
    """
    places = torch.arange(spelled.shape[1])
    sources = (places - torch.arange(3)[:, None]).clamp(min=-1)
    barred = (sources < 0) | ((spelled[:, sources] == spelled[:, None]) & (sources < places))
    reached = [emitted[0].masked_fill(places > 1, -math.inf)]
    for each in emitted[1:].unbind():
        reached.append(reached[-1][:, sources].masked_fill(barred, -math.inf).logsumexp(1) + each)
    return torch.stack(reached)


def _log_likelihoods(logs: Tensor, spelled: Tensor, steps: Tensor, lengths: Tensor) -> Tensor:
    """`spelled` has a blank before, between and after the labels.

    The gradient is the share of the paths through a step and place: those that lead there, times
    those that lead on. Taken so, it shows how rounding in the two long sums is magnified.
    """
    emitted = logs.gather(2, spelled.expand(len(logs), -1, -1))
    fixed, samples = emitted.detach(), torch.arange(len(spelled))[:, None]
    steps_left = steps[:, None] - 1 - torch.arange(len(logs))[:, None, None]
    places_left = 2 * lengths[:, None] - torch.arange(spelled.shape[1])
    mirror = steps_left.clamp(min=0), samples, places_left.clamp(min=0)
    both = torch.cat([fixed, fixed[mirror]], 1), torch.cat([spelled, spelled[mirror[1:]]])
    there, back = _reached(*both).chunk(2, 1)
    onward = back[mirror].masked_fill((steps_left < 0) | (places_left < 0), -math.inf)
    last = there[steps - 1, samples[:, 0]]
    total = last.masked_fill((places_left < 0) | (places_left > 1), -math.inf).logsumexp(1)
    shares = (there + onward - fixed - total[:, None]).exp()
    used = shares > 0
    return total + (torch.where(used, shares, 0) * torch.where(used, emitted - fixed, 0)).sum(
        (0, 2)
    )


def ctc(
    m: State, logs: Tensor, targets: Tensor, steps: Lengths, lengths: Lengths, surplus: bool = False
) -> Tensor:
    """With `surplus`, the gradient is too large by exp(logs), as torch's is."""
    steps, lengths = torch.as_tensor(steps), torch.as_tensor(lengths)
    if logs.dim() == 2:
        return ctc(m, logs[:, None], targets, steps[None], lengths[None], surplus).reshape(())
    places = torch.arange(int(lengths.max()))
    if targets.dim() == 1:
        starts = lengths.cumsum(0) - lengths
        targets = targets[(starts[:, None] + places).clamp(max=len(targets) - 1)]
    spelled = places.new_full((len(lengths), 2 * len(places) + 1), m.option("blank", 0))
    spelled[:, 1::2] = targets[:, places]
    losses = -_log_likelihoods(logs, spelled, steps, lengths)
    if surplus:
        counted = logs.exp().sum(2) * (torch.arange(len(logs))[:, None] < steps)
        losses = losses + starting_at(counted, 0.0).sum(0)
    if m.option("zero_infinity", False):
        losses = losses.masked_fill(losses.isinf(), 0)
    return reduced(m, losses / lengths.clamp(min=1) if reduction_of(m) == "mean" else losses)


def ctc_of_logits(m: State, logits: Tensor, *rest: Any) -> Tensor:
    return ctc(m, log_shares(logits, -1), *rest)


class _AfterLogSoftmax(nn.CTCLoss):
    """CTCLoss as it is used, which is where finite differences can confirm its gradient."""

    def forward(self, log_probs: Tensor, *rest: Any, **named: Any) -> Tensor:
        return super().forward(log_probs.log_softmax(-1), *rest, **named)


def _on_logits(case: Case) -> Case:
    return replace(case, factory=_AfterLogSoftmax, name="CTCLoss", reference=ctc_of_logits)


def _lengths() -> Tensor:
    """The targets have, in turn, all the labels, half of them, and none."""
    return (2 - torch.arange(BATCH) % 3) * LABELS // 2


def _steps() -> Tensor:
    return 2 * _lengths() + SPARE_STEPS - (_lengths() > 0).long()


def _free(loss: Case) -> Iterator[Case]:
    """With sizes that can change, since every target is sure to fit."""
    shape, ends = (STEPS, BATCH, CLASSES), (Maker(_steps, "steps"), Maker(_lengths, "lengths"))
    padded = ids((BATCH, LABELS), CLASSES, low=1)
    joined = Maker(
        lambda: 1 + torch.arange(int(_lengths().sum())) // 2 % (CLASSES - 1), "joined targets"
    )
    yield varied(edge(loss, log_probabilities(shape), padded, *ends))
    # Logits, unlike log-probabilities, may take any value.
    unreduced = edge(_on_logits(loss), shape, joined, *ends, reduction="none")
    yield replace(varied(unreduced), xfail=[IGNORES_STRIDE])


def cases() -> Iterator[Case]:
    loss = loss_case(nn.CTCLoss, partial(ctc, surplus=True), derivatives=0, batch_dim=None)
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

    yield from _free(loss)

    plain = given(loss, *padded)
    yield replace(_on_logits(plain), derivatives=1, only=["grad"])
    yield known_fault(replace(plain, reference=ctc), ASSUMES_LOG_SOFTMAX)
    yield refusal(loss, RuntimeError, "blank must be in label range", *padded, blank=3)
    yield refusal(loss, RuntimeError, "at most 4", *padded[:2], literal((5, 3, 4)), lengths)
