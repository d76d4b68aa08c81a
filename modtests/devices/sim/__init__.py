"""A simulated accelerator: real values in host memory, under CUDA's rules on mixing devices.

It is a backend in the dispatcher's own terms. Its tensors are plain `torch.Tensor`s, so
parameters, views, autograd and `Module.to` behave as torch makes them behave on any device, and
CPU tensors are never touched. It borrows the device type `lazy`, which every build of torch
knows and leaves without kernels. Unlike `meta`, no library skips work on it; unlike
PrivateUse1, it can be given back.
"""

import contextlib
import threading
from collections.abc import Iterator

import torch

from modtests.devices.presence import DeviceAbsent
from modtests.devices.sim import autocast, generators, kernels, refusals, runtime, type_names
from modtests.devices.sim.memory import DEVICE_TYPE

_lock = threading.Lock()
_installed = contextlib.ExitStack()
_users = 0


@contextlib.contextmanager
def simulate() -> Iterator[torch.device]:
    """Yield the first simulated device. Its tensors can be used only inside a simulation."""
    global _users
    with _lock:
        if not _users:
            _install()
        _users += 1
    try:
        yield torch.device(DEVICE_TYPE, 0)
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _installed.close()


def _install() -> None:
    if kernels.device_type_is_taken():
        raise DeviceAbsent(
            f"The backend sim is absent: it borrows the device type {DEVICE_TYPE!r}, which "
            "torch._lazy has taken in this process. Run it in a process of its own."
        )
    with contextlib.ExitStack() as undo:
        for part in (kernels, runtime, generators, autocast, refusals, type_names):
            part.install(undo)
        _installed.push(undo.pop_all())
