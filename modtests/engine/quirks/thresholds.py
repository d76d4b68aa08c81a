"""A comparison rounds its number to the tensor's dtype: in float16, 6.28125 >= 2 * pi holds."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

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
