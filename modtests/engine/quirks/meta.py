"""To the meta device and back."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from modtests.engine.faults import Unchecked

META = torch.device("meta")


def emptied(module: nn.Module, device: torch.device) -> nn.Module:
    """`module.to_empty(device=device)`, without the half second that importing SymPy takes."""
    if isinstance(module, torch.jit.ScriptModule):
        raise Unchecked("a TorchScript module has no to_empty()")
    with _PlainEmptyLike():
        return module.to_empty(device=device)


class _PlainEmptyLike(TorchFunctionMode):
    """torch's `empty_like` works out a meta tensor's strides symbolically, unless told them."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.empty_like and _is_contiguous_on_meta(args[0]):
            kwargs = {"memory_format": torch.contiguous_format} | kwargs
        return func(*args, **kwargs)


def _is_contiguous_on_meta(tensor: Tensor) -> bool:
    return tensor.is_meta and tensor.layout == torch.strided and tensor.is_contiguous()
