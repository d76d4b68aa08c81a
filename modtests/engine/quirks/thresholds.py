"""Numbers that depend on the dtype, so that a float64 run computes another formula.

A comparison rounds its number to the tensor's dtype: in float16, 6.28125 >= 2 * pi holds. And
RMSNorm's epsilon is by default the dtype's own.
"""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from modtests.engine.quirks.mends import Kernel, Mend

_EXCUSE = "rms_norm takes the epsilon of the dtype. With the same one in float64, it is right."
_COMPARISONS = frozenset({"eq", "ne", "ge", "gt", "le", "lt"})


class RoundedThresholds(TorchFunctionMode):
    """Has a float64 run compare with the numbers that a run in `dtype` compares with."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype.to_real()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "").strip("_") in _COMPARISONS:
            args = [self._round(each) if type(each) is float else each for each in args]
        return func(*args, **kwargs or {})

    def _round(self, number: float) -> float:
        return torch.tensor(number, dtype=self._dtype).item()


def same_epsilon(dtype: torch.dtype) -> Mend:
    """It has a float64 run take the epsilon that a run in `dtype` takes."""
    epsilon = min(torch.finfo(dtype).eps, torch.finfo(torch.float32).eps)

    def rms_norm(kernel: Kernel, *args: Any, **kwargs: Any) -> Any:
        is_given = [*args[3:], kwargs.get("eps")][0] is not None
        if is_given or dtype.to_real() == torch.float64:
            return None
        return kernel(*args[:3], **kwargs | {"eps": epsilon})

    return Mend("rms_norm", _EXCUSE, rms_norm, only_cpu=False)
