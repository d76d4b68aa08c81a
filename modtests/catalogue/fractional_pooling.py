"""Max pooling over pseudo-random windows, after Graham's "Fractional Max-Pooling" (2014)."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from modtests import Case, State
from modtests.catalogue._chance import margin
from modtests.catalogue._variants import edge, refusal, variant
from modtests.catalogue._windows import Windows, per_axis
from modtests.catalogue.pooling import largest
from modtests.inputs import Maker, distinct

# The windows change only where a draw crosses a multiple of 1/15, at the sizes used here.
DRAWS = [(i + 0.5) / 15 for i in range(15)]

Starts = tuple[int, ...]


def starts(size: int, kernel: int, count: int, draw: float) -> Starts:
    """Where the windows of one axis start, for a draw from [0, 1)."""
    step = (size - kernel) / max(count - 1, 1)
    return *(int((i + draw) * step) - int(draw * step) for i in range(count - 1)), size - kernel


def fractional_max_pool(dims: int, m: State, x: Tensor) -> Any:
    sizes, kernel = x.shape[-dims:], per_axis(m.option("kernel_size"), dims)
    if ratio := m.option("output_ratio", None):
        counts = tuple(int(size * r) for size, r in zip(sizes, per_axis(ratio, dims), strict=True))
    else:
        counts = per_axis(m.option("output_size"), dims)
    planes = x.reshape(-1, *sizes)
    if (draws := m.option("_random_samples", None)) is None:
        values, indices = _as_observed(m, planes, kernel, counts)
    else:
        values, indices = _as_drawn(draws, planes, kernel, counts)
    shape = (*x.shape[:-dims], *counts)
    values, indices = values.reshape(shape), indices.reshape(shape)
    return (values, indices) if m.option("return_indices", False) else values


def _pool(x: Tensor, kernel: Sequence[int], layout: Sequence[Starts]) -> tuple[Tensor, Tensor]:
    axes = [[range(at, at + k) for at in axis] for k, axis in zip(kernel, layout, strict=True)]
    return largest(Windows(x.shape[-len(kernel) :], axes), x)


def _as_drawn(
    draws: Tensor, planes: Tensor, kernel: Sequence[int], counts: Sequence[int]
) -> list[Tensor]:
    """Pool each plane by its own draws. In two dimensions, torch takes the width's first."""
    rows = (draws.flip(-1) if len(kernel) == 2 else draws).flatten(0, 1).tolist()
    pooled = [
        _pool(plane, kernel, list(map(starts, plane.shape, kernel, counts, row)))
        for plane, row in zip(planes, rows, strict=True)
    ]
    return [torch.stack(part) for part in zip(*pooled, strict=True)]


def _as_observed(
    m: State, planes: Tensor, kernel: Sequence[int], counts: Sequence[int]
) -> list[Tensor]:
    """Pool by every possible layout, and keep for each plane the one nearest to the module's."""
    possible = [
        Counter(starts(*axis, draw) for draw in DRAWS)
        for axis in zip(planes.shape[1:], kernel, counts, strict=True)
    ]
    layouts = list(product(*possible))
    pooled = [_pool(planes, kernel, layout) for layout in layouts]
    values, indices = (torch.stack(part) for part in zip(*pooled, strict=True))
    observed = m.observed[0] if m.option("return_indices", False) else m.observed
    errors = (values.detach() - observed.reshape(values.shape[1:])).abs().flatten(2).sum(-1)
    for layout, fits in zip(layouts, errors == errors.amin(0), strict=True):
        chance = math.prod(axis[at] / len(DRAWS) for axis, at in zip(possible, layout, strict=True))
        # Several layouts may fit one plane, so only too few is evidence.
        if (share := float(fits.double().mean())) < chance - margin(len(planes)):
            raise AssertionError(
                f"Windows start at {layout} in {share:.3f} of the planes, not in {chance:.3f}."
            )
    chosen = errors.argmin(0), torch.arange(len(planes))
    return [values[chosen], indices[chosen]]


def cases() -> Iterator[Case]:
    for dims in 2, 3:
        yield from _cases_of(dims)


def _cases_of(dims: int) -> Iterator[Case]:
    sizes, kernel = (7, 6, 5)[:dims], (2, 3, 2)[:dims]
    # Eighths are exact in every dtype, so that all agree on the windows.
    eighths = torch.tensor([[[2, 0, 4], [0, 3, 7]], [[5, 4, 1], [7, 6, 3]]])[..., :dims] / 8
    case = Case(
        getattr(nn, f"FractionalMaxPool{dims}d"),
        kwargs={"kernel_size": kernel, "output_size": 3, "return_indices": True},
        inputs=[distinct((2, 2, *sizes))],
        reference=partial(fractional_max_pool, dims),
        modes_differ=False,
        random_in_eval=True,
    )
    yield case
    ratio = (0.45, 0.55, 0.45)[:dims]
    drawn = Maker(eighths.clone, "eighths")
    yield variant(case, kernel_size=kernel, output_ratio=ratio, _random_samples=drawn)
    yield edge(case, distinct((2, *sizes)))
    yield edge(case, (0, 2, *sizes))
    many = edge(case, (32, 64, *(4, 4, 2)[:dims]), kernel_size=1, output_size=(3, 3, 1)[:dims])
    yield replace(many, dtypes=(torch.float32,))
    yield refusal(case, ValueError, "either an output size", output_size=None)
    yield refusal(case, ValueError, "only one of", output_ratio=0.5)
    yield refusal(case, ValueError, "between 0 and 1", output_size=None, output_ratio=1.5)
    yield refusal(case, RuntimeError, "too large", *case.inputs, output_size=7)
