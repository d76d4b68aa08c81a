"""Resampling. Every mode works on one axis after the other, as a weighted sum of neighbours."""

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import partial

import torch
from torch import Tensor, nn

from modtests import Case, Dim, State, Xfail
from modtests.catalogue._gpus import CPU_AND_GPUS, GPUS
from modtests.catalogue._options import pairwise
from modtests.catalogue._variants import edge, known_fault, refusal, unvaried, variant
from modtests.catalogue._windows import adaptive, free_axes, per_axis
from modtests.inputs import normal

CHANNELS, SIZES = Dim(2), (3, 4, 2)
# One axis grows and one shrinks. No factor gives a whole size, so recomputing it shows.
TARGETS = (7, 3, 5)
FACTORS = (2.6, 0.9, 1.7)
LINEAR = ("linear", "bilinear", "trilinear")
AXES = "length|depth|height|width"

NEAR_DOUBLING = Xfail(
    "forward",
    "on the CPU, where a size is doubled by a factor other than 2, the backward pass of "
    "mode='nearest' assumes 2 and sends gradients to the wrong elements",
    backend=("cpu", "sim"),
    match="gradient",
)


def cubic(distance: Tensor, a: float = -0.75) -> Tensor:
    """Keys' cubic convolution kernel, within its support."""
    near = ((a + 2) * distance**2 - distance - 1) * (distance - 1)
    return torch.where(distance <= 1, near, a * (distance - 1) * (distance - 2) ** 2)


def taps(mode: str, size: int, count: int, step: Fraction, corners: bool) -> tuple[Tensor, Tensor]:
    """The positions that each output reads, and their weights. Outputs are `step` positions apart.

    Positions are fractions of whole numbers, which stay exact along an axis of any length.
    """
    i, (p, q) = torch.arange(count)[:, None], step.as_integer_ratio()
    if mode.startswith("nearest"):
        return (2 * i + int(mode == "nearest-exact")) * p // (2 * q), torch.ones(1)
    if mode == "area":
        spans = adaptive(size, count)
        return spans, (spans >= 0).double() / (spans >= 0).sum(-1, keepdim=True)
    centre, unit = (i * (size - 1), max(count - 1, 1)) if corners else ((2 * i + 1) * p - q, 2 * q)
    centre, reach = (centre, 2) if mode == "bicubic" else (centre.clamp(min=0), 1)
    # Both ends of the support are read. Their weight is 0, which leaves an infinity undefined.
    at = centre // unit + torch.arange(-reach, reach + 1)
    gap = (at * unit - centre).abs()
    distance = gap.clamp(max=reach * unit).double() / unit
    at = torch.where(gap > reach * unit, at + 1, at)
    return at, cubic(distance) if mode == "bicubic" else 1 - distance


def resample(m: State, x: Tensor, mode: str = "nearest", corners: bool = False) -> Tensor:
    mode, corners = m.option("mode", mode), m.option("align_corners", corners)
    targets = per_axis(m.option("size", None), x.ndim - 2)
    factors = per_axis(m.option("scale_factor", None), x.ndim - 2)
    for size, target, factor in zip(x.shape[2:], targets, factors, strict=True):
        count = target or math.floor(size * factor)
        by_sizes = target or m.option("recompute_scale_factor", False)
        step = Fraction(size, count) if by_sizes else 1 / Fraction(str(factor))
        at, weights = taps(mode, size, count, step, corners)
        # This puts the axis last, so that all are back in order after the loop.
        x = (x.movedim(2, -1)[..., at.clamp(0, size - 1)] * weights).sum(-1)
    return x


def cases() -> Iterator[Case]:
    image = Case(
        nn.Upsample,
        kwargs={"scale_factor": FACTORS[:2], "mode": "bilinear"},
        inputs=[(2, CHANNELS, *free_axes(SIZES[:2], least=(1, 2)))],
        reference=resample,
        modes_differ=False,
        keeps_channels_last=True,
    )
    yield _drifting(image)
    for dims in 1, 2, 3:
        x = (2, CHANNELS, *free_axes(SIZES[:dims]))
        case = replace(image, inputs=[x], keeps_channels_last=None)
        yield from _each_mode(case, dims)
    for shape in (1, 1, 4), (1, 1, 4, 4, 4):
        yield known_fault(edge(image, shape, scale_factor=2.2, mode="nearest"), NEAR_DOUBLING)
    yield edge(image, (0, 2, 3, 4))
    yield edge(image, normal((2, 2, 3, 4), std=1e4))
    yield refusal(image, ValueError, "only one of", *image.inputs, size=4)
    yield refusal(image, ValueError, "either size or", *image.inputs, scale_factor=None)
    yield refusal(image, ValueError, "align_corners", (1, 1, 2, 2), mode="area", align_corners=True)
    yield refusal(image, NotImplementedError, "needs 4D input", (2, 2, 3), scale_factor=2)

    for cls, reference in [
        (nn.UpsamplingNearest2d, partial(resample, mode="nearest")),
        (nn.UpsamplingBilinear2d, partial(resample, mode="bilinear", corners=True)),
    ]:
        case = replace(image, factory=cls, kwargs={"size": _targets(2)}, reference=reference)
        case = replace(case, inputs=[(2, CHANNELS, *free_axes(SIZES[:2]))])
        doubling = variant(case, scale_factor=2)
        if cls is nn.UpsamplingNearest2d:
            yield from (_off_by_one(case), doubling)
        else:
            yield from (_drifting(case), _drifting(doubling))
        yield edge(case, (0, 2, 3, 4))
        yield refusal(case, ValueError, "same number of spatial dimensions", (2, 3, 4))


def _drifting(case: Case) -> Case:
    first = case.inputs[0][2].name
    fault = Xfail(
        "sizes",
        "torch computes positions in floating point, so the weights lose digits along a long axis",
        when={first: 1031},
        dtype=torch.float32,
        backend=CPU_AND_GPUS,
        match=rf"({AXES}) \d\d.*(output|inputs.0.) differs",
    )
    far = replace(
        fault,
        when={first: 69_998, "batch": 1, "channels": 1},
        dtype=torch.float16,
        match=rf"({AXES}) \d{{4}}.*(output|inputs.0.) differs",
    )
    # Only the last digits may differ, or a 0 be missed by as little.
    slightly = r"(expected (\S{7})\S* actual \3|actual \S+e-1\d,)"
    wide = replace(far, dtype=torch.float64, match=rf"({AXES}) \d{{3}}.*{slightly}")
    sums = Xfail(
        "sizes",
        "on a GPU, backward adds up the gradients of the outputs of one input in half precision",
        when={"size": 8192},
        dtype=(torch.float16, torch.bfloat16),
        backend=GPUS,
        match=r"the gradient of inputs.0. differs",
    )
    return replace(case, xfail=[fault, far, wide, *[sums] * ("size" in case.kwargs)])


def _off_by_one(case: Case) -> Case:
    is_exact = case.kwargs.get("mode") == "nearest-exact"
    fault = Xfail(
        "sizes",
        "torch rounds the ratio of the sizes to float32, and so takes a neighbour of the nearest",
        when={"size": 41 if is_exact else 82, case.inputs[0][-1].name: 2},
        backend=CPU_AND_GPUS,
        match=rf"(size{f'|{AXES}' * is_exact}) (9|\d\d).*(output|inputs.0.) differs",
    )
    backward = Xfail(
        "sizes",
        "on a GPU, backward rounds the inverse ratio, and so picks other neighbours than forward",
        when={"size": 7, case.inputs[0][-1].name: 26 if is_exact else 49},
        backend=GPUS,
        match=rf"({AXES}) \d\d.*the gradient of inputs.0. differs",
    )
    return replace(case, xfail=[fault, backward])


def _targets(dims: int) -> tuple[int, ...]:
    return *TARGETS[: dims - 1], Dim(TARGETS[dims - 1], name="size")


def _each_mode(case: Case, dims: int) -> Iterator[Case]:
    """Each mode has a kernel for each number of axes."""
    smooth = [LINEAR[dims - 1], *(["bicubic"] if dims == 2 else [])]
    scaled = {"scale_factor": FACTORS[:dims]}
    for mode in "nearest", "nearest-exact", "area", *smooth:
        sized = variant(case, size=_targets(dims), mode=mode)
        # "area" is adaptive average pooling, and the two nearest modes differ only in an index.
        is_shared = mode in ("area", "bilinear") or (mode == "nearest-exact" and dims != 2)
        if is_shared:
            yield unvaried(sized)
        else:
            yield _drifting(sized) if mode in smooth else _off_by_one(sized)
    for mode in "nearest", "nearest-exact":
        yield edge(replace(case, kwargs=scaled), *case.inputs, mode=mode)
    for options in pairwise(
        mode=smooth, align_corners=(False, True), recompute_scale_factor=(False, True)
    ):
        yield edge(replace(case, kwargs=scaled), *case.inputs, **options)
