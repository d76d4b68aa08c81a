"""Which inputs may take any value, and which are only data."""

import functools
import re

import torch
from torch import Tensor

from modtests.case import Case
from modtests.engine.building.sizing import sized
from modtests.engine.trials.trial import Trial

_TARGET = re.compile(r"target|label|truth|mask|timestep|(^|_)(gt|true)($|_)")


@functools.lru_cache(maxsize=8192)
def unbounded(case: Case) -> frozenset[str]:
    """The inputs that have both signs in some draw, and so no domain to keep to."""
    found: set[str] = set()
    for seed in range(4):
        drawn = Trial(sized(case), seed=seed).drawn.varying
        real = {name: t for name, t in drawn.items() if t.is_floating_point() and t.numel()}
        found |= {name for name, tensor in real.items() if tensor.min() < 0 < tensor.max()}
        if found == real.keys():
            break
    return frozenset(found)


def targets(trial: Trial) -> set[str]:
    """The floating inputs whose gradient nobody asks for: by their name, or as they hold labels."""
    varying = list(trial.drawn.varying.items())
    named = {name for name, _ in varying if _TARGET.search(trial.labels[name])}
    return named | {name for name, x in varying[1:] if is_whole(x) and x.min() < x.max()}


def is_whole(tensor: Tensor) -> bool:
    """Whether it holds whole numbers alone, as labels, masks and timesteps do."""
    is_plain = (
        tensor.is_floating_point() and tensor.layout == torch.strided and not tensor.is_nested
    )
    return is_plain and tensor.numel() > 0 and not tensor.frac().any()
