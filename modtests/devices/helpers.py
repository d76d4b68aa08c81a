"""Facts about devices, for tests that do without the matrix."""

from pathlib import Path

import torch

from modtests.devices.dtypes import ALL_DTYPES
from modtests.devices.gaps import has_dtype
from modtests.devices.presence import count_devices, is_present
from modtests.devices.sim.memory import DEVICE_TYPE
from modtests_ci.backends import BUILT_IN, Backend
from modtests_ci.config import load_config


def available_devices() -> list[torch.device]:
    """The CPU, then each accelerator that this process sees, declared backends included."""
    backends = load_config(Path.cwd()).all_backends.values()
    present = [each for each in backends if each.device not in ("cpu", "sim") and is_present(each)]
    found = (torch.device(each.device, i) for each in present for i in range(count_devices(each)))
    return [torch.device("cpu"), *dict.fromkeys(found)]


def math_dtypes(device: torch.device | str) -> tuple[torch.dtype, ...]:
    """The dtypes in which a device, or the backend of that name, adds, subtracts and multiplies."""
    backend = backend_of(device)
    return tuple(each for each in ALL_DTYPES if each != torch.bool and has_dtype(backend, each))


def backend_of(device: torch.device | str) -> Backend:
    kind = str(device).partition(":")[0].casefold()
    known = load_config(Path.cwd()).all_backends
    if kind not in BUILT_IN:
        for each in known.values():
            if each.name not in BUILT_IN and kind in (each.name, each.device):
                return each
    name = {DEVICE_TYPE: "sim", "cuda": "rocm" if torch.version.hip else "cuda"}.get(kind, kind)
    return known.get(name, Backend(name, name))
