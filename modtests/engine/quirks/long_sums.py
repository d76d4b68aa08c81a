"""On the CPU, the backward of a few kernels adds up in half precision, row by row.

From some dozens of rows on, that is further off than rounding allows, in any module that calls one.
"""

from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from modtests.engine.building import trees

_KERNELS = ("layer_norm", "embedding", "__getitem__")


class SumsInFloat32(TorchFunctionMode):
    """Runs those kernels in float32 and rounds their results once, keeping all other errors."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in _KERNELS:
            tensors = trees.tensors_in((args, kwargs)).values()
            dtype, *others = {t.dtype for t in tensors if t.is_floating_point()} or [None]
            # With no tensor for an index, the result is a view, and has to stay one.
            if len(tensors) > 1 and dtype and dtype.itemsize == 2 and not others:
                args, kwargs = trees.map_tensors(_widen, (args, kwargs))
                return func(*args, **kwargs).to(dtype)
        return func(*args, **kwargs)


def _widen(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor
