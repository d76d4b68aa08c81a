"""Every private name of torch that modtests uses. No other file may use one.

tests/modtests/test_torch_internals.py says which of them a new torch has broken.
"""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, UntypedStorage, nn
from torch._C import DispatchKey as DispatchKey
from torch._C import DispatchKeySet as DispatchKeySet
from torch._library.custom_ops import CustomOpDef
from torch._ops import OpOverload as OpOverload
from torch._subclasses.fake_tensor import is_fake
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves as tree_leaves
from torch.utils._pytree import tree_map as tree_map

BatchNorm = _BatchNorm
Generator = torch._C.Generator
scoped_library: Any = torch.library._scoped_library
AUTOCAST_AVAILABLE = (torch._C, "_is_autocast_available")
SEED_OTHER_DEVICES = (torch.random, "_seed_custom_device")
"""`torch.manual_seed` and `torch.seed` call it."""
DEVICE_IS_IN_USE = "_initialized"
"""The attribute of `torch.<type>` without which a checkpoint saves no random state of a device."""
TRACE_LOGGER = "torch.__trace"
"""It ignores `logging.disable`, and sends pytest an empty record for each step of an export."""
RNN_WEIGHT_LIST = "_flat_weights"
"""The attribute in which an RNN lists its parameters a second time."""

_C: Any = torch._C


class DispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or else the first operation would import the compiler, for two seconds.


def onednn_lacks_bfloat16() -> bool:
    """As on x86 processors without AVX-512."""
    return torch.backends.mkldnn.is_available() and not torch.ops.mkldnn._is_mkldnn_bf16_supported()


def onednn_halves() -> set[torch.dtype]:
    """The half-precision dtypes for which oneDNN has kernels on this processor."""
    if not torch.backends.mkldnn.is_available():
        return set()
    asks = torch.ops.mkldnn._is_mkldnn_fp16_supported, torch.ops.mkldnn._is_mkldnn_bf16_supported
    return {half for half, ask in zip((torch.float16, torch.bfloat16), asks, strict=True) if ask()}


@functools.cache
def amx_halves() -> frozenset[torch.dtype]:
    """Those of them for which it has the matrix units of Intel's AMX."""
    is_allowed = re.search("AMX|ALL|DEFAULT", os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL").upper())
    if not (is_allowed and torch.cpu._is_amx_tile_supported() and torch.cpu._init_amx()):
        return frozenset()
    lacking = set() if torch.cpu._is_amx_fp16_supported() else {torch.float16}
    return frozenset(onednn_halves() - lacking)


def own_parameters(module: nn.Module) -> dict[str, Any]:
    """With those that are registered as None, as in the next two."""
    return module._parameters


def own_buffers(module: nn.Module) -> dict[str, Tensor | None]:
    return module._buffers


def children(module: nn.Module) -> dict[str, nn.Module | None]:
    return module._modules


def saved_buffers(module: nn.Module) -> Iterator[Tensor | None]:
    unsaved = module._non_persistent_buffers_set
    return (buffer for name, buffer in module._buffers.items() if name not in unsaved)


def convert_tensors(module: nn.Module, change: Callable[[Tensor], Tensor]) -> None:
    module._apply(change)


def version(tensor: Tensor) -> int:
    """It rises with each write in place."""
    return tensor._version


def viewed(tensor: Tensor) -> Tensor | None:
    return tensor._base


def has_backward_hook(owner: nn.Module | Tensor) -> bool:
    return bool(owner._backward_hooks or getattr(owner, "_backward_pre_hooks", None))


def custom_function(node: object) -> type | None:
    """The `autograd.Function` behind a node of the graph."""
    return getattr(node, "_forward_cls", None)


def schema(op: Any) -> Any:
    return op._schema


def overloads_of(function: object) -> list[OpOverload]:
    """The operators that a call of it may mean. None for an ordinary function."""
    if isinstance(function, CustomOpDef):
        return [function._opoverload]
    if isinstance(function, torch._ops.OpOverloadPacket):
        return [getattr(function, name) for name in function.overloads()]
    return [function] if isinstance(function, OpOverload) else []


def definition_of(function: object) -> Any:
    """The Python function that `torch.library.custom_op` decorated, if it is such an operator."""
    return function._init_fn if isinstance(function, CustomOpDef) else None


def address(storage_or_generator: Any) -> int:
    """Of the C++ object, for which torch makes a new Python object now and then."""
    return int(storage_or_generator._cdata)


def has_storage(tensor: Tensor) -> bool:
    """Asking a lazy tensor for the storage that it lacks ends the process."""
    return bool(torch._C._has_storage(tensor))


def sparse_parts(tensor: Tensor) -> tuple[Tensor, Tensor]:
    return tensor._indices(), tensor._values()


def sparse_tensor(like: Tensor, indices: Tensor, values: Tensor) -> Tensor:
    sparse: Tensor = torch.ops.aten._sparse_coo_tensor_with_dims_and_tensors(
        like.sparse_dim(),
        like.dense_dim(),
        like.shape,
        indices,
        values,
        dtype=like.dtype,
        layout=torch.sparse_coo,
        device=values.device,
        is_coalesced=like.is_coalesced(),
    )
    return sparse


def is_zero_tensor(tensor: Tensor) -> bool:
    return tensor._is_zerotensor()


def with_flags(tensor: Tensor, like: Tensor) -> Tensor:
    """Marks a tensor as conjugate and negative where another is."""
    if like.is_conj():
        _C._set_conj(tensor, True)
    if like.is_neg():
        _C._set_neg(tensor, True)
    return tensor


def relabel(storage: UntypedStorage, device: torch.device) -> UntypedStorage:
    """The same memory, said to be on another device."""
    pointer, size = storage.data_ptr(), storage.nbytes()
    relabelled: UntypedStorage = _C._construct_storage_from_data_pointer(pointer, device, size)
    return relabelled


def wrapper(kind: type, dtype: torch.dtype, device: torch.device, keys: DispatchKeySet) -> Tensor:
    """An empty tensor of a subclass, which needs no allocator."""
    return Tensor._make_wrapper_subclass(
        kind, (0,), dtype=dtype, device=device, _extra_dispatch_keys=keys
    )


def without_keys(keys: DispatchKeySet) -> Any:
    return _C._ExcludeDispatchKeyGuard(keys)


def without_python_dispatch() -> Any:
    return _C._DisableTorchDispatch()


def without_torch_function() -> Any:
    return _C.DisableTorchFunction()


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """No mode sees the operations inside, and a subclass only as far as it holds the values."""
    with without_torch_function(), _disable_current_modes():
        yield


def has_values(tensor: Tensor) -> bool:
    """False for a meta or fake tensor, and for any under a transform such as `vmap`."""
    return not (tensor.is_meta or is_fake(tensor) or _C._are_functorch_transforms_active())


@contextlib.contextmanager
def without_function_modes(kind: type) -> Iterator[None]:
    """Takes the `TorchFunctionMode`s of one class off the stack, wherever they lie in it."""

    def replace(modes: list[Any]) -> None:
        while _C._len_torch_function_stack():
            _C._pop_torch_function_stack()
        for mode in modes:
            _C._push_on_torch_function_stack(mode)

    stack = torch.overrides._get_current_function_mode_stack()
    replace([mode for mode in stack if not isinstance(mode, kind)])
    try:
        yield
    finally:
        replace(stack)


def registrations(namespace: str) -> Any:
    """`torch.library.Library` takes keys by name, and has none for the sparse ones."""
    return _C._dispatch_library("IMPL", namespace, "")


def has_fallback(key: DispatchKey) -> bool:
    return bool(_C._dispatch_has_backend_fallback(key))


def operations_with(key: str) -> list[str]:
    return list(_C._dispatch_get_registrations_for_dispatch_key(key))


def composite_kernel(op: Any) -> Callable[..., Any]:
    """The one in C++. `op.decompose` prefers the compiler's, which forgets an RNN's dropout."""
    return functools.partial(op._op_dk, DispatchKey.CompositeImplicitAutograd)


def takes_numbers(operation: str) -> bool:
    return bool(_C._should_allow_numbers_as_tensors(operation))


def unregister_package(package: Any) -> None:
    torch.serialization._package_registry.remove(package)


def allocator_statistics(device: str) -> list[tuple[object, str, str]]:
    """The owner and names of each pair of functions that read a device's and reset its peaks.

    None unless this build has them, and they are the only ways from Python to do so.
    """
    general = (_C, "_accelerator_getDeviceStats", "_accelerator_resetPeakStats")
    own = (_C, f"_{device}_memoryStats", f"_{device}_resetPeakMemoryStats")
    if device == "mps":
        with contextlib.suppress(AttributeError, RuntimeError):  # torch 2.11 has none for it.
            if torch.backends.mps.is_available() and _C._accelerator_isAllocatorInitialized():
                return [general]
    if device not in ("cuda", "xpu") or not hasattr(_C, own[1]):
        return []
    return [own, general] if hasattr(_C, general[1]) else [own]


def stall(runtime: Any, cycles: int) -> None:
    """Keep the current stream of `torch.cuda` busy."""
    runtime._sleep(cycles)


def leave_pool(device: torch.device, pool: tuple[int, int]) -> None:
    """Tell CUDA's allocator that the capture which takes its memory from that pool is over."""
    _C._cuda_endAllocateToPool(device.index, pool)
