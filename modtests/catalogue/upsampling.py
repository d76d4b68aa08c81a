"""Resampling. Every mode works on one axis after the other, as a matrix of weights."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from torch import Tensor, nn

from modtests import Case, State, Xfail
from modtests.catalogue._options import pairwise
from modtests.catalogue._variants import edge, known_fault, refusal, variant
from modtests.catalogue._windows import adaptive, per_axis
from modtests.inputs import normal

SIZES = (3, 4, 2)
# One axis grows and one shrinks. No factor gives a whole size, so recomputing it shows.
TARGETS = (7, 3, 5)
FACTORS = (2.6, 0.9, 1.7)
LINEAR = ("linear", "bilinear", "trilinear")

NEAR_DOUBLING = Xfail(
    "forward",
    "on the CPU, where a size is doubled by a factor other than 2, the backward pass of "
    "mode='nearest' assumes 2 and sends gradients to the wrong elements",
    backend=("cpu", "sim"),
    match="gradient",
)


def cubic(distance: float, a: float = -0.75) -> float:
    """Keys' cubic convolution kernel, within its support."""
    if distance <= 1:
        return (a + 2) * distance**3 - (a + 3) * distance**2 + 1
    return a * (distance**3 - 5 * distance**2 + 8 * distance - 4)


def taps(mode: str, i: int, size: int, count: int, step: float, corners: bool) -> dict[int, float]:
    """The weight of each input position in output `i`. Outputs are `step` positions apart."""
    centre = i * (size - 1) / max(count - 1, 1) if corners else (i + 0.5) * step - 0.5
    left = math.floor(centre)
    match mode:
        case "nearest":
            return {math.floor(i * step): 1.0}
        case "nearest-exact":
            return {math.floor((i + 0.5) * step): 1.0}
        case "area":
            span = [at for at in adaptive(size, count)[i].tolist() if at >= 0]
            return dict.fromkeys(span, 1 / len(span))
        case "bicubic":
            return {at: cubic(abs(at - centre)) for at in range(left - 1, left + 3)}
    return {at: 1 - abs(at - centre) for at in (left, left + 1)}


def resample(m: State, x: Tensor, mode: str = "nearest", corners: bool = False) -> Tensor:
    mode, corners = m.option("mode", mode), m.option("align_corners", corners)
    targets = per_axis(m.option("size", None), x.ndim - 2)
    factors = per_axis(m.option("scale_factor", None), x.ndim - 2)
    for size, target, factor in zip(x.shape[2:], targets, factors, strict=True):
        count = target or math.floor(size * factor)
        step = size / count if target or m.option("recompute_scale_factor", False) else 1 / factor
        weights = [[0.0] * count for _ in range(size)]
        for i in range(count):
            for at, weight in taps(mode, i, size, count, step, corners).items():
                weights[min(max(at, 0), size - 1)][i] += weight
        # This puts the axis last, so that all are back in order after the loop.
        x = x.movedim(2, -1) @ x.new_tensor(weights)
    return x


def cases() -> Iterator[Case]:
    image = Case(
        nn.Upsample,
        kwargs={"scale_factor": FACTORS[:2], "mode": "bilinear"},
        inputs=[(2, 2, *SIZES[:2])],
        reference=resample,
        modes_differ=False,
        keeps_channels_last=True,
    )
    yield image
    for dims in 1, 2, 3:
        case = replace(image, inputs=[(2, 2, *SIZES[:dims])], keeps_channels_last=None)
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
        case = replace(image, factory=cls, kwargs={"size": TARGETS[:2]}, reference=reference)
        yield case
        yield variant(case, scale_factor=2)
        yield edge(case, (0, 2, 3, 4))
        yield refusal(case, ValueError, "same number of spatial dimensions", (2, 3, 4))


def _each_mode(case: Case, dims: int) -> Iterator[Case]:
    """Each mode has a kernel for each number of axes."""
    smooth = [LINEAR[dims - 1], *(["bicubic"] if dims == 2 else [])]
    scaled = {"scale_factor": FACTORS[:dims]}
    for mode in "nearest", "nearest-exact", "area", *smooth:
        yield variant(case, size=TARGETS[:dims], mode=mode)
    for mode in "nearest", "nearest-exact":
        yield edge(replace(case, kwargs=scaled), *case.inputs, mode=mode)
    for options in pairwise(
        mode=smooth, align_corners=(False, True), recompute_scale_factor=(False, True)
    ):
        yield edge(replace(case, kwargs=scaled), *case.inputs, **options)
