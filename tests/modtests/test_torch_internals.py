"""torch's private names: each still works as the adapter expects, and no other file uses one."""

import ast
import inspect
from pathlib import Path

import pytest
import torch
import torch.utils.checkpoint
from torch import nn

import modtests
from modtests import torch_internals as t

KEY = t.DispatchKey.CPU
SPARSE = torch.eye(2).to_sparse()


class Doubles(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x


class Opaque(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, *args, **kwargs):
        return NotImplemented


@torch.library.custom_op("probes::halved", mutates_args=())
def halved(x: torch.Tensor) -> torch.Tensor:
    return x / 2


def converts():
    t.convert_tensors(layer := nn.Linear(1, 1), torch.Tensor.double)
    return layer.weight.dtype == torch.float64


def unregisters():
    package = (99, lambda storage: None, lambda storage, location: None)
    torch.serialization.register_package(*package)
    t.unregister_package(package)
    with pytest.raises(ValueError):
        t.unregister_package(package)
    return True


def hides_from_modes(context):
    class Stub(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return 7

    one = torch.ones(())
    with Stub(), context():
        return isinstance(one + one, torch.Tensor)


def knows_values():
    inside = []
    torch.vmap(lambda x: inside.append(t.has_values(x)) or x)(torch.ones(1))
    return t.has_values(torch.ones(1)) and not (t.has_values(torch.ones(1).to("meta")) or inside[0])


def sees_operations():
    class Stub(t.DispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return torch.tensor(7.0)

    one = torch.ones(())
    with Stub():
        result = one + one
    return result == 7 and hasattr(t.TorchDispatchMode, "_should_skip_dynamo")


def lifts_a_mode():
    class Stub(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return 7

    with Stub():
        with t.without_function_modes(Stub):
            inside = torch.ones(())
        after = torch.ones(())
    return (inside, after) == (1, 7)


PROBES = {
    "has_values": knows_values,
    "unobserved": lambda: hides_from_modes(t.unobserved),
    "without_torch_function": lambda: hides_from_modes(t.without_torch_function),
    "AUTOCAST_AVAILABLE": lambda: getattr(*t.AUTOCAST_AVAILABLE)("cpu"),
    "SEED_OTHER_DEVICES": lambda: all(
        t.SEED_OTHER_DEVICES[1] in inspect.getsource(each) for each in (torch.seed, torch.random)
    ),
    "DEVICE_IS_IN_USE": lambda: (
        f'device_module, "{t.DEVICE_IS_IN_USE}"' in inspect.getsource(torch.utils.checkpoint)
    ),
    "RNN_WEIGHT_LIST": lambda: len(vars(nn.RNN(1, 1))[t.RNN_WEIGHT_LIST]) == 4,
    "DispatchMode": sees_operations,
    "onednn_lacks_bfloat16": lambda: t.onednn_lacks_bfloat16() in (True, False),
    "onednn_halves": lambda: t.onednn_halves() <= {torch.float16, torch.bfloat16},
    "amx_halves": lambda: t.amx_halves() <= t.onednn_halves(),
    "scoped_library": lambda: hasattr(t.scoped_library("aten", "IMPL"), "__enter__"),
    "own_parameters": lambda: t.own_parameters(nn.Linear(1, 1, bias=False))["bias"] is None,
    "own_buffers": lambda: "running_var" in t.own_buffers(nn.BatchNorm1d(1)),
    "children": lambda: list(t.children(nn.Sequential(nn.Tanh()))) == ["0"],
    "saved_buffers": lambda: len(list(t.saved_buffers(nn.BatchNorm1d(1)))) == 3,
    "convert_tensors": converts,
    "version": lambda: t.version(torch.ones(1).add_(1)) == 1,
    "viewed": lambda: t.viewed((x := torch.ones(2))[0]) is x,
    "has_backward_hook": lambda: (
        (x := torch.ones(1, requires_grad=True)).register_hook(abs)
        and (layer := nn.Tanh()).register_full_backward_pre_hook(max)
        and [*map(t.has_backward_hook, (x, layer, x.detach(), nn.Tanh()))] == [1, 1, 0, 0]
    ),
    "custom_function": lambda: (
        t.custom_function(Doubles.apply(torch.ones(1, requires_grad=True)).grad_fn) is Doubles
    ),
    "schema": lambda: t.schema(torch.ops.aten.add.Tensor).name == "aten::add",
    "overloads_of": lambda: t.overloads_of(halved) == t.overloads_of(torch.ops.probes.halved) != [],
    "definition_of": lambda: t.definition_of(halved).__name__ == "halved",
    "address": lambda: t.address(torch.Generator()) and t.address(torch.ones(1).untyped_storage()),
    "has_storage": lambda: t.has_storage(torch.ones(1)) and not t.has_storage(SPARSE),
    "sparse_parts": lambda: t.sparse_parts(SPARSE)[1].tolist() == [1, 1],
    "sparse_tensor": lambda: t.sparse_tensor(SPARSE, *t.sparse_parts(SPARSE)).to_dense().trace(),
    "is_zero_tensor": lambda: not t.is_zero_tensor(torch.zeros(1)),
    "with_flags": lambda: t.with_flags(1j * torch.ones(1), (1j * torch.ones(1)).conj()).is_conj(),
    "relabel": lambda: t.relabel(torch.ones(1).untyped_storage(), torch.device("cpu")).nbytes(),
    "wrapper": lambda: (
        type(t.wrapper(Opaque, torch.half, torch.device("cpu"), t.DispatchKeySet(KEY))) is Opaque
    ),
    "without_keys": lambda: hasattr(t.without_keys(t.DispatchKeySet(KEY)), "__enter__"),
    "without_python_dispatch": lambda: hasattr(t.without_python_dispatch(), "__enter__"),
    "without_function_modes": lifts_a_mode,
    "registrations": lambda: {"impl", "fallback", "reset"} <= set(dir(t.registrations("aten"))),
    "has_fallback": lambda: t.has_fallback(t.DispatchKey.Conjugate) and not t.has_fallback(KEY),
    "operations_with": lambda: "aten::add.Tensor" in t.operations_with("CPU"),
    "composite_kernel": lambda: t.composite_kernel(torch.ops.aten.square.default)(-torch.ones(())),
    "takes_numbers": lambda: t.takes_numbers("add") and not t.takes_numbers("mm"),
    "unregister_package": unregisters,
    "allocator_statistics": lambda: all(
        f"_C._{name}(" in inspect.getsource(module.memory)
        for module, names in {
            torch.cuda: ("cuda_memoryStats", "cuda_resetPeakMemoryStats"),
            torch.xpu: ("xpu_memoryStats", "xpu_resetPeakMemoryStats"),
            torch.accelerator: ("accelerator_getDeviceStats", "accelerator_resetPeakStats"),
        }.items()
        for name in names
    ),
    # A build without CUDA has no more of these two than their names.
    "stall": lambda: list(inspect.signature(torch.cuda._sleep).parameters) == ["cycles"],
    "leave_pool": lambda: (
        "_cuda_endAllocateToPool(device_index, " in inspect.getsource(torch.cuda.memory)
    ),
}


@pytest.mark.parametrize("name", PROBES)
def test_a_borrowed_name_still_works(name):
    assert PROBES[name](), f"torch {torch.__version__} broke what torch_internals.{name} borrows."


def test_every_function_of_the_adapter_is_probed():
    own = inspect.getmembers(t, lambda each: getattr(each, "__module__", "") == t.__name__)
    assert {name for name, _ in own} <= PROBES.keys()


def private_names(source):
    def is_private(name):
        return name.startswith("_") and not name.endswith("__")

    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("torch"):
            yield from filter(is_private, [*node.module.split("."), *(n.name for n in node.names)])
        elif isinstance(node, ast.Attribute) and is_private(node.attr):
            is_known = ast.unparse(node.value) in ("self", "cls", "os")  # os._exit is public.
            if not is_known and node.attr not in ("_replace", "_asdict"):  # Those of a named tuple.
                yield node.attr


def test_no_other_file_uses_a_private_name():
    planted = "from torch._C import X\nfrom torch.nn import _Y\nmodule._buffers\nself._own"
    assert list(private_names(planted)) == ["_C", "_Y", "_buffers"]
    files = set(Path(modtests.__file__).parent.rglob("*.py")) - {Path(t.__file__)}
    used = {file.name: list(private_names(file.read_bytes())) for file in files}
    assert {name: found for name, found in used.items() if found} == {}
