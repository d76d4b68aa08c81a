"""Simulated tensors, and the CPU tensors over the same memory on which kernels run."""

import functools
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from modtests import torch_internals
from modtests.devices.presence import SIM_DEVICES
from modtests.devices.sim.usage import Lease
from modtests.torch_internals import (
    DispatchKey,
    DispatchKeySet,
    relabel,
    sparse_parts,
    sparse_tensor,
    with_flags,
)

DEVICE_TYPE = "lazy"
CPU = torch.device("cpu")
CPU_KERNEL = DispatchKeySet(DispatchKey.CPU)
AUTOCAST_KEY = DispatchKey.AutocastIPU  # type: ignore[attr-defined]

_set_storage = torch.ops.aten.set_.source_Storage_storage_offset


def resolve(device: torch.device) -> torch.device:
    """The device with its index, as a tensor would report it."""
    if device.type != DEVICE_TYPE:
        return device
    if (device.index or 0) >= SIM_DEVICES:
        raise RuntimeError(
            f"invalid device ordinal: {device}, with {SIM_DEVICES} devices simulated"
        )
    return torch.device(DEVICE_TYPE, device.index or 0)


def current_device() -> torch.device:
    """The device of torch's innermost device guard, which only `to` looks up."""
    return torch.empty(0, device=CPU).to(DEVICE_TYPE).device


def host_storage(storage: UntypedStorage) -> UntypedStorage:
    host: UntypedStorage | None = getattr(storage, "host", None)
    # torch's serialisation makes storages of its own from a bare pointer.
    return relabel(storage, CPU) if host is None else host


def device_storage(host: UntypedStorage, device: torch.device) -> UntypedStorage:
    storage = relabel(host, device)
    storage.host = host  # type: ignore[attr-defined]  # Keeps the memory alive.
    # On the host's storage, since the parts of a sparse tensor stand for theirs many times over.
    if getattr(getattr(host, "lease", None), "size", None) != host.nbytes():
        host.lease = Lease(device.index or 0, host.nbytes())  # type: ignore[attr-defined]
    return storage


def to_host(tensor: Tensor) -> Tensor:
    """A CPU tensor over a simulated one's memory."""
    if tensor.is_sparse:
        return sparse_tensor(tensor, *map(to_host, sparse_parts(tensor)))
    host = torch.empty(0, dtype=tensor.dtype, device=CPU).set_(
        host_storage(tensor.untyped_storage()),
        tensor.storage_offset(),
        tensor.shape,
        tensor.stride(),
    )
    return with_flags(host, tensor)


def to_device(host: Tensor, device: torch.device, storage: UntypedStorage | None = None) -> Tensor:
    """A simulated tensor over a CPU one's memory, which `storage` may already stand for."""
    if host.is_sparse:
        return sparse_tensor(host, *(to_device(part, device) for part in sparse_parts(host)))
    if host.layout != torch.strided or host.is_quantized or host.is_nested:
        raise NotImplementedError("The backend sim holds only dense and sparse COO tensors.")
    if torch_internals.is_zero_tensor(host):
        host = torch.zeros(host.shape, dtype=host.dtype, device=CPU)
    tensor = _blank(host.dtype, device, torch.is_inference_mode_enabled()).data
    point_at(tensor, host, storage)
    return with_flags(tensor, host)


def point_at(tensor: Tensor, host: Tensor, storage: UntypedStorage | None) -> None:
    """Give a simulated tensor the memory, shape and strides of a CPU one."""
    memory = host.untyped_storage()
    if storage is None or _extent(storage) != _extent(memory):
        storage = device_storage(memory, tensor.device)
    _set_storage.redispatch(
        CPU_KERNEL, tensor, storage, host.storage_offset(), host.shape, host.stride()
    )


def _extent(storage: UntypedStorage) -> tuple[int, int]:
    return storage.data_ptr(), storage.nbytes()


class _Mould(Tensor):
    """Only a subclass can be made for a device that has no allocator."""

    @classmethod
    def __torch_dispatch__(cls, *args: object, **kwargs: object) -> Any:
        return NotImplemented


@functools.cache
def _blank(dtype: torch.dtype, device: torch.device, inference: bool) -> Tensor:
    """An empty plain tensor on the device.

    The CPU key lets `parameter.data = ...` cross devices, as it does for CUDA, so that
    `Module.to` keeps tied weights tied. The device's own key outranks it in dispatch.
    """
    keys = CPU_KERNEL | DispatchKeySet(AUTOCAST_KEY)
    with torch.inference_mode(inference), torch_internals.without_python_dispatch():
        mould = torch_internals.wrapper(_Mould, dtype, device, keys)
        blank: Tensor = torch.ops.aten.detach.default.redispatch(CPU_KERNEL, mould)
    return blank
