"""The simulated device's kernels: hold the arguments to the rules, then run the CPU's kernel."""

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

from modtests import torch_internals
from modtests.devices.sim import generators, memory
from modtests.devices.sim.memory import CPU, CPU_KERNEL, DEVICE_TYPE
from modtests.devices.sim.rules import Operand, common_device
from modtests.devices.sim.usage import USAGE
from modtests.torch_internals import DispatchKey, DispatchKeySet, OpOverload, address, schema

__tracebackhide__ = True

_DENSE = DispatchKey.Lazy
_SPARSE = DispatchKey.SparseLazy
_ANY_INDEX = torch.device(DEVICE_TYPE)
_CPU_AUTOCAST = DispatchKeySet(DispatchKey.AutocastCPU)

_SHAPE_ONLY = ("as_strided", "view", "_reshape_alias", "unfold")
"""Their CPU kernels read no memory, and so serve any device."""

_SPARSE_SHAPE_ONLY = (
    "_sparse_coo_tensor_with_dims",
    "_sparse_coo_tensor_with_dims_and_tensors",
    "_indices",
    "_values",
    "indices",
    "values",
    "_nnz",
    "sparse_dim",
    "dense_dim",
    "is_coalesced",
    "_coalesced_",
    "copy_sparse_to_sparse_",
)

_NOT_GENERIC = (
    "_to_copy",
    "copy_",
    "clone",
    "empty.memory_format",
    "empty_strided",
    "empty_like",
    "convolution",
    "_convolution",
    "convolution_backward",
)
"""torch's generic kernels for these would ask for a vendor's library, or lose the strides."""


def device_type_is_taken() -> bool:
    return torch_internals.has_fallback(_DENSE)


def install(undo: contextlib.ExitStack) -> None:
    everything, aten = library("_", undo), library("aten", undo)
    for key in (_DENSE, _SPARSE):
        everything.fallback(key, run, False)
    for name, key, kernel in _kernels():
        aten.impl(name, key, kernel, False)


def library(namespace: str, undo: contextlib.ExitStack) -> Any:
    registrations = torch_internals.registrations(namespace)
    undo.callback(registrations.reset)
    return registrations


def find(name: str) -> OpOverload[..., Any]:
    found: OpOverload[..., Any] = operator.attrgetter(name if "." in name else f"{name}.default")(
        torch.ops.aten
    )
    return found


@functools.cache
def _kernels() -> list[tuple[str, DispatchKey, Callable[..., Any]]]:
    """For the operations that a fallback would not see, or would only slow down."""
    sparse_cpu = DispatchKeySet(DispatchKey.SparseCPU)
    return [
        *((n, _DENSE, functools.partial(find(n).redispatch, CPU_KERNEL)) for n in _SHAPE_ONLY),
        *((n, _DENSE, functools.partial(run, find(n))) for n in {*_NOT_GENERIC, *_tuned_for_cpu()}),
        *((n, _SPARSE, functools.partial(run, find(n))) for n in _NOT_GENERIC),
        *(
            (n, _SPARSE, functools.partial(find(n).redispatch, sparse_cpu))
            for n in _SPARSE_SHAPE_ONLY
        ),
    ]


def _tuned_for_cpu() -> list[str]:
    """Operations with a generic kernel too, which rounds worse than any real device's."""
    registered = torch_internals.operations_with
    generic = {*registered("CompositeExplicitAutograd"), *registered("CompositeImplicitAutograd")}
    both = generic.intersection(registered("CPU"))
    return [name.removeprefix("aten::") for name in both if name.startswith("aten::")]


def run(op: OpOverload[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    USAGE.operations += 1
    call = _Call(op)
    names = call.signature.names
    args = tuple(call.lower(name, value) for name, value in zip(names, args, strict=False))
    kwargs = {name: call.lower(name, value) for name, value in kwargs.items()}
    device = call.choose_device()
    with torch_internals.without_keys(_CPU_AUTOCAST):
        kernel = functools.partial(op, *call.box_numbers(args), **kwargs)
        result = call.with_stream(device, kernel) if call.signature.is_random else kernel()
    call.write_back()
    return call.lift(result, device)


class _Signature(NamedTuple):
    operation: str
    names: tuple[str, ...]
    written: frozenset[str]
    strict_tensors: tuple[int, ...]
    """The positions that take a tensor, but no Python number in its place."""
    is_random: bool


@functools.cache
def _signature(op: OpOverload[..., Any]) -> _Signature:
    arguments = schema(op).arguments
    operation = schema(op).name.partition("::")[2]
    tensors = tuple(i for i, each in enumerate(arguments) if str(each.type) == "Tensor")
    return _Signature(
        operation,
        tuple(each.name for each in arguments),
        frozenset(each.name for each in arguments if each.alias_info and each.alias_info.is_write),
        () if torch_internals.takes_numbers(operation) else tensors,
        torch.Tag.nondeterministic_seeded in op.tags,
    )


class _Call:
    """Takes one operation's arguments down to the CPU, and its results back up."""

    def __init__(self, op: OpOverload[..., Any]) -> None:
        self.signature = _signature(op)
        self._operands: list[Operand] = []
        self._asked_for: torch.device | None = None
        self._generator: torch.Generator | None = None
        self._storages: dict[int, UntypedStorage] = {}
        self._written: list[tuple[Tensor, Tensor]] = []

    def lower(self, name: str, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._lower_tensor(name, value)
        if isinstance(value, list):
            return [self.lower(name, each) for each in value]
        if isinstance(value, torch.device):
            if value == _ANY_INDEX and self.signature.operation != "_to_copy":
                value = memory.current_device()
            self._asked_for = memory.resolve(value)
            return CPU if value.type == DEVICE_TYPE else value
        if isinstance(value, UntypedStorage):
            self._operands.append(Operand(name, value.device, is_scalar=False))
            return self._lower_storage(value)
        if isinstance(value, torch_internals.Generator):
            self._generator = value
        return value

    def choose_device(self) -> torch.device:
        device = self._asked_for or common_device(self.signature.operation, self._operands)
        if self._generator is not None:
            generators.check_generator(self._generator)
        return device

    def with_stream(self, device: torch.device, kernel: Callable[..., Any]) -> Any:
        if self._generator is not None or device.type != DEVICE_TYPE:
            return kernel()
        if "generator" in self.signature.names:
            return kernel(generator=generators.default_generator(device))
        return generators.draw(device, kernel)

    def box_numbers(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """The dispatcher hands over a wrapped number as a bare one, and may not take it back."""
        for index in self.signature.strict_tensors:
            if index < len(args) and isinstance(args[index], int | float | complex):
                partner = next(each for each in args if isinstance(each, Tensor))
                dtype = torch.result_type(partner, args[index])
                number = torch.scalar_tensor(args[index], dtype=dtype, device=CPU)
                args = (*args[:index], number, *args[index + 1 :])
        return args

    def write_back(self) -> None:
        """Values were written in place. A new shape or storage has to be carried over."""
        for tensor, host in self._written:
            if tensor is host:
                continue
            if host.is_sparse:
                torch.ops.aten.copy_sparse_to_sparse_(tensor, memory.to_device(host, tensor.device))
            elif _geometry(tensor) != _geometry(host):
                memory.point_at(tensor, host, self._storage_for(host))

    def lift(self, result: Any, device: torch.device) -> Any:
        if isinstance(result, list | tuple):
            return type(result)(self.lift(each, device) for each in result)
        if not isinstance(result, Tensor):
            return result
        for tensor, host in self._written:
            if result is host:
                return tensor
        if device.type != DEVICE_TYPE:
            return result
        return memory.to_device(result, device, self._storage_for(result))

    def _lower_tensor(self, name: str, tensor: Tensor) -> Tensor:
        device, written = tensor.device, name in self.signature.written
        self._operands.append(Operand(name, device, tensor.dim() == 0 and not written))
        host = tensor
        if device.type == DEVICE_TYPE:
            host = memory.to_host(tensor)
            if not tensor.is_sparse:
                self._storages[address(host.untyped_storage())] = tensor.untyped_storage()
        if written:
            self._written.append((tensor, host))
        return host

    def _lower_storage(self, storage: UntypedStorage) -> UntypedStorage:
        host = memory.host_storage(storage)
        self._storages[address(host)] = storage
        return host

    def _storage_for(self, host: Tensor) -> UntypedStorage | None:
        """The simulated storage of the argument that a result is a view of."""
        if host.layout != torch.strided:
            return None
        return self._storages.get(address(host.untyped_storage()))


def _geometry(tensor: Tensor) -> tuple[object, ...]:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.untyped_storage().nbytes()
