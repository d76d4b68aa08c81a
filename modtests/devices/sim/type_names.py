"""Tensor types by name, such as `torch.lazy.FloatTensor`. torch writes those, but reads none."""

import contextlib
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from modtests.devices.sim import memory
from modtests.devices.sim.memory import CPU, DEVICE_TYPE

__tracebackhide__ = True

_PREFIX = f"torch.{DEVICE_TYPE}."
_SPARSE = "sparse."
_NAMES = "double float half bfloat16 cdouble cfloat long int short int8 uint8 bool"
_DTYPES = {
    torch.empty(0, dtype=dtype, device=CPU).type().removeprefix("torch."): dtype
    for dtype in (getattr(torch, name) for name in _NAMES.split())
}
_convert = Tensor.type


class TensorType(type):
    """As `torch.cuda.FloatTensor` is, it is a constructor, and a class of its tensors."""

    dtype: torch.dtype

    def __call__(cls, *args: Any) -> Tensor:
        return torch.empty(0, dtype=cls.dtype, device=memory.current_device()).new(*args)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Tensor) and _type(value) == _PREFIX + cls.__name__


TYPES = {name: TensorType(name, (), {"dtype": dtype}) for name, dtype in _DTYPES.items()}


def install(undo: contextlib.ExitStack) -> None:
    undo.enter_context(mock.patch.object(Tensor, "type", _type))


def _type(tensor: Tensor, dtype: Any = None, non_blocking: bool = False, **more: Any) -> Any:
    is_simulated = tensor.device.type == DEVICE_TYPE
    if dtype is None and is_simulated and tensor.is_sparse:
        return _PREFIX + _convert(memory.to_host(tensor.detach())).removeprefix("torch.")
    name = _PREFIX + dtype.__name__ if isinstance(dtype, TensorType) else dtype
    if isinstance(name, str) and name.startswith(_PREFIX):
        wanted = _DTYPES.get(name.removeprefix(_PREFIX).removeprefix(_SPARSE))
        if wanted is not None:
            return tensor.to(tensor.device if is_simulated else memory.current_device(), wanted)
    return _convert(tensor) if dtype is None else _convert(tensor, dtype, non_blocking, **more)


_type.__name__ = "type"
