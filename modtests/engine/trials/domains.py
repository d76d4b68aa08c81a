"""Which inputs may take any value."""

import functools

from modtests.case import Case
from modtests.engine.building.sizing import sized
from modtests.engine.trials.trial import Trial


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
