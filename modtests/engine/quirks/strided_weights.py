"""On the CPU, the backward of a few kernels reads a weight as if it were dense."""

from typing import Any

from torch import nn
from torch.overrides import TorchFunctionMode

from modtests.engine.building import trees

_KERNELS = ("batch_norm", "instance_norm")


class DenseWeights(TorchFunctionMode):
    """Gives those kernels dense copies of the parameters, keeping all other errors."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in _KERNELS:
            args, kwargs = trees.map_tensors(
                lambda t: t.contiguous() if isinstance(t, nn.Parameter) else t, (args, kwargs)
            )
        return func(*args, **kwargs)
