"""Convolutions: plain and transposed, eager and lazy, in one to three dimensions."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from modtests import FLOATS, Case, Dim, State, Xfail
from modtests.catalogue._variants import WITH_COMPLEX, edge, expecting, refusal, unvaried, variant
from modtests.catalogue._weights import add_bias, freshly_drawn, parameter
from modtests.catalogue._windows import Windows, fitting, free_axes, per_axis, slide
from modtests.catalogue.padding import source
from modtests.inputs import normal
from modtests.torch_internals import onednn_halves

KERNEL = (2, 3, 2)
IN_CHANNELS, OUT_CHANNELS = Dim(4), Dim(6)


def convolution(dims: int, m: State, x: Tensor) -> Tensor:
    kernel, stride, dilation = _geometry(m, dims)
    sizes, padding = x.shape[-dims:], m.option("padding", 0)
    if padding == "same":
        before = [d * (k - 1) // 2 for k, d in zip(kernel, dilation, strict=True)]
        axes = map(slide, sizes, kernel, stride, before, dilation)
    else:
        padding = per_axis(0 if padding == "valid" else padding, dims)
        axes = map(fitting, sizes, kernel, stride, padding, dilation)
    mode = m.option("padding_mode", "zeros")
    windows = Windows(sizes, list(map(partial(source, mode=mode), axes, sizes)))
    groups, features = m.option("groups", 1), m.option("out_channels")
    weight = parameter(m, "weight", features, x.shape[-dims - 1] // groups, *kernel)
    y = torch.einsum(
        "...giwk,goik->...gow",
        windows.read(x).unflatten(-3, (groups, -1)),
        weight.flatten(2).unflatten(0, (groups, -1)),
    )
    return add_bias(m, windows.arrange(y.flatten(-3, -2)), features, dims)


def transposed(dims: int, m: State, x: Tensor, output_size: list[int] | None = None) -> Tensor:
    """Each input element adds its multiple of the kernel to one window of the output."""
    kernel, stride, dilation = _geometry(m, dims)
    counts, padding = x.shape[-dims:], per_axis(m.option("padding", 0), dims)
    extra = per_axis(m.option("output_padding", 0), dims)
    sizes = output_size or [
        (count - 1) * s - 2 * p + d * (k - 1) + e + 1
        for count, k, s, p, d, e in zip(
            counts, kernel, stride, padding, dilation, extra, strict=True
        )
    ]
    windows = Windows(sizes[-dims:], list(map(slide, counts, kernel, stride, padding, dilation)))
    groups, features = m.option("groups", 1), m.option("out_channels")
    weight = parameter(m, "weight", x.shape[-dims - 1], features // groups, *kernel)
    shares = torch.einsum(
        "...giw,giok->...gowk",
        x.flatten(-dims).unflatten(-2, (groups, -1)),
        weight.flatten(2).unflatten(0, (groups, -1)),
    )
    return add_bias(m, windows.add_up(shares.flatten(-4, -3)), features, dims)


def _geometry(m: State, dims: int) -> list[tuple[int, ...]]:
    return [per_axis(m.option(name, 1), dims) for name in ("kernel_size", "stride", "dilation")]


def with_batch_sum(case: Case, **channels: int) -> Case:
    """A fault that all convolutions share. `channels` give enough weights to show it surely."""
    halves = tuple({torch.float16, torch.bfloat16} - onednn_halves())
    least = {size.name: size.min for size in case.inputs[0][2:] if isinstance(size, Dim)}
    fault = Xfail(
        ("sizes", "*"),
        "without oneDNN, the CPU adds up the samples' gradients of a convolution in half precision",
        when={"batch": 4096, "call": "only weights", **channels, **least},
        dtype=halves,
        backend=("cpu", "sim"),
        match=r"batch \d\d.*the gradient of (weight|bias|bn.weight) differs",
    )
    return expecting(case, fault) if halves else case


def cases() -> Iterator[Case]:
    for dims in 1, 2, 3:
        yield from _plain_cases(dims)
        yield from _transposed_cases(dims)


def _main_case(name: str, dims: int, sizes: tuple[int, ...]) -> Case:
    """Options that differ between the axes, so that mixing two of them up shows."""
    channels = 2 * Dim(2, name="in_channels")
    return Case(
        getattr(nn, f"{name}{dims}d"),
        args=(channels, 2 * Dim(3, name="out_channels"), KERNEL[:dims]),
        kwargs={
            "stride": (2, 1, 3)[:dims],
            "padding": (1, 2, 0)[:dims],
            "dilation": (3, 1, 2)[:dims],
            "groups": 2,
        },
        inputs=[(2, channels, *sizes)],
        reference=partial(convolution if name == "Conv" else transposed, dims),
        dtypes=WITH_COMPLEX,
        modes_differ=False,
    )


def _ungrouped(case: Case, sizes: tuple[int, ...], **options: object) -> Case:
    case = variant(case, (2, IN_CHANNELS, *sizes), **options)
    case = replace(case, args=(IN_CHANNELS, OUT_CHANNELS, KERNEL[: len(sizes)]))
    return with_batch_sum(case, out_channels=8)


def _lazy(eager: Case) -> Case:
    cls = getattr(nn, f"Lazy{eager.factory.__name__}")
    return replace(eager, factory=cls, args=eager.args[1:])


def _lazy_cases(eager: Case, sizes: tuple[int, ...], **options: object) -> Iterator[Case]:
    """A lazy class becomes the eager one, so what is left to test is that it passes options on."""
    case = _lazy(eager)
    x = (*case.inputs[0][:2], *sizes)
    yield with_batch_sum(replace(case, args=(6, *case.args[1:]), inputs=[x]), in_channels=4)
    yield edge(case, (4, *sizes), bias=False, **options)
    yield refusal(case, ValueError, "divisible by groups", (2, 3, *sizes))


def _plain_cases(dims: int) -> Iterator[Case]:
    sizes = (5, 3, 4)[:dims]
    case = _main_case("Conv", dims, free_axes(sizes, least=(2, 1, 3)))
    yield with_batch_sum(case, out_channels=8)
    yield _ungrouped(case, free_axes(sizes, least=KERNEL), bias=False)
    # A span of odd length is padded more behind than ahead.
    yield unvaried(variant(case, padding="same", dilation=(3, 1, 2)[:dims]))
    for mode in "reflect", "replicate", "circular":
        yield edge(case, *case.inputs, padding_mode=mode)
    yield edge(case, *case.inputs, padding="same", stride=1, padding_mode="circular")
    yield edge(case, *case.inputs, padding="valid")
    # Depthwise and pointwise convolutions have kernels of their own.
    x = (2, IN_CHANNELS, *free_axes(sizes))
    depthwise = variant(case, x, padding=1, groups=IN_CHANNELS)
    depthwise = replace(depthwise, args=(IN_CHANNELS, 2 * IN_CHANNELS, 3), dtypes=FLOATS)
    pointwise = replace(variant(case, x), args=(IN_CHANNELS, Dim(3), 1), dtypes=FLOATS)
    # torch runs a sequence as an image, and a pointwise kernel is one matrix product in any rank.
    yield with_batch_sum(depthwise, in_channels=16) if dims > 1 else unvaried(depthwise)
    yield with_batch_sum(pointwise, out_channels=16) if dims == 2 else unvaried(pointwise)
    yield from (edge(case, x) for x in _unusual(sizes))
    yield freshly_drawn(_wide(case, dims), fan=2 * 2**dims)
    yield from _lazy_cases(case, sizes, padding_mode="reflect")
    yield from _refusals(case, sizes)
    yield refusal(case, ValueError, "not supported for strided", padding="same")
    yield refusal(case, ValueError, "Invalid padding string", padding="full")
    yield refusal(case, ValueError, "padding_mode must be one of", padding_mode="mirror")
    yield refusal(case, RuntimeError, "Kernel size can't be greater", (2, 4, *[1] * dims))


def _transposed_cases(dims: int) -> Iterator[Case]:
    sizes = (3, 4, 2)[:dims]
    case = _main_case("ConvTranspose", dims, free_axes(sizes, least=(1, 3, 1)))
    case = replace(case, kwargs={**case.kwargs, "output_padding": (1, 0, 2)[:dims]})
    yield with_batch_sum(case, in_channels=16, out_channels=1)
    yield _ungrouped(case, free_axes(sizes), bias=False)
    yield from (edge(case, x) for x in _unusual(sizes))
    yield freshly_drawn(_wide(case, dims), fan=256 * 2**dims)
    yield from _lazy_cases(case, sizes)
    for each in case, _lazy(case):
        unpadded = edge(each, *case.inputs, output_padding=0)
        yield replace(unpadded, kw_inputs={"output_size": [7, 2, 7][:dims]})
        yield refusal(each, ValueError, 'Only "zeros"', padding_mode="reflect")
    yield from _refusals(case, sizes)
    yield refusal(case, ValueError, "valid sizes range", *case.inputs, [99] * dims)
    yield refusal(case, RuntimeError, "output padding must be", *case.inputs, output_padding=3)


def _wide(case: Case, dims: int) -> Case:
    return replace(case, args=(4, 512, 2), kwargs={"groups": 2}, inputs=[(1, 4, *[2] * dims)])


def _unusual(sizes: tuple[int, ...]) -> list[object]:
    return [(4, *sizes), (0, 4, *sizes), normal((2, 4, *sizes), std=300)]


def _refusals(case: Case, sizes: tuple[int, ...]) -> Iterator[Case]:
    yield refusal(case, ValueError, "in_channels must be divisible", groups=3)
    yield refusal(case, ValueError, "out_channels must be divisible", groups=4)
    yield refusal(case, ValueError, "positive integer", groups=0)
    yield refusal(case, RuntimeError, "to have 4 channels", (2, 6, *sizes))
    yield refusal(case, RuntimeError, r"\(unbatched\) or", sizes)
