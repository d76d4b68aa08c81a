"""Values that real data has and Gaussian samples lack."""

import functools
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from modtests.case import Case
from modtests.engine.building.factories import name_inputs
from modtests.engine.building.sizing import sized
from modtests.engine.trials.domains import unbounded
from modtests.engine.trials.trial import Trial

NAN, OFFSET = "nan", "offset"
NON_FINITE = {NAN: math.nan, "inf": math.inf, "-inf": -math.inf, "-inf block": -math.inf}
MASKS = ("mask row true", "mask row false", "mask block true", "mask block false")

_OFFSETS = {torch.float16: 2**6, torch.bfloat16: 2**4, torch.float32: 2**15, torch.float64: 2**30}
"""Their squares leave no digit for a spread of 1, which the values themselves still hold."""

EXPONENTS = {"large": (11.0, 24.0), "huge": (85.0, 110.0), "vast": (705.0, 750.0)}
"""Around where exp() overflows, in float16, in float32 and bfloat16, and in float64."""


def values_for(trial: Trial) -> Iterator[str]:
    if unbounded(trial.declared) and not trial.dtype.is_complex:
        has_reference = trial.case.reference is not None
        yield from (*(NON_FINITE if has_reference else ()), OFFSET, "large")
        # Without a reference, large values in float16 are the business of `half_overflow`.
        yield from ["huge"] * (has_reference or trial.dtype != torch.float16)
        yield from ["vast"] * (trial.dtype == torch.float64)
    if masks_of(trial.declared):
        yield from MASKS


@functools.lru_cache(maxsize=8192)
def masks_of(case: Case) -> frozenset[str]:
    """Booleans, tensors of 0 and -inf, and integers of 0 and 1 that are called a mask."""
    drawn = Trial(sized(case)).drawn.inputs
    given = name_inputs(case, drawn.args, drawn.kwargs)
    if any("causal" in name and value is True for name, value in given.items()):
        return frozenset()  # The caller has promised what the mask holds.
    named = {id(value) for name, value in given.items() if "mask" in name}

    def is_mask(tensor: Tensor) -> bool:
        if tensor.is_floating_point():
            return bool(tensor.isneginf().any())
        is_binary = id(tensor) in named and bool(((tensor == 0) | (tensor == 1)).all())
        return tensor.dtype == torch.bool or is_binary

    tensors = drawn.tensors().items()
    return frozenset(n for n, t in tensors if t.layout == torch.strided and t.ndim and is_mask(t))


def with_values(trial: Trial, kind: str, stand_in: float | None = None) -> Trial:
    """`stand_in` takes the places of the values that are not finite."""
    generator = trial.generator(len(kind))
    names = sorted(masks_of(trial.declared) if kind in MASKS else unbounded(trial.declared))
    if kind in NON_FINITE:  # In one input alone, since inf - inf is anybody's guess.
        names = [names[int(torch.randint(len(names), (), generator=generator))]]
    sign = int(torch.randint(2, (), generator=generator)) * 2 - 1

    def change(name: str, tensor: Tensor) -> Tensor:
        if name not in names or not tensor.numel():
            return tensor
        if kind in MASKS:
            return _masked(tensor, kind)
        if kind == OFFSET:
            return tensor.double() + sign * _OFFSETS[trial.precision]
        chance = torch.rand(tensor.shape, generator=generator, dtype=torch.float64)
        if kind.endswith("block"):
            is_late = torch.arange(tensor.numel()).reshape(tensor.shape) >= tensor.numel() // 3
            return tensor.masked_fill(is_late, NON_FINITE[kind])
        if kind in NON_FINITE:
            few = chance.flatten().kthvalue(min(3, tensor.numel() // 8 + 1)).values
            return tensor.masked_fill(chance <= few, stand_in or NON_FINITE[kind])
        low, high = EXPONENTS[kind]
        return torch.where(chance < 0.5, (low + 2 * chance * (high - low)).copysign(tensor), tensor)

    return trial.with_each_input(change)


def _masked(mask: Tensor, kind: str) -> Tensor:
    """The last row all true or all false; or so in all but its last quarter, which is the opposite.

    Whether true hides or shows is the module's own convention. In an additive mask it is -inf.
    """
    _, part, word = kind.split()
    rows = mask.reshape(-1, mask.shape[-1]).clone()
    end = rows.shape[1] if part == "row" else rows.shape[1] * 3 // 4
    row = (torch.arange(rows.shape[1]) < end) == (word == "true")
    rows[-1] = torch.where(row, -math.inf, 0.0) if mask.is_floating_point() else row
    return rows.reshape(mask.shape)
