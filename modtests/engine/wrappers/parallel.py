"""Two ranks of DistributedDataParallel, and the same calls made apart."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import torch
from torch import Tensor, nn

from modtests.engine.faults import Fault, Unchecked
from modtests.engine.numbers.compare import Comparison
from modtests.engine.trials.runs import GRADIENT, Values
from modtests.engine.trials.threads import one_thread
from modtests.engine.trials.trial import Trial
from modtests.engine.variations.sizes import BATCH, free_sizes, resized
from modtests.engine.wrappers import ranks
from modtests.engine.wrappers.rank import IS_RANK
from modtests.engine.wrappers.ranks import RankLost as RankLost
from modtests.engine.wrappers.ranks import RankRaised as RankRaised
from modtests.engine.wrappers.steps import Buffers, Gradients, Job, Step

_CANNOT_SEND = "it cannot be run in another process"

STEPS = 2
"""Buffers that the first step makes are broadcast in the second."""

_TO_START = 600.0
_TO_TRAIN = 60.0
"""Seconds, on top of 50 times what the steps take apart."""


@dataclass(frozen=True)
class Apart:
    """Each rank's steps, taken in this process by a module of its own."""

    trial: Trial
    steps: tuple[tuple[Step, ...], ...]
    gradients: tuple[list[Gradients], ...]
    """By rank and step."""
    unlike: list[str]
    """The buffers that have another shape on each rank, after a step."""
    seconds: float

    @cached_property
    def unused(self) -> list[str]:
        """The parameters that get no gradient in some call."""
        calls = [each for rank in self.gradients for each in rank]
        return [name for name in calls[0] if any(each.get(name) is None for each in calls)]

    def mean(self, step: int) -> Values:
        first, second = (rank[step] for rank in self.gradients)
        arrived = {n: [x for x in (first[n], second.get(n)) if x is not None] for n in first}
        return {GRADIENT + name: sum(each) / 2 for name, each in arrived.items() if each}


def apart(trial: Trial) -> Apart:
    """Rank 1 has longer inputs than rank 0, and a larger batch, as far as the module takes them."""
    for longer in _ways_to_lengthen(trial):
        with contextlib.suppress(Exception):
            return taking(trial, (_steps(trial, 0, Trial.but), _steps(trial, 1, longer)))
    raise Unchecked("two plain steps fail, which is for `forward` and `calls` to report")


def taking(
    trial: Trial, steps: tuple[tuple[Step, ...], ...], shared: Sequence[Buffers] = ()
) -> Apart:
    """After each step, both ranks take over its `shared` buffers, if there are any."""
    start, twins = time.perf_counter(), (trial.build(), trial.build())
    gradients: tuple[list[Gradients], ...] = ([], [])
    unlike: dict[str, None] = {}
    with one_thread():  # As in a rank, so that sums are taken in the same order.
        for number, pair in enumerate(zip(*steps, strict=True)):
            for module, step, made in zip(twins, pair, gradients, strict=True):
                made.append(step.take(trial, module))
            first, second = ({n: x.shape for n, x in each.named_buffers()} for each in twins)
            unlike |= {name: None for name in first | second if first.get(name) != second.get(name)}
            for module in twins if shared else ():
                _take_over(module, shared[number])
    return Apart(trial, steps, gradients, list(unlike), time.perf_counter() - start)


def together(alone: Apart) -> tuple[list[list[Values]], list[Buffers]]:
    """The gradients by step and rank, and the buffers that each step leaves on rank 0.

    It raises `RankRaised` or `RankLost` if a rank fails.
    """
    if not (torch.distributed.is_available() and torch.distributed.is_gloo_available()):
        raise Unchecked("this torch has no gloo")
    if IS_RANK in os.environ:
        raise Unchecked("this process is a rank itself")
    try:
        pair = _prepared(alone)
    except RankRaised as failure:
        raise Unchecked(_CANNOT_SEND, error=failure.raised.error) from None
    except Fault:
        raise Unchecked("a new process computes other gradients than this one") from None
    except Exception as error:
        raise Unchecked(_CANNOT_SEND, error=error) from None
    answers = pair.ask([("together",)] * 2, _TO_TRAIN + 50 * alone.seconds)
    gradients = [[_named(each) for each, _ in step] for step in zip(*answers, strict=True)]
    return gradients, [buffers for _, buffers in answers[0]]


def _prepared(alone: Apart) -> ranks.Pair:
    """Each rank has taken its steps alone, as this process did, and has joined the other."""
    case = replace(alone.trial.case, reference=None, checks=(), xfail=())
    trial = replace(alone.trial, case=case, with_dims=None, remarks=[], tried=set(), known=())
    jobs = [
        ranks.parcel(Job(trial, steps, rank, bool(alone.unused), torch.get_default_dtype()))
        for rank, steps in enumerate(alone.steps)
    ]
    pair, seconds = ranks.pair(), _TO_START + 50 * alone.seconds
    theirs = pair.ask([(job,) for job in jobs], seconds)
    comparison = Comparison(trial, "", rounded=2)
    for there, here in zip(theirs, alone.gradients, strict=True):
        for actual, expected in zip(there, here, strict=True):
            comparison.require(_named(actual), _named(expected))
    pair.ask([("join", pair.new_store())] * 2, _TO_TRAIN)
    return pair


def _named(gradients: Gradients) -> Values:
    return {GRADIENT + name: each for name, each in gradients.items() if each is not None}


def _steps(trial: Trial, rank: int, resize: Callable[[Trial], Trial]) -> tuple[Step, ...]:
    """Each call has its own inputs and its own noise."""
    calls = [resize(replace(trial, draw=2 * step + rank)) for step in range(STEPS)]
    return tuple(Step(each.inputs(), frozenset(each.drawn.varying), each.draw) for each in calls)


def _ways_to_lengthen(trial: Trial) -> Iterator[Callable[[Trial], Trial]]:
    free = [each for each in free_sizes(trial.declared).values() if not each.is_argument]
    dims = {each.name: each.near(each.own + 2) for each in free if each.dim}
    every = {each.name: each.near(each.own + 1) for each in free} | dims
    if all(each.name == BATCH for each in free):
        yield lambda each: _lengthened(resized(each, every))
    for sizes in (every, dims, {}):
        yield partial(resized, sizes=sizes)


def _lengthened(trial: Trial) -> Trial:
    """Without a `Dim`, a length is guessed: the first dimension of the input that is no batch."""
    axis = int(trial.case.batch_dim == 0)
    length = next(iter(trial.drawn.inputs.tensors().values())).shape[axis]

    def lengthen(_: str, tensor: Tensor) -> Tensor:
        if tensor.shape[axis : axis + 1] != (length,):
            return tensor
        return tensor.index_select(axis, torch.arange(length + 2) % length)

    return trial.with_each_input(lengthen)


@torch.no_grad()
def _take_over(module: nn.Module, theirs: Buffers) -> None:
    for name, buffer in module.named_buffers():
        if name in theirs and theirs[name].shape == buffer.shape:
            buffer.copy_(theirs[name])
