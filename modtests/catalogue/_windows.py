"""Sliding windows as tables of indices: what convolution, pooling, padding and folding share."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from modtests import Dim

Axis = Tensor
"""(window, place in it): the positions covered along one axis. They may lie outside the input."""


def per_axis(value: Any, dims: int) -> tuple[Any, ...]:
    """An option that is given either once or for each axis."""
    return tuple(value) if isinstance(value, tuple | list) else (value,) * dims


def free_axes(sizes: Sequence[int], least: Sequence[int] = (1, 1, 1)) -> tuple[Dim, ...]:
    """The length of a sequence, or the sizes of an image or a volume, each from `least` up."""
    names = ("depth", "height", "width")[-len(sizes) :] if len(sizes) > 1 else ("length",)
    return tuple(Dim(n, low, name=name) for n, low, name in zip(sizes, least, names, strict=False))


def slide(count: int, kernel: int, stride: int, before: int, dilation: int) -> Axis:
    """`count` windows, of which the first starts `before` places ahead of the input."""
    return torch.arange(count)[:, None] * stride + (torch.arange(kernel) * dilation - before)


def fitting(
    size: int, kernel: int, stride: int, padding: int, dilation: int, ceil_mode: bool = False
) -> Axis:
    """The windows that fit in a padded axis. With `ceil_mode` the last may hang over its end."""
    room = size + 2 * padding - dilation * (kernel - 1) - 1
    count = room // stride + 1
    if ceil_mode and room % stride and count * stride < size + padding:
        count += 1
    return slide(count, kernel, stride, padding, dilation)


def adaptive(size: int, count: int) -> Axis:
    """`count` windows that share the axis evenly. The shorter ones are filled up with -1."""
    scaled = torch.arange(count)[:, None] * size
    starts, ends = scaled // count, (scaled + size + count - 1) // count
    spans = starts + torch.arange(int((ends - starts).amax()))
    return torch.where(spans < ends, spans, -1)


class Windows:
    """Windows over the last axes of a tensor, which have the given sizes."""

    def __init__(
        self, sizes: Sequence[int], axes: Sequence[Axis | Sequence[Sequence[int]]]
    ) -> None:
        self.sizes = tuple(sizes)
        self.counts = tuple(map(len, axes))
        self.outside = math.prod(sizes)
        flat = torch.zeros(1, 1, dtype=torch.int64)
        for dim, (size, axis) in enumerate(zip(sizes, axes, strict=True)):
            at, step = torch.as_tensor(axis), math.prod(sizes[dim + 1 :])
            offsets = torch.where((at >= 0) & (at < size), at * step, self.outside)
            flat = (flat[:, None, :, None] + offsets[:, None, :]).flatten(2).flatten(0, 1)
        self.index = flat.clamp(max=self.outside)
        """(window, place in it): the index into the flattened axes, or `outside`."""

    def read(self, x: Tensor, fill: float = 0.0) -> Tensor:
        """From (..., *sizes) to (..., window, place), with `fill` for what lies outside."""
        flat = x.flatten(-len(self.sizes))
        return torch.cat([flat, flat.new_full((*flat.shape[:-1], 1), fill)], -1)[..., self.index]

    def add_up(self, values: Tensor) -> Tensor:
        """From (..., window, place) to (..., *sizes), summing where windows overlap."""
        total = values.new_zeros(*values.shape[:-2], self.outside + 1)
        total = total.index_add(-1, self.index.flatten(), values.flatten(-2))
        return total[..., :-1].reshape(*values.shape[:-2], *self.sizes)

    def arrange(self, results: Tensor) -> Tensor:
        """From (..., window) to one axis of windows for each axis of the input."""
        return results.reshape(*results.shape[:-1], *self.counts)
