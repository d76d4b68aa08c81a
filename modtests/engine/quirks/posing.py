"""Some code knows two devices, the CPU and CUDA. To such code, sim can pose as the second."""

import contextlib
import inspect
import traceback
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from modtests.devices.sim.memory import DEVICE_TYPE
from modtests.devices.sim.type_names import TYPES
from modtests.engine.lines import own_line


class AsCuda(TorchFunctionMode):
    """Use `applied()`. Afterwards `line` is where the module first asked for the device's kind."""

    line = ""

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        convert = Tensor.type

        def by_name(tensor: Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
            result = convert(tensor, _on_sim(dtype), *args, **kwargs)
            is_asked = dtype is None and self._is_asked(tensor)
            return result.replace(DEVICE_TYPE, "cuda") if is_asked else result

        with (
            mock.patch.dict(vars(torch.cuda), TYPES),
            mock.patch.object(Tensor, "type", by_name),
            self,
        ):
            yield

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name == "__get__" and func.__self__ is Tensor.is_cuda:
            return self._is_asked(args[0])
        if name == "cuda":
            place = [*args[1:], kwargs.get("device")][0]
            return args[0].to(DEVICE_TYPE if place is None else _place(place))
        return _call_placed(func, args, kwargs, _place)

    def _is_asked(self, tensor: Tensor) -> bool:
        """By the module. torch would go on to call CUDA's libraries."""
        stack = list(traceback.walk_stack(inspect.currentframe()))
        packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in stack)
        asker = next(package for package in packages if package != "modtests")
        if tensor.device.type != DEVICE_TYPE or asker == "torch":
            return False
        self.line = self.line or own_line(stack)
        return True


class ByNumber(TorchFunctionMode):
    """A bare number, as from `x.get_device()`, means the accelerator that torch was built for.

    Here it means a device of sim's. Afterwards `was_met` says whether the module gave one.
    """

    was_met = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _call_placed(func, args, kwargs or {}, self._place)

    def _place(self, device: Any) -> Any:
        if type(device) is not int:
            return device
        self.was_met = True
        return _place(device)


def _call_placed(func: Any, args: Any, kwargs: Any, place: Callable[[Any], Any]) -> Any:
    """Call `func`, with `place` applied to the argument that may name a device."""
    if func is Tensor.to and len(args) > 1:
        args = (args[0], place(args[1]), *args[2:])
    return func(*args, **{k: place(v) if k == "device" else v for k, v in kwargs.items()})


def _place(device: Any) -> Any:
    if type(device) is int:
        return torch.device(DEVICE_TYPE, device)
    return _on_sim(str(device)) if isinstance(device, str | torch.device) else device


def _on_sim(name: Any) -> Any:
    return name.replace("cuda", DEVICE_TYPE) if isinstance(name, str) else name
