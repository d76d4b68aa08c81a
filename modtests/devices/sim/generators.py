"""Each simulated device has a random stream of its own, which follows CUDA's rules.

One seed gives the same numbers on both devices, and other numbers than on the CPU.
"""

import contextlib
import inspect
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self
from unittest import mock

import torch
from torch import Tensor

from modtests import torch_internals
from modtests.devices.presence import SIM_DEVICES
from modtests.devices.sim.memory import DEVICE_TYPE, resolve

__tracebackhide__ = True

Place = int | str | torch.device | None

_APART = 0x5EED_51DE
"""The bits in which a device's seed differs from the CPU's."""

_thread = threading.local()
_simulated = weakref.WeakValueDictionary[int, torch.Generator]()
"""By address, since a kernel is handed a new Python object for the same generator."""


class _SimulatedGenerator(torch.Generator):
    device = torch.device(DEVICE_TYPE, 0)

    def __init__(self) -> None:
        _simulated[torch_internals.address(self)] = self

    def manual_seed(self, seed: int) -> Self:
        super().manual_seed(seed ^ _APART)
        return self

    def initial_seed(self) -> int:
        return super().initial_seed() ^ _APART

    def seed(self) -> int:
        return super().seed() ^ _APART


_defaults = [_SimulatedGenerator() for _ in range(SIM_DEVICES)]


def install(undo: contextlib.ExitStack) -> None:
    manual_seed_all(torch.initial_seed())
    undo.enter_context(mock.patch.object(torch, "Generator", _Generator))
    # Neither function is replaced, so that both work under a name that was imported earlier.
    seed_others = getattr(*torch_internals.SEED_OTHER_DEVICES)

    def seed_all(seed: int) -> None:
        seed_others(seed)
        manual_seed_all(seed)

    undo.enter_context(mock.patch.object(*torch_internals.SEED_OTHER_DEVICES, seed_all))
    fork = inspect.unwrap(torch.random.fork_rng)
    defaults = {name: each.default for name, each in inspect.signature(fork).parameters.items()}
    undo.callback(setattr, fork, "__defaults__", fork.__defaults__)
    fork.__defaults__ = tuple((defaults | {"device_type": DEVICE_TYPE}).values())


def default_generator(device: Place = None) -> torch.Generator:
    return _defaults[_index(device)]


def manual_seed(seed: int) -> None:
    default_generator().manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    for generator in _defaults:
        generator.manual_seed(int(seed))


def get_rng_state(device: Place = None) -> Tensor:
    return default_generator(device).get_state()


def set_rng_state(state: Tensor, device: Place = None) -> None:
    default_generator(device).set_state(state)


def current_device() -> int:
    return getattr(_thread, "index", 0)


@contextlib.contextmanager
def choosing(device: Place) -> Iterator[None]:
    """Inside, this device's stream is meant where none is named."""
    before, _thread.index = current_device(), _index(device)
    try:
        yield
    finally:
        _thread.index = before


def _index(device: Place) -> int:
    index = torch.device(device).index if isinstance(device, str | torch.device) else device
    return current_device() if index is None else resolve(torch.device(DEVICE_TYPE, index)).index


def draw(device: torch.device, kernel: Callable[[], Any]) -> Any:
    """For a CPU kernel that takes no generator: the CPU's holds the device's state meanwhile."""
    own, state = default_generator(device), torch.get_rng_state()
    torch.set_rng_state(own.get_state())
    try:
        return kernel()
    finally:
        own.set_state(torch.get_rng_state())
        torch.set_rng_state(state)


def check_generator(generator: torch.Generator) -> None:
    if torch_internals.address(generator) not in _simulated:
        raise RuntimeError(f"Expected a '{DEVICE_TYPE}' device type for generator but found 'cpu'")


class _StandsForGenerator(type):
    def __call__(cls, device: Any = "cpu") -> torch.Generator:
        is_simulated = torch.device(device).type == DEVICE_TYPE
        return _SimulatedGenerator() if is_simulated else torch_internals.Generator(device)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch_internals.Generator)


class _Generator(metaclass=_StandsForGenerator):
    """`torch.Generator`, for one more device type."""
