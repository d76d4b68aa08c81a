"""On the CPU, the backward of a few kernels reads a weight as if it were dense."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from modtests.engine.building import trees

_KERNELS = ("batch_norm", "instance_norm")


class DenseWeights(TorchFunctionMode):
    """Gives those kernels dense copies of all but their input, keeping all other errors."""

    was_needed = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") not in _KERNELS or not args:
            return func(*args, **kwargs)
        given = args[1:], kwargs
        dense = trees.map_tensors(Tensor.contiguous, given)
        result = func(args[0], *dense[0], **dense[1])
        pairs = zip(trees.tensors_in(given).values(), trees.tensors_in(dense).values(), strict=True)
        for tensor, copy in ((one, other) for one, other in pairs if one is not other):
            self.was_needed = True
            if not torch.equal(tensor, copy):  # A running statistic was updated.
                tensor.data.copy_(copy)
        return result
