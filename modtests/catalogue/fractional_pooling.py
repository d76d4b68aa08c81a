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

from modtests import Case, Dim, State, Xfail
from modtests.catalogue._chance import margin
from modtests.catalogue._gpus import grid_limit
from modtests.catalogue._variants import edge, expecting, given, refusal, variant
from modtests.catalogue._windows import free_axes, per_axis
from modtests.devices.gaps import HALVES
from modtests.inputs import Maker, distinct

BATCH, CHANNELS = Dim(2), Dim(2)

TICKS = 120
"""A draw from [0, 1) is counted in so many parts, which keeps the windows free of rounding."""

DRAWS = range(4, TICKS, 8)
"""Where a case leaves the draws to the module, its windows change only at multiples of 1/15."""


def starts(size: int, kernel: int, count: int, draws: Tensor) -> Tensor:
    """(draw, window): where the windows of one axis start."""
    window, last = torch.arange(count), size - kernel
    at = (window * TICKS + draws[:, None]) * last // (TICKS * max(count - 1, 1))
    return torch.where(window < count - 1, at - at[:, :1], last)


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


def _pool(planes: Tensor, kernel: Sequence[int], layout: Sequence[Tensor]) -> list[Tensor]:
    """Values and indices. `layout` has the starts on each axis, for each plane or for all."""
    index = torch.zeros(1, 1, 1, dtype=torch.int64)  # (plane, window, place in it)
    for size, width, axis in zip(planes.shape[1:], kernel, layout, strict=True):
        covered = axis[:, None, :, None, None] + torch.arange(width)
        index = (index[:, :, None, :, None] * size + covered).flatten(3).flatten(1, 2)
    index = index.expand(len(planes), -1, -1)
    values, place = planes.flatten(1).gather(1, index.flatten(1)).reshape(index.shape).max(-1)
    return [values, index.gather(2, place[..., None])[..., 0]]


def _as_drawn(
    draws: Tensor, planes: Tensor, kernel: Sequence[int], counts: Sequence[int]
) -> list[Tensor]:
    """Pool each plane by its own draws. In two dimensions, torch takes the width's first."""
    ticks = ((draws.flip(-1) if len(kernel) == 2 else draws) * TICKS).round().to(torch.int64)
    layout = map(starts, planes.shape[1:], kernel, counts, ticks.flatten(0, 1).unbind(1))
    return _pool(planes, kernel, list(layout))


def _as_observed(
    m: State, planes: Tensor, kernel: Sequence[int], counts: Sequence[int]
) -> list[Tensor]:
    """Pool by every possible layout, and keep for each plane the one nearest to the module's."""
    possible = [
        Counter(map(tuple, starts(size, width, count, torch.tensor(DRAWS)).tolist()))
        for size, width, count in zip(planes.shape[1:], kernel, counts, strict=True)
    ]
    layouts = list(product(*possible))
    pooled = [_pool(planes, kernel, [torch.tensor([at]) for at in layout]) for layout in layouts]
    values, indices = (torch.stack(part) for part in zip(*pooled, strict=True))
    has_indices = m.option("return_indices", False)
    observed = (m.observed[0] if has_indices else m.observed).reshape(values.shape[1:])
    errors = (_finite(values.detach()) - _finite(observed)).abs().sum(-1)
    nearest = errors == errors.amin(0)
    rounding = 2 * torch.finfo(torch.bfloat16).eps  # The module draws in its input's dtype.
    for layout, fits in zip(layouts, nearest, strict=True):
        chance = math.prod(axis[at] / len(DRAWS) for axis, at in zip(possible, layout, strict=True))
        # Several layouts may fit one plane, so only too few is evidence.
        if (share := float(fits.double().mean())) < chance - margin(len(planes)) - rounding:
            raise AssertionError(
                f"Windows start at {layout} in {share:.3f} of the planes, not in {chance:.3f}."
            )
    if has_indices:  # They tell layouts apart where values repeat.
        misplaced = (indices != m.observed[1].reshape(observed.shape)).sum(-1)
        errors = torch.where(nearest, misplaced, math.inf)
    chosen = errors.argmin(0), torch.arange(len(planes))
    return [values[chosen], indices[chosen]]


def _finite(x: Tensor) -> Tensor:
    """With numbers of their own for NaN and the infinities, so that all have a distance."""
    return torch.where(x.isnan(), 2e30, x.clamp(-1e30, 1e30))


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
        inputs=[distinct((BATCH, CHANNELS, *sizes))],
        reference=partial(fractional_max_pool, dims),
        modes_differ=False,
        random_in_eval=True,
        xfail=[grid_limit("batch", channels=1)],
    )
    yield case
    ratio = (0.45, 0.55, 0.45)[:dims]
    drawn = Maker(
        lambda: eighths[torch.arange(BATCH) % 2][:, torch.arange(CHANNELS) % 2], "eighths"
    )
    yield variant(case, kernel_size=kernel, output_ratio=ratio, _random_samples=drawn)
    yield _long_axes(given(case, _random_samples=Maker(eighths[:1].clone, "eighths")), sizes)
    yield _many_windows(given(case, _random_samples=drawn), dims)
    yield edge(case, distinct((2, *sizes)))
    yield edge(case, (0, 2, *sizes))
    many = edge(case, (32, 64, *(4, 4, 2)[:dims]), kernel_size=1, output_size=(3, 3, 1)[:dims])
    yield replace(many, dtypes=(torch.float32,))
    yield refusal(case, ValueError, "either an output size", output_size=None)
    yield refusal(case, ValueError, "only one of", output_ratio=0.5)
    yield refusal(case, ValueError, "between 0 and 1", output_size=None, output_ratio=1.5)
    yield refusal(case, RuntimeError, "too large", *case.inputs, output_size=7)


def _long_axes(drawn: Case, sizes: tuple[int, ...]) -> Case:
    axes = free_axes(sizes, [width + 3 for width in drawn.kwargs["kernel_size"]])
    wide = {axis.name: axis.min for axis in axes} | {"width": 6566}
    single = replace(given(drawn, distinct((1, 2, *axes))), batch_dim=None, xfail=[])
    return _for_sizes(single, wide)


def _many_windows(drawn: Case, dims: int) -> Case:
    pairs, rest = Dim(1, name="pairs of outputs"), [1] * (dims - 1)
    rows = distinct((BATCH, CHANNELS, *[2] * len(rest), 3 * pairs + 2))
    many = given(drawn, rows, kernel_size=(*rest, 2), output_size=(*rest, 2 * pairs + 1))
    return _for_sizes(many, {pairs.name: 1024})


def _for_sizes(case: Case, failing: dict[str, int]) -> Case:
    """Its windows lie a whole number of halves apart, which float32 holds exactly at any size."""
    fault = Xfail(
        "sizes",
        "on the CPU, torch works out where the windows start in half precision",
        dtype=HALVES,
        backend=("cpu", "sim"),
        match=r"output\[[01]\] differs|INTERNAL ASSERT FAILED",
        when=failing,
    )
    return expecting(replace(case, only=["sizes"]), fault)
