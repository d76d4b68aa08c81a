"""What a backend adds to torch's Python side: `torch.<type>` and serialisation."""

import contextlib
import types
from unittest import mock

import torch
from torch import UntypedStorage

from modtests import torch_internals
from modtests.devices.presence import SIM_DEVICES
from modtests.devices.sim import generators, memory, type_names
from modtests.devices.sim.memory import DEVICE_TYPE

__tracebackhide__ = True


def install(undo: contextlib.ExitStack) -> None:
    undo.callback(torch.get_device_module.cache_clear)
    undo.enter_context(mock.patch.object(torch, DEVICE_TYPE, _DEVICE_MODULE, create=True))
    package = (100, _location_of, _restore_to)
    torch.serialization.register_package(*package)  # type: ignore[arg-type]
    undo.callback(torch_internals.unregister_package, package)


_DEVICE_MODULE = types.SimpleNamespace(
    is_available=lambda: True,
    device_count=lambda: SIM_DEVICES,
    current_device=generators.current_device,
    device=generators.choosing,
    synchronize=lambda device=None: None,
    empty_cache=lambda: None,
    manual_seed=generators.manual_seed,
    manual_seed_all=generators.manual_seed_all,
    get_rng_state=generators.get_rng_state,
    set_rng_state=generators.set_rng_state,
    **type_names.TYPES,
    **{torch_internals.DEVICE_IS_IN_USE: True},
)


def _location_of(storage: UntypedStorage) -> str | None:
    return str(storage.device) if storage.device.type == DEVICE_TYPE else None


def _restore_to(host: UntypedStorage, location: str) -> UntypedStorage | None:
    if location.partition(":")[0] != DEVICE_TYPE:
        return None
    return memory.device_storage(host, memory.resolve(torch.device(location)))
