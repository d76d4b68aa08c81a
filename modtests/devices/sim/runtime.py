"""What a backend adds to torch's Python side: `torch.<type>`, generators and serialisation."""

import contextlib
import types
import weakref
from typing import Any
from unittest import mock

import torch
from torch import UntypedStorage

from modtests import torch_internals
from modtests.devices.presence import SIM_DEVICES
from modtests.devices.sim import memory
from modtests.devices.sim.memory import DEVICE_TYPE

__tracebackhide__ = True


def install(undo: contextlib.ExitStack) -> None:
    undo.callback(torch.get_device_module.cache_clear)
    undo.enter_context(mock.patch.object(torch, DEVICE_TYPE, _DEVICE_MODULE, create=True))
    undo.enter_context(mock.patch.object(torch, "Generator", _Generator))
    package = (100, _location_of, _restore_to)
    torch.serialization.register_package(*package)  # type: ignore[arg-type]
    undo.callback(torch_internals.unregister_package, package)


_DEVICE_MODULE = types.SimpleNamespace(
    is_available=lambda: True,
    device_count=lambda: SIM_DEVICES,
    current_device=lambda: 0,
    device=contextlib.nullcontext,
    synchronize=lambda device=None: None,
    # The simulated devices draw from the CPU's default generator.
    manual_seed=torch.default_generator.manual_seed,
    get_rng_state=lambda device=None: torch.get_rng_state(),
    set_rng_state=lambda state, device=None: torch.set_rng_state(state),
)


def _location_of(storage: UntypedStorage) -> str | None:
    return str(storage.device) if storage.device.type == DEVICE_TYPE else None


def _restore_to(host: UntypedStorage, location: str) -> UntypedStorage | None:
    if location.partition(":")[0] != DEVICE_TYPE:
        return None
    return memory.device_storage(host, memory.resolve(torch.device(location)))


def check_generator(generator: torch.Generator) -> None:
    if torch_internals.address(generator) not in _simulated:
        raise RuntimeError(f"Expected a '{DEVICE_TYPE}' device type for generator but found 'cpu'")


class _SimulatedGenerator(torch.Generator):
    device = torch.device(DEVICE_TYPE, 0)


_simulated = weakref.WeakValueDictionary[int, _SimulatedGenerator]()
"""By address, since a kernel is handed a new Python object for the same generator."""


class _StandsForGenerator(type):
    def __call__(cls, device: Any = "cpu") -> torch.Generator:
        if torch.device(device).type != DEVICE_TYPE:
            return torch_internals.Generator(device)
        generator = _SimulatedGenerator()
        _simulated[torch_internals.address(generator)] = generator
        return generator

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch_internals.Generator)


class _Generator(metaclass=_StandsForGenerator):
    """`torch.Generator`, for one more device type."""
