"""Puts a backend's device to use, and leaves the process as it was."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from modtests.devices import sim
from modtests.devices.activation import clear_errors, switching
from modtests.devices.presence import count_devices
from modtests_ci.backends import Backend


@contextlib.contextmanager
def use(backend: Backend) -> Iterator[torch.device]:
    """Yield the device as its tensors report it, index included. May raise `DeviceAbsent`."""
    count_devices(backend)
    with _full_precision(backend), switching(backend):
        if backend.device == "sim":
            with sim.simulate() as device:
                yield device
        else:
            try:
                yield torch.empty(0, device=backend.device).device
            finally:
                clear_errors(backend)


def second_device(backend: Backend, first: torch.device) -> torch.device | None:
    """Another device of the backend than the one that `use` gave, if this process sees one."""
    if first.index is None or count_devices(backend) < 2:
        return None
    return torch.device(first.type, 1 if first.index == 0 else 0)


@contextlib.contextmanager
def _full_precision(backend: Backend) -> Iterator[None]:
    """Make float32 mean float32 in matrix products, convolutions and RNNs, on the CPU too.

    Products in half precision add up in float32, as the tolerance rule assumes.

    torch has an old and a new set of switches, and refuses to read the old ones while the two
    disagree. So both are set, the old first, since that overwrites the new.
    """
    backends: Any = torch.backends
    cudnn, onednn = backends.cudnn, backends.mkldnn
    switches = [onednn.matmul, onednn.conv, onednn.rnn]
    on_gpu = backend.device not in ("cpu", "sim")
    if not on_gpu and all(each.fp32_precision in ("none", "ieee") for each in switches):
        yield
        return
    switches += [backends.cuda.matmul, cudnn.conv, cudnn.rnn]
    with contextlib.ExitStack() as undo:
        for switch in switches:
            undo.callback(_restore, switch, switch.fp32_precision)
        with contextlib.suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        with contextlib.suppress(RuntimeError):
            undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = False
        for switch in switches:
            switch.fp32_precision = "ieee"
        _add_up_in_float32(backends.cuda.matmul, undo)
        yield


def _add_up_in_float32(cublas: Any, undo: contextlib.ExitStack) -> None:
    """By default, cuBLAS may add up the parts of a split product in half precision."""
    for half in "fp16", "bf16":
        name = f"allow_{half}_reduced_precision_reduction"
        splits = getattr(cublas, f"{name}_split_k")
        undo.callback(setattr, cublas, name, (getattr(cublas, name), splits))
        setattr(cublas, name, (False, splits))
    undo.callback(setattr, cublas, "allow_fp16_accumulation", cublas.allow_fp16_accumulation)
    cublas.allow_fp16_accumulation = False


def _restore(switch: Any, precision: str) -> None:
    """A switch at "none" reads as its parent does, and must go on following it."""
    switch.fp32_precision = "none"
    if switch.fp32_precision != precision:
        switch.fp32_precision = precision
