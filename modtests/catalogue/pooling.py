"""Pooling over fixed and adaptive windows, and unpooling, in one to three dimensions."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from modtests import Case, State, Xfail
from modtests.catalogue._variants import edge, known_fault, refusal, variant
from modtests.catalogue._windows import Windows, adaptive, fitting, per_axis, slide
from modtests.inputs import Maker, constant, distinct, normal, positive, uniform

# Each axis has options of its own, and the first leaves a rest for ceil_mode to cover.
SIZES = (6, 5, 4)
KERNEL = (3, 2, 2)
STRIDE = (2, 3, 1)
PADDING = (1, 0, 1)

OVERHANG = Xfail(
    "forward",
    "torch scales up the sum of a window that hangs over the edge, as if the window were full",
    match="output differs",
)
HALF_SUM = Xfail(
    "forward",
    "on the CPU, torch adds up a 3d window in float16, and overflows where the mean would not",
    dtype=torch.float16,
    backend=("cpu", "sim"),
    match="actual inf",
)


def sliding(dims: int, m: State, x: Tensor) -> Windows:
    kernel, stride, padding = _geometry(m, dims)
    fit = partial(fitting, ceil_mode=m.option("ceil_mode", False))
    sizes, dilation = x.shape[-dims:], per_axis(m.option("dilation", 1), dims)
    return Windows(sizes, list(map(fit, sizes, kernel, stride, padding, dilation)))


def adapted(dims: int, m: State, x: Tensor) -> Windows:
    sizes, counts = x.shape[-dims:], per_axis(m.option("output_size"), dims)
    axes = [adaptive(size, count or size) for size, count in zip(sizes, counts, strict=True)]
    return Windows(sizes, axes)


def largest(windows: Windows, x: Tensor) -> tuple[Tensor, Tensor]:
    """Each window's largest value, and its index among the flattened axes."""
    values, place = windows.read(x, -math.inf).max(-1)
    indices = windows.index[torch.arange(len(windows.index)), place]
    return windows.arrange(values), windows.arrange(indices)


def max_pool(lay_out: Callable[..., Windows], dims: int, m: State, x: Tensor) -> Any:
    values, indices = largest(lay_out(dims, m, x), x)
    return (values, indices) if m.option("return_indices", False) else values


def avg_pool(lay_out: Callable[..., Windows], dims: int, m: State, x: Tensor) -> Tensor:
    windows = lay_out(dims, m, x)
    counted = windows
    if m.option("padding", 0) and m.option("count_include_pad", True):
        # Padding counts, but not what ceil_mode adds behind it.
        kernel, stride, padding = _geometry(m, dims)
        padded = [size + 2 * p for size, p in zip(windows.sizes, padding, strict=True)]
        axes = map(slide, windows.counts, kernel, stride, [0] * dims, [1] * dims)
        counted = Windows(padded, list(axes))
    divisor = m.option("divisor_override", None) or (counted.index != counted.outside).sum(-1)
    return windows.arrange(windows.read(x).sum(-1) / divisor)


def lp_pool(dims: int, m: State, x: Tensor) -> Tensor:
    windows, p = sliding(dims, m, x), m.option("norm_type")
    if p == math.inf:
        return largest(windows, x.abs())[0]
    return windows.arrange(windows.read(x**p).sum(-1) ** (1 / p))


def max_unpool(
    dims: int, m: State, x: Tensor, indices: Tensor, output_size: list[int] | None = None
) -> Tensor:
    sizes = output_size or [
        (count - 1) * s - 2 * p + k
        for count, k, s, p in zip(x.shape[-dims:], *_geometry(m, dims), strict=True)
    ]
    blank = x.new_zeros(*x.shape[:-dims], *sizes[-dims:])
    filled = blank.flatten(-dims).scatter(-1, indices.flatten(-dims), x.flatten(-dims))
    return filled.reshape(blank.shape)


def _geometry(m: State, dims: int) -> list[tuple[int, ...]]:
    kernel = m.option("kernel_size")
    options = kernel, m.option("stride", kernel), m.option("padding", 0)
    return [per_axis(option, dims) for option in options]


def cases() -> Iterator[Case]:
    for dims in 1, 2, 3:
        for family in _max_cases, _avg_cases, _lp_cases, _adaptive_cases, _unpool_cases:
            yield from family(dims)


def _main_case(name: str, dims: int, reference: Callable[..., Any], **options: Any) -> Case:
    return Case(
        getattr(nn, f"{name}{dims}d"),
        kwargs=options,
        inputs=[distinct((2, 2, *SIZES[:dims]))],
        reference=partial(reference, dims),
        modes_differ=False,
        keeps_channels_last=True if dims == 2 else None,
    )


def _unbatched_and_empty(case: Case, dims: int) -> Iterator[Case]:
    yield edge(case, distinct((2, *SIZES[:dims])))
    yield edge(case, (0, 2, *SIZES[:dims]))


def _padded_cases(case: Case, dims: int) -> Iterator[Case]:
    """What max and average pooling share."""
    yield case
    yield variant(case, kernel_size=2)
    yield from _unbatched_and_empty(case, dims)
    # The window that ceil_mode would add starts in the padding, and is dropped.
    yield edge(case, *case.inputs, kernel_size=3, stride=4, padding=1)
    yield refusal(case, RuntimeError, "at most half", *case.inputs, padding=4)
    small = replace(case, kwargs={"kernel_size": 7})
    yield refusal(small, RuntimeError, "too small|smaller than|output size", *case.inputs)


def _max_cases(dims: int) -> Iterator[Case]:
    case = _main_case(
        "MaxPool",
        dims,
        partial(max_pool, sliding),
        kernel_size=KERNEL[:dims],
        stride=STRIDE[:dims],
        padding=PADDING[:dims],
        dilation=(2, 1, 2)[:dims],
        return_indices=True,
        ceil_mode=True,
    )
    yield from _padded_cases(case, dims)
    # Padding must lose even against these. Without a gradient, MaxPool1d has another kernel.
    low = constant(uniform((2, 2, *SIZES[:dims]), -6e4, -1e4))
    yield edge(case, low, return_indices=False)


def _avg_cases(dims: int) -> Iterator[Case]:
    case = _main_case(
        "AvgPool",
        dims,
        partial(avg_pool, sliding),
        kernel_size=KERNEL[:dims],
        stride=STRIDE[:dims],
        padding=PADDING[:dims],
        ceil_mode=True,
    )
    yield from _padded_cases(case, dims)
    yield variant(case, **case.kwargs, count_include_pad=False)
    # The sum of a window overflows float16, and its mean does not.
    yield edge(case, uniform((1, 2, *SIZES[:dims]), 3e4, 6e4))
    if dims > 1:
        yield edge(case, *case.inputs, divisor_override=5)
        yield refusal(case, RuntimeError, "divisor must be not", *case.inputs, divisor_override=0)


def _lp_cases(dims: int) -> Iterator[Case]:
    shape = (2, 2, *SIZES[:dims])
    kernel = KERNEL[:dims] if dims > 1 else KERNEL[0]  # LPPool1d takes no tuple.
    case = _main_case(
        "LPPool", dims, lp_pool, norm_type=2, kernel_size=kernel, stride=STRIDE[:dims]
    )
    yield case
    yield variant(case, positive(shape), norm_type=1.5, kernel_size=2)
    yield from _unbatched_and_empty(case, dims)
    yield edge(case, normal(shape, std=20))
    if torch.__version__ >= "2.13":
        yield edge(case, *case.inputs, norm_type=math.inf)
    overhanging = edge(case, *case.inputs, ceil_mode=True)
    yield known_fault(overhanging, OVERHANG)
    # Where the window that hangs over holds only zeros, the rest of ceil_mode can be checked.
    fading = Maker(lambda: torch.randn(shape).index_fill(2, torch.tensor([4, 5]), 0), "zeros last")
    yield replace(overhanging, inputs=[constant(fading)])
    yield refusal(case, RuntimeError, "too small|smaller than", (2, 2, *[1] * dims))


def _adaptive_cases(dims: int) -> Iterator[Case]:
    # Windows that overlap, more windows than elements, and an axis that is kept.
    size = [(4,), (4, 7), (4, None, 3)][dims - 1]
    average = _main_case("AdaptiveAvgPool", dims, partial(avg_pool, adapted), output_size=size)
    maximum = _main_case(
        "AdaptiveMaxPool", dims, partial(max_pool, adapted), output_size=size, return_indices=True
    )
    for case in average, maximum:
        yield case
        yield variant(case, output_size=1)
        yield from _unbatched_and_empty(case, dims)
        yield refusal(case, (RuntimeError, ValueError), r"dimension|\dD tensor", SIZES[:dims])
    large = edge(average, uniform((1, 2, *SIZES[:dims]), 3e4, 6e4))
    yield replace(large, xfail=[HALF_SUM] if dims == 3 else [])


def _unpool_cases(dims: int) -> Iterator[Case]:
    counts = (3, 2, 3)[:dims]

    def inputs(*lead: int) -> list[Any]:
        # No index twice in a plane, since the winner would be arbitrary.
        def indices() -> Tensor:
            order = torch.rand(*lead, math.prod((5, 4, 3)[:dims])).argsort(-1)
            return order[..., : math.prod(counts)].reshape(*lead, *counts)

        return [(*lead, *counts), Maker(indices, "distinct indices")]

    case = Case(
        getattr(nn, f"MaxUnpool{dims}d"),
        kwargs={
            "kernel_size": KERNEL[:dims],
            "stride": (2, 3, 2)[:dims],
            "padding": PADDING[:dims],
        },
        inputs=inputs(2, 2),
        reference=partial(max_unpool, dims),
        modes_differ=False,
    )
    yield case
    yield variant(case, kernel_size=2)
    yield edge(case, *inputs(2))
    yield edge(case, *inputs(0, 2))
    for size in [6, 4, 5][:dims], [2, 2, 6, 4, 5][: 2 + dims]:
        yield replace(edge(case, *case.inputs), kw_inputs={"output_size": size})
    yield refusal(case, ValueError, "invalid output_size", *case.inputs, [99] * dims)
    yield refusal(case, RuntimeError, "int64", case.inputs[0], case.inputs[0])
