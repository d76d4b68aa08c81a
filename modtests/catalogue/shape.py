"""Modules that only move elements: flattening, folding and shuffling."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from modtests import Case, Dim, State, Xfail
from modtests.catalogue._variants import WITH_COMPLEX, edge, known_fault, refusal, unvaried, variant
from modtests.catalogue._windows import Windows, fitting, free_axes, per_axis
from modtests.inputs import constant

BLOCKS = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": (0, 1), "stride": (1, 2)}
CHANNELS = Dim(2)

EMPTY_UNSHUFFLE = Xfail(
    "forward",
    "on the CPU, torch's pixel_unshuffle leaves an empty tensor in its old shape, which also "
    "breaks the backward pass of pixel_shuffle",
    backend=("cpu", "sim"),
    match="shape",
)
EMPTY_BATCH = replace(EMPTY_UNSHUFFLE, check="empty_batch", match="shape|divisible")


def flatten(m: State, x: Tensor) -> Tensor:
    shape = x.shape or (1,)
    start, end = m.option("start_dim", 1) % len(shape), m.option("end_dim", -1) % len(shape) + 1
    return x.reshape(*shape[:start], math.prod(shape[start:end]), *shape[end:])


def unflatten(m: State, x: Tensor) -> Tensor:
    dim = m.option("dim") % x.ndim
    return x.reshape(*x.shape[:dim], *m.option("unflattened_size"), *x.shape[dim + 1 :])


def unfold(m: State, x: Tensor) -> Tensor:
    return _blocks(m, x.shape[-2:]).read(x).mT.flatten(-3, -2)


def fold(m: State, x: Tensor) -> Tensor:
    blocks = _blocks(m, per_axis(m.option("output_size"), 2))
    return blocks.add_up(x.unflatten(-2, (-1, blocks.index.shape[1])).mT)


def _blocks(m: State, sizes: Sequence[int]) -> Windows:
    defaults = {"kernel_size": ..., "stride": 1, "padding": 0, "dilation": 1}
    options = [per_axis(m.option(name, default), 2) for name, default in defaults.items()]
    return Windows(sizes, list(map(fitting, sizes, *options)))


def pixel_shuffle(m: State, x: Tensor) -> Tensor:
    r = m.option("upscale_factor")
    *lead, channels, height, width = x.shape
    split = x.reshape(*lead, channels // r**2, r, r, height, width)
    moved = torch.einsum("...cijhw->...chiwj", split)
    return moved.reshape(*lead, channels // r**2, height * r, width * r)


def pixel_unshuffle(m: State, x: Tensor) -> Tensor:
    r = m.option("downscale_factor")
    *lead, channels, height, width = x.shape
    split = x.reshape(*lead, channels, height // r, r, width // r, r)
    moved = torch.einsum("...chiwj->...cijhw", split)
    return moved.reshape(*lead, channels * r**2, height // r, width // r)


def channel_shuffle(m: State, x: Tensor) -> Tensor:
    return x[:, torch.arange(x.shape[1]).reshape(m.option("groups"), -1).T.flatten()]


def cases() -> Iterator[Case]:
    volume = (2, Dim(3, name="channels"), *free_axes((2, 4, 2)))
    case = _main_case(nn.Flatten, flatten, volume, start_dim=2, end_dim=-2)
    yield case
    yield unvaried(variant(case, (2, 3, 2, 4)))
    yield edge(case, (0, 3, 2, 4, 2))
    yield edge(case, (), start_dim=0, end_dim=-1)
    yield refusal(case, RuntimeError, "cannot come after", (2, 3, 4))

    rows, columns = Dim(2, name="rows"), Dim(3, name="columns")
    image = (2, rows * columns, *free_axes((2, 2)))
    case = _main_case(nn.Unflatten, unflatten, image, dim=1, unflattened_size=(rows, columns))
    yield case
    yield edge(case, (6,), dim=-1, unflattened_size=(-1, 1, 2))
    yield edge(case, (0, 6))
    yield refusal(case, RuntimeError, "multiply up", (2, 5))
    yield refusal(case, TypeError, "tuple of ints", unflattened_size=(2, 3.0))

    height, width = free_axes((4, 5), least=(3, 1))
    case = _main_case(nn.Unfold, unfold, (2, CHANNELS, height, width), **BLOCKS)
    yield case
    yield variant(case, (2, CHANNELS, *free_axes((4, 5), least=(2, 2))), kernel_size=2)
    yield from (edge(case, x) for x in [(2, 4, 5), (0, 2, 4, 5)])
    yield refusal(case, RuntimeError, "sliding blocks", (2, 2, 2, 5))

    blocks = (2, 6 * CHANNELS, (height - 2) * ((width + 1) // 2))
    case = _main_case(nn.Fold, fold, blocks, output_size=(height, width), **BLOCKS)
    yield case
    yield variant(case, (2, 4 * CHANNELS, 4), output_size=3, kernel_size=2)
    yield from (edge(case, x) for x in [(12, 6), (0, 12, 6)])
    yield refusal(case, RuntimeError, "divisible by the product", (2, 11, 6))
    yield refusal(case, RuntimeError, "sliding blocks", (2, 12, 5))

    height, width = free_axes((2, 3))
    image = (2, 4 * CHANNELS, height, width)
    case = _main_case(nn.PixelShuffle, pixel_shuffle, image, upscale_factor=2)
    yield replace(case, xfail=[EMPTY_BATCH])
    yield edge(case, (9, 2, 1), upscale_factor=3)
    yield from (edge(case, x) for x in [constant((0, 8, 2, 3)), (2, 2, 4, 1, 2)])
    yield known_fault(edge(case, (0, 8, 2, 3)), EMPTY_UNSHUFFLE)
    yield refusal(case, RuntimeError, "divisible", (2, 6, 2, 3))

    image = (2, CHANNELS, 2 * height, 2 * width)
    case = _main_case(nn.PixelUnshuffle, pixel_unshuffle, image, downscale_factor=2)
    yield replace(case, xfail=[EMPTY_BATCH])
    yield edge(case, (1, 6, 3), downscale_factor=3)
    yield edge(case, (2, 2, 1, 2, 4))
    yield known_fault(edge(case, constant((0, 2, 4, 6))), EMPTY_UNSHUFFLE)
    yield refusal(case, RuntimeError, "divisible", (2, 2, 3, 6))

    groups = Dim(2)
    image = (2, groups * Dim(3, name="channels"), height, width)
    case = _main_case(nn.ChannelShuffle, channel_shuffle, image, groups=groups)
    yield case
    yield edge(case, (2, 6, 2), groups=3)
    yield edge(case, (0, 6, 2, 3))
    yield refusal(case, RuntimeError, "divisible", (2, 5, 2, 3))


def _main_case(
    cls: type[nn.Module], formula: Callable[..., Tensor], shape: tuple[int, ...], **options: Any
) -> Case:
    return Case(
        cls,
        kwargs=options,
        inputs=[shape],
        reference=formula,
        dtypes=WITH_COMPLEX,
        modes_differ=False,
    )
