"""The `reduction` option of the losses, and the two deprecated flags that it replaced."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from modtests import Case, State, Xfail
from modtests.catalogue._variants import (
    KERNEL_CHECKS,
    VARIED_CHECKS,
    edge,
    expecting,
    given,
    refusal,
)


def reduction_of(m: State) -> str:
    size_average, reduce = m.option("size_average", None), m.option("reduce", None)
    if size_average is None and reduce is None:
        return str(m.option("reduction", "mean"))
    if reduce is False:
        return "none"
    return "sum" if size_average is False else "mean"


def reduced(m: State, losses: Tensor, count: Tensor | None = None) -> Tensor:
    """Apply the reduction. A mean divides by `count`, by default the number of losses."""
    match reduction_of(m):
        case "none":
            return losses
        case "sum":
            return losses.sum()
        case _:
            return losses.sum() / (losses.numel() if count is None else count)


def loss_case(
    factory: Callable[..., torch.nn.Module], reference: Callable[..., Any], **traits: Any
) -> Case:
    """What the cases of one loss share. `given` makes them from it."""
    return Case(factory, reference=reference, modes_differ=False, mixes_batch=True, **traits)


def each_reduction(case: Case, *of_mean: Xfail) -> Iterator[Case]:
    """`case` under every way to ask for a reduction, and under a name that is none.

    The faults `of_mean` are those of `case` alone.
    """
    yield expecting(case, *of_mean)
    unreduced = given(case, *case.inputs, reduction="none")
    yield replace(unreduced, only=(*KERNEL_CHECKS, "batch_independence"), mixes_batch=False)
    # A sum takes the mean's path, so varying it would find nothing new.
    plain = [check for check in KERNEL_CHECKS if check not in VARIED_CHECKS]
    yield replace(given(case, *case.inputs, reduction="sum"), only=plain)
    if "size_average" in inspect.signature(case.factory).parameters:
        # The flags only choose one of the three in Python, so two dtypes say it all.
        flagged = replace(case, dtypes=(torch.float32, torch.float64))
        yield edge(flagged, *case.inputs, size_average=False)
        yield edge(flagged, *case.inputs, reduce=False)
    yield refusal(case, ValueError, "median is not", *case.inputs, reduction="median")
