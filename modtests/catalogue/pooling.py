"""Pooling over fixed and adaptive windows, and unpooling, in one to three dimensions."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from modtests import Case, Dim, State, Xfail
from modtests.catalogue._gpus import CPU_AND_GPUS, GPUS
from modtests.catalogue._variants import edge, expecting, known_fault, refusal, unvaried, variant
from modtests.catalogue._windows import Windows, adaptive, fitting, free_axes, per_axis, slide
from modtests.devices.gaps import HALVES
from modtests.inputs import Maker, constant, distinct, normal, positive, uniform

# Each axis has options of its own, and the first leaves a rest for ceil_mode to cover.
SIZES = (6, 5, 4)
KERNEL = (3, 2, 2)
STRIDE = (2, 3, 1)
PADDING = (1, 0, 1)
CHANNELS = Dim(2)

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
LONG_HALF_SUM = Xfail(
    "sizes",
    "on the CPU, torch adds up a 3d window in half precision",
    dtype=HALVES,
    backend=("cpu", "sim"),
    match="output differs",
    when={"depth": 4, "height": 1, "width": 16384, "outputs": 1, "channels": 4},
)
HALF_DIVISOR = Xfail(
    "sizes",
    "backward rounds the size of a window to float16, where 65,520 is infinite",
    dtype=torch.float16,
    backend=CPU_AND_GPUS,
    match=r"the gradient of inputs\[0\] differs.*actual -?0,",
    when={"window": 65_520},
)
VIEWS_ITS_INDICES = Xfail(
    ("layouts", "*"),
    "MaxUnpool's backward calls view() on the indices, which fails for a slice or a transpose",
    raises=RuntimeError,
    match="view size is not compatible",
    when={"inputs": "sliced"},
)
SQUARES_OVERFLOW = Xfail(
    ("values", "*"),  # One window in 8,000 overflows, which a small input may meet too.
    "LPPool adds up its powers in float16, and overflows where their root would not",
    dtype=torch.float16,
    match="'huge'.*output differs.*actual inf",
    when={"values": "huge", "batch": 70_000, "height": 3, "width": 2},
)
IGNORES_PADDING = Xfail(
    "memory_format",
    "with CUDA, the channels-last backward of average pooling leaves the padding out",
    backend="cuda",
    match=r"channels-last.*the gradient of inputs\[0\] differs",
)
IGNORES_PADDING_OF_ROWS = replace(
    IGNORES_PADDING,
    check="layouts",
    match=r"the gradient of inputs\[0\] differs",
    when={"inputs": "transposed"},  # That makes a sequence a channels-last image of one row.
)
COUNTS_OVERHANG = Xfail(
    "inductor",
    "inductor's backward divides by the whole kernel where ceil_mode lets a window hang over",
    match=r"the gradient of inputs\[0\] differs",
)
KEEPS_WINDOWS = Xfail(
    "onnx",
    "in ONNX, adaptive pooling keeps the length of window that it was exported with",
    match=r"ONNX Runtime, with (depth|height|width|length) \d+, output differs",
)
OUTGROWS_SHARED_MEMORY = Xfail(
    ("layouts", "*"),
    "with CUDA, the channels-last backward of adaptive pooling keeps a whole row in shared memory",
    backend="cuda",
    raises=RuntimeError,
    match="Couldn't reduce launch bounds",
)
EQUAL_WINDOWS = Xfail(
    ("forward", "*"),
    "on mps, adaptive max pooling gives all windows one length, even where the sizes do not divide",
    backend="mps",
    match=r"output\[[01]\] (differs|has)|Output size is too small",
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


def _shape(dims: int, smallest: tuple[int, ...] = (1, 1, 1)) -> tuple[int, ...]:
    return 2, CHANNELS, *free_axes(SIZES[:dims], smallest)


def _rows(dims: int, smallest: int = 1) -> tuple[int, ...]:
    """For other options of the same kernel, where the innermost size is enough."""
    return 2, 2, *SIZES[: dims - 1], free_axes(SIZES[:dims], [smallest] * dims)[-1]


def _main_case(
    name: str, shape: tuple[int, ...], reference: Callable[..., Any], **options: Any
) -> Case:
    dims = len(shape) - 2
    return Case(
        getattr(nn, f"{name}{dims}d"),
        kwargs=options,
        inputs=[distinct(shape)],
        reference=partial(reference, dims),
        modes_differ=False,
        keeps_channels_last=True if dims == 2 else None,
    )


def _unbatched_and_empty(case: Case, dims: int) -> Iterator[Case]:
    yield edge(case, distinct((2, *SIZES[:dims])))
    yield edge(case, (0, 2, *SIZES[:dims]))


def _long_window(case: Case, dims: int) -> Case:
    window, rest = Dim(2, name="window"), [1] * (dims - 1)
    long = variant(case, distinct((2, 1, *rest, 2 * window)), kernel_size=(*rest, window))
    known = [HALF_DIVISOR] * (case.factory in (nn.AvgPool1d, nn.AvgPool2d))
    return replace(long, only=["sizes"], batch_dim=None, xfail=known)


def _padded_cases(case: Case, dims: int, *of_main: Xfail) -> Iterator[Case]:
    """What max and average pooling share."""
    yield expecting(case, *of_main)
    yield variant(case, distinct(_rows(dims, 2)), kernel_size=2)
    yield _long_window(case, dims)
    yield from _unbatched_and_empty(case, dims)
    # The window that ceil_mode would add starts in the padding, and is dropped.
    yield edge(case, *case.inputs, kernel_size=3, stride=4, padding=1)
    yield refusal(case, RuntimeError, "at most half", *case.inputs, padding=4)
    small = replace(case, kwargs={"kernel_size": 7})
    yield refusal(small, RuntimeError, "too small|smaller than|output size", *case.inputs)


def _max_cases(dims: int) -> Iterator[Case]:
    case = _main_case(
        "MaxPool",
        _shape(dims, (2, 1, 2)),  # The least at which each window holds an element.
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
        _shape(dims, KERNEL) if dims == 3 else _shape(dims),  # Only in 3d must the kernel fit.
        partial(avg_pool, sliding),
        kernel_size=KERNEL[:dims],
        stride=STRIDE[:dims],
        padding=PADDING[:dims],
        ceil_mode=True,
    )
    faults = {1: [IGNORES_PADDING_OF_ROWS], 2: [IGNORES_PADDING]}.get(dims, [])
    yield from _padded_cases(case, dims, COUNTS_OVERHANG, *faults)
    uncounted = variant(case, distinct(_rows(dims, 2)), **case.kwargs, count_include_pad=False)
    yield expecting(uncounted, *faults)
    # The sum of a window overflows float16, and its mean does not.
    yield edge(case, uniform((1, 2, *SIZES[:dims]), 3e4, 6e4))
    if dims > 1:
        yield edge(case, *case.inputs, divisor_override=5)
        yield refusal(case, RuntimeError, "divisor must be not", *case.inputs, divisor_override=0)


def _lp_cases(dims: int) -> Iterator[Case]:
    shape = (2, 2, *SIZES[:dims])
    kernel = KERNEL[:dims] if dims > 1 else KERNEL[0]  # LPPool1d takes no tuple.
    case = _main_case(
        "LPPool",
        _shape(dims, KERNEL),
        lp_pool,
        norm_type=2,
        kernel_size=kernel,
        stride=STRIDE[:dims],
    )
    # The CPU has no kernel for volumes in float16.
    on_gpus = replace(
        SQUARES_OVERFLOW,
        when={"values": "huge", "batch": 16_384, "depth": 3, "height": 2, "width": 2},
        backend=(*GPUS, "mps"),
    )
    yield replace(case, xfail={2: [SQUARES_OVERFLOW], 3: [on_gpus]}.get(dims, []))
    yield variant(case, positive(_rows(dims, 2)), norm_type=1.5, kernel_size=2)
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
    outputs, axes = Dim((4, 7, 3)[dims - 1], name="outputs"), free_axes(SIZES[:dims])
    size, shape = (*(4, None)[: dims - 1], outputs), (2, CHANNELS, *axes)
    average = _main_case("AdaptiveAvgPool", shape, partial(avg_pool, adapted), output_size=size)
    maximum = _main_case(
        "AdaptiveMaxPool", shape, partial(max_pool, adapted), output_size=size, return_indices=True
    )
    overlaps = Xfail(
        "sizes",
        "torch adds up the gradients of overlapping windows in half precision",
        dtype=HALVES,
        backend=CPU_AND_GPUS,
        match=r"the gradient of inputs\[0\] differs",
        when={axis.name: 1 for axis in axes}
        | {"channels": 16, "outputs": 8192 if dims == 1 else 2048},
    )
    long_row = {"inputs": "transposed" if dims == 1 else "channels-last", axes[-1].name: 8192}
    of_average = LONG_HALF_SUM if dims == 3 else replace(OUTGROWS_SHARED_MEMORY, when=long_row)
    for case, faults in (
        (average, [of_average, *[KEEPS_WINDOWS] * (dims < 3)]),
        (maximum, [EQUAL_WINDOWS] * (dims < 3)),
    ):
        yield expecting(case, overlaps, *faults)
        yield variant(case, distinct(_rows(dims)), output_size=1)
        one, empty = _unbatched_and_empty(case, dims)
        yield from (expecting(one, *faults) if case is maximum else one, empty)
        yield refusal(case, (RuntimeError, ValueError), r"dimension|\dD tensor", SIZES[:dims])
    large = edge(average, uniform((1, 2, *SIZES[:dims]), 3e4, 6e4))
    yield replace(large, xfail=[HALF_SUM] if dims == 3 else [])


def _unpool_cases(dims: int) -> Iterator[Case]:
    counts = free_axes((3, 2, 3)[:dims], (1, 1, 2))
    # The output is at least so large under each of the options.
    room = math.prod(n * a - b for n, a, b in zip(counts, (2, 2, 1), (1, 0, 0), strict=False))

    def inputs(*lead: int) -> list[Any]:
        # No index twice in a plane, since the winner would be arbitrary.
        def indices() -> Tensor:
            order = torch.rand(*lead, room).argsort(-1)
            return order[..., : math.prod(counts)].reshape(*lead, *counts)

        return [(*lead, *counts), Maker(indices, "distinct indices")]

    case = Case(
        getattr(nn, f"MaxUnpool{dims}d"),
        kwargs={
            "kernel_size": KERNEL[:dims],
            "stride": (2, 3, 2)[:dims],
            "padding": PADDING[:dims],
        },
        inputs=inputs(2, CHANNELS),
        reference=partial(max_unpool, dims),
        modes_differ=False,
        xfail=[VIEWS_ITS_INDICES] if dims > 1 else [],
    )
    yield case
    yield unvaried(variant(case, kernel_size=2))
    yield edge(case, *inputs(2))
    yield edge(case, *inputs(0, 2))
    for size in [6, 4, 5][:dims], [2, 2, 6, 4, 5][: 2 + dims]:
        yield replace(edge(case, *case.inputs), kw_inputs={"output_size": size})
    yield refusal(case, ValueError, "invalid output_size", *case.inputs, [99] * dims)
    yield refusal(case, RuntimeError, "int64", case.inputs[0], case.inputs[0])
