"""On the CPU, some kernels, mostly in backward, add up in half precision, row by row.

From some dozens of rows on, that is further off than rounding allows, in any module that calls one.
"""

import re
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from modtests.engine.building import trees

_KERNELS = re.compile(
    r"layer_norm|embedding(_bag)?|__getitem__|conv(_transpose)?\dd|bilinear|pad|nll_loss"
    r"|cross_entropy|adaptive_(avg|max)_pool\dd(_with_indices)?"
)


class SumsInFloat32(TorchFunctionMode):
    """Runs those kernels in float32 and rounds their results once, keeping all other errors."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _KERNELS.fullmatch(name := getattr(func, "__name__", "")):
            tensors = trees.tensors_in((args, kwargs)).values()
            dtype, *others = {t.dtype for t in tensors if t.is_floating_point()} or [None]
            # With no tensor for an index, the result is a view, and has to stay one.
            is_view = name == "__getitem__" and len(tensors) == 1
            if dtype and dtype.itemsize == 2 and not others and not is_view:
                args, kwargs = _cast((args, kwargs), torch.float32)
                return _cast(func(*args, **kwargs), dtype)
        return func(*args, **kwargs)


def _cast(tree: Any, dtype: torch.dtype) -> Any:
    return trees.map_tensors(lambda t: t.to(dtype) if t.is_floating_point() else t, tree)
