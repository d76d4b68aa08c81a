"""Normalisation within each sample: over features, groups of channels, or nearby channels."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from modtests import COMPLEX, Case, Dim, State, Xfail
from modtests.catalogue._gpus import grid_limit
from modtests.catalogue._variants import (
    edge,
    expecting,
    given,
    known_fault,
    refusal,
    unbatched,
    varied,
)
from modtests.catalogue._windows import Windows, slide
from modtests.catalogue.batch_norm import EPS, moments, scale_channels, standardise, without_bias
from modtests.inputs import constant, normal

FEATURES, LENGTH, HEIGHT, WIDTH = Dim(6), Dim(3), Dim(2), Dim(3)

WINDOW_KEEPS_FIRST = Xfail(
    "forward", "CrossMapLRN2d never drops channel 0 from its sliding window", match="output differs"
)
BACKWARD_SHIFTED = Xfail(
    "forward",
    "CrossMapLRN2d's backward reads a window that is off by one",
    match="the gradient of inputs.0. differs",
)
HALF_SUMS = Xfail(
    "sizes",
    "on the CPU, LayerNorm adds up the gradients of its parameters in half precision",
    dtype=(torch.float16, torch.bfloat16),
    backend=("cpu", "sim"),
    match="the gradient of (weight|bias) differs",
    when={"batch": 1024, "features": 48},
)
VARIANCE_CANCELS = Xfail(
    "values",
    "on the CPU, GroupNorm takes the variance of a channels-last input as E[x²] - E[x]²",
    dtype=(torch.float32, torch.float64),
    backend=("cpu", "sim"),
    match="output differs",
    when={"inputs": "channels-last", "values": "offset"},
)
SQUARES_OVERFLOW = Xfail(
    ("values", "*"),
    "CrossMapLRN2d adds up its squares in float16, and gives 0 where their sum overflows",
    dtype=torch.float16,
    match="'(offset|large|huge)'.*output differs.*actual -?0,",
    when={"values": "offset", "channels": 40},
)
VIEWS_ITS_INPUT = Xfail(
    "non_contiguous_tensors",
    "LocalResponseNorm calls view() on a 5-D input, which fails once that is permuted",
    raises=RuntimeError,
    match="view size is not compatible",
)


def _last_dims(m: State) -> tuple[int, ...]:
    shape = m.option("normalized_shape")
    return (-1,) if isinstance(shape, int) else tuple(range(-len(shape), 0))


def layer_norm(m: State, x: Tensor) -> Tensor:
    y = standardise(m, x, *moments(x, _last_dims(m)))
    if m.option("elementwise_affine", True):
        y = y * m.weight + (m.bias if m.option("bias", True) else 0)
    return y


def rms_norm(m: State, x: Tensor, precision: torch.dtype = torch.float32) -> Tensor:
    """The default `eps` is that of the precision in which the module computes."""
    eps = m.option("eps", torch.finfo(precision).eps)
    y: Tensor = x / ((x * x).mean(_last_dims(m), keepdim=True) + eps).sqrt()
    return y * m.weight if m.option("elementwise_affine", True) else y


def group_norm(m: State, x: Tensor) -> Tensor:
    groups = x.unflatten(1, (m.option("num_groups"), -1))
    y = standardise(m, groups, *moments(groups, tuple(range(2, groups.dim())))).flatten(1, 2)
    return scale_channels(m, y) if m.option("affine", True) else y


def local_response_norm(m: State, x: Tensor) -> Tensor:
    """A window of even size reaches one channel further back than ahead."""
    size, channels = m.option("size"), x.shape[1]
    windows = Windows([channels], [slide(channels, size, 1, size // 2, 1)])
    energy = windows.read((x * x).movedim(1, -1)).sum(-1).movedim(-1, 1)
    scale = m.option("k", 1.0) + m.option("alpha", 1e-4) / size * energy
    y: Tensor = x * scale ** -m.option("beta", 0.75)
    return y


def cases() -> Iterator[Case]:
    yield from _layer()
    yield from _rms()
    yield from _group()
    yield from _local_response()
    yield from _cross_map()


def _over_features(norm: Case) -> Iterator[Case]:
    plane = (HEIGHT, Dim(4, name="features"))
    yield given(
        norm, (2, LENGTH, *plane), normalized_shape=plane, eps=EPS, elementwise_affine=False
    )
    yield edge(norm, normal((3, 6), mean=300, std=300))
    yield edge(norm, (0, 6))
    yield unbatched(norm, (6,))
    yield refusal(norm, RuntimeError, "normalized_shape", (3, 5))


def _layer() -> Iterator[Case]:
    norm = Case(nn.LayerNorm, kwargs={"normalized_shape": FEATURES}, reference=layer_norm)
    norm = replace(norm, modes_differ=False)
    yield replace(given(norm, (2, LENGTH, FEATURES), eps=EPS), xfail=[HALF_SUMS])
    yield edge(norm, normal((3, 6), std=0.01), bias=False)
    yield edge(norm, (2, 37), normalized_shape=37)  # Past a vector register, with a remainder.
    yield from _over_features(norm)


def _rms() -> Iterator[Case]:
    norm = Case(nn.RMSNorm, kwargs={"normalized_shape": FEATURES}, reference=rms_norm)
    norm = replace(norm, modes_differ=False)
    yield given(norm, (2, LENGTH, FEATURES), eps=1e-3)
    yield from _over_features(given(norm, eps=1e-3))
    # A mean square near eps shows the default; in float16 that is below the normal range.
    yield replace(edge(norm, normal((3, 6), std=1e-3)), dtypes=(torch.float32, torch.bfloat16))
    double = partial(rms_norm, precision=torch.float64)
    yield replace(edge(norm, normal((3, 6), std=1e-8)), dtypes=[torch.float64], reference=double)
    yield replace(given(norm, normal((3, FEATURES), mean=2), eps=0.5), dtypes=COMPLEX)


def _group() -> Iterator[Case]:
    groups = Dim(2, name="groups")
    channels = groups * Dim(3, name="group size")
    norm = Case(nn.GroupNorm, (groups, channels), reference=group_norm, modes_differ=False)
    many = expecting(norm, grid_limit("groups", **{"batch": 1, "group size": 1}))
    yield expecting(given(many, (2, channels, HEIGHT, WIDTH), eps=EPS), VARIANCE_CANCELS)
    yield given(many, (3, channels, Dim(2, name="width")), eps=EPS, affine=False)
    yield replace(edge(norm, (3, 6), **without_bias(nn.GroupNorm)), args=(1, 6))
    yield replace(edge(norm, normal((2, 6, 2, 1, 3), mean=300, std=300)), args=(6, 6))
    yield edge(norm, (0, 6, 2))
    yield refusal(replace(norm, args=(4, 6)), ValueError, "divisible")
    yield refusal(norm, RuntimeError, "number of channels", (2, 4, 3))


def _local_response() -> Iterator[Case]:
    norm = Case(nn.LocalResponseNorm, reference=local_response_norm, modes_differ=False)
    options = {"alpha": 1.5, "beta": 0.5, "k": 2.0}
    channels = Dim(5, name="channels")
    yield given(norm, (2, channels, WIDTH), size=3, **options)
    yield edge(norm, normal((2, 5, 3), std=50), size=2)
    yield edge(norm, (0, 5, 3), size=3)
    # Beyond three dimensions it takes another kernel, which the CPU lacks in half precision.
    wide = replace(given(norm, size=4, **options), dtypes=(torch.float32, torch.float64))
    yield given(wide, (2, channels, HEIGHT, WIDTH))
    volume = given(wide, (2, 5, 2, 3, Dim(2, name="width")))
    yield varied(
        replace(volume, only=["forward", "non_contiguous_tensors"], xfail=[VIEWS_ITS_INPUT])
    )
    yield refusal(norm, ValueError, "3D or higher", (2, 5), size=3)


def _cross_map() -> Iterator[Case]:
    norm = Case(nn.CrossMapLRN2d, reference=local_response_norm, modes_differ=False, derivatives=1)
    options = {"alpha": 1.5, "beta": 0.5, "k": 2.0}
    # It is right only while the window covers every channel, with room to spare.
    channels = Dim(3, name="channels")
    images = (2, channels, HEIGHT, Dim(2, name="width"))
    yield replace(given(norm, images, size=2 * channels + 1, **options), xfail=[SQUARES_OVERFLOW])
    yield edge(norm, normal((2, 2, 2, 2), std=50), size=5)
    yield edge(norm, (0, 2, 2, 2), size=5)
    yield known_fault(given(norm, constant((2, 6, 2, 2)), size=3, **options), WINDOW_KEEPS_FIRST)
    yield known_fault(given(norm, (2, 2, 2, 2), size=3, **options), BACKWARD_SHIFTED)
    yield refusal(norm, ValueError, "to be 4D", (2, 5, 3), size=3)
