"""What a variation costs, counted so that every machine stops a walk at the same size."""

import functools
import math
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from modtests.case import MODES, Case
from modtests.engine.building.sizing import sized
from modtests.engine.trials.trial import Trial

_STEP = 3000
"""What an operation costs however small it is, in elements."""

NOISE_SECONDS = 0.02
"""Shorter times are mostly noise, and say nothing of growth."""


@dataclass(frozen=True, slots=True)
class Cost:
    elements: float = 0
    """In all results of the float64 forward pass. That bounds the memory too."""
    operations: float = 0
    seconds: float = 0

    @property
    def work(self) -> float:
        return self.elements + _STEP * self.operations

    @property
    def growing(self) -> tuple[float, float, float]:
        return self.elements, self.operations, self.seconds


def extrapolate(known: list[tuple[int, Cost]], size: int) -> Cost:
    """From the last two sizes: along their line, or their power law if that rises faster."""
    (small, first), (large, last) = known[-2:] if len(known) > 1 else [(0, Cost()), *known]

    def one(low: float, high: float) -> float:
        linear = high + max(high - low, 0) / (large - small) * (size - large)
        power = math.log(high / low, large / small) if min(low, high, small) > 0 else 0
        return max(linear, high * float((size / large) ** min(power, 3)))

    return Cost(*map(one, first.growing, last.growing))


@functools.lru_cache(maxsize=8192)
def modes_are_alike(case: Case) -> bool:
    """Whether train and eval make the same calls of torch, so that one mode speaks for both."""
    records: list[list[object]] = []
    for mode in MODES:
        trial = Trial(sized(case), mode=mode)
        try:
            module, inputs = trial.build(), trial.inputs()
            with _Record() as record:
                trial.call(module, inputs)
        except Exception:
            return False
        records.append(record.calls)
    return records[0] == records[1]


class _Record(TorchFunctionMode):
    def __init__(self) -> None:
        self.calls: list[object] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = (*args, *(kwargs or {}).values())
        self.calls.append((func, [each for each in given if isinstance(each, int | float | str)]))
        return func(*args, **kwargs or {})


class Meter(TorchFunctionMode):
    """Counts the operations in a block, and the elements of their results."""

    def __init__(self) -> None:
        self.elements = self.operations = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        first = result[0] if type(result) is tuple and result else result
        if isinstance(first, Tensor) and not is_lazy(first):
            name = getattr(func, "__name__", "")
            self.operations += 1
            self.elements += 0 if name in _VIEWS else first.numel()
            if name in _FUSED and len(args) > 1:
                self._add_hidden(name, *args[:2])
        return result

    def _add_hidden(self, name: str, first: Tensor, second: Any) -> None:
        if "attention" in name:
            keys = second.shape[0 if name.startswith("multi") else -2]
            self.elements += 4 * first.numel() // max(first.shape[-1], 1) * keys
        else:
            self.operations += 4 * max(first.shape[:-1], default=1)


_FUSED = frozenset(
    ["scaled_dot_product_attention", "multi_head_attention_forward", "lstm", "gru"]
) | {"rnn_tanh", "rnn_relu"}
"""They do far more than their results show."""

_VIEWS = frozenset(
    ["__get__", "detach", "requires_grad_", "unsqueeze", "squeeze", "unflatten", "expand"]
) | {"transpose", "permute", "movedim", "view", "reshape", "flatten", "chunk", "split", "unbind"}
