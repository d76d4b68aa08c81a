"""Looking into a module, and changing it."""

from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from modtests import torch_internals
from modtests.engine.building import trees
from modtests.torch_internals import children, own_buffers, own_parameters, saved_buffers

_BOOKKEEPING = frozenset(vars(nn.Module()))
_CASTS = {
    torch.float32: nn.Module.float,
    torch.float64: nn.Module.double,
    torch.float16: nn.Module.half,
    torch.bfloat16: nn.Module.bfloat16,
}


def slots_of(module: nn.Module) -> dict[str, Tensor | None]:
    """Every parameter and buffer under every name that it has, with those registered as None."""
    slots: dict[str, Tensor | None] = {**own_parameters(module), **own_buffers(module)}
    for prefix, child in children(module).items():
        if child is not None:
            slots |= {f"{prefix}.{name}": tensor for name, tensor in slots_of(child).items()}
    return slots


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in slots_of(module).items() if tensor is not None}


def trainable(module: nn.Module) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in module.named_parameters() if tensor.requires_grad}


def own_attributes(module: nn.Module) -> dict[str, Any]:
    """Those that torch does not manage."""
    return {name: value for name, value in vars(module).items() if name not in _BOOKKEEPING}


def attributes_of(module: nn.Module) -> Iterator[tuple[str, nn.Module, str]]:
    """The path, owner and name of each attribute that torch does not manage."""
    for prefix, owner in module.named_modules():
        for name in own_attributes(owner):
            yield f"{prefix}.{name}".lstrip("."), owner, name


def contents_of(module: nn.Module) -> dict[str, Any]:
    """A copy of all that the module holds, by path, for telling later what has changed."""
    leaves: dict[str, Any] = dict(slots_of(module))
    for path, owner, name in attributes_of(module):
        if name != torch_internals.RNN_WEIGHT_LIST:
            leaves |= trees.flatten(vars(owner)[name], path)
    for path, leaf in list(leaves.items()):
        if isinstance(leaf, nn.Module):
            leaves |= {f"{path}.{name}": tensor for name, tensor in tensors_of(leaf).items()}
    return {
        path: leaf.detach().to("cpu", copy=True) if isinstance(leaf, Tensor) else leaf
        for path, leaf in leaves.items()
        if leaf is None or isinstance(leaf, Tensor | int | float | str)
    }


def differences(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    """The paths at which two results of `contents_of` differ, those of tensors first."""
    paths = [p for p in first | second if not identical(first.get(p), second.get(p))]
    return sorted(paths, key=lambda p: not isinstance(second.get(p), Tensor))


def identical(first: object, second: object) -> bool:
    if not isinstance(first, Tensor) or not isinstance(second, Tensor):
        return type(first) is type(second) and (first == second or first != first)
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    first, second = dense(first), dense(second)
    return torch.equal(first, second) or bool(
        (first.eq(second) | first.isnan() & second.isnan()).all()
    )


def dense(tensor: Tensor) -> Tensor:
    """The values, detached, strided and on the CPU."""
    tensor = tensor.detach()
    if tensor.is_nested:
        return tensor.to_padded_tensor(0).cpu()
    if tensor.is_sparse and tensor.is_floating_point():  # Repeated indices are added up here.
        return tensor.cpu().double().to_dense().to(tensor.dtype)
    return (tensor if tensor.layout == torch.strided else tensor.to_dense()).cpu()


def is_finite(value: object) -> bool:
    return not isinstance(value, Tensor) or bool(dense(value).isfinite().all())


def has_lazy_tensors(module: nn.Module) -> bool:
    return any(is_lazy(tensor) for tensor in tensors_of(module).values())


def has_torchscript(module: nn.Module) -> bool:
    """torch neither pickles such a module nor swaps its parameters."""
    return any(isinstance(each, torch.jit.ScriptModule) for each in module.modules())


def convert(module: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    """As `module.to(device, dtype)`, which would drop the imaginary part of a complex tensor."""
    if dtype.is_complex or not any(t.is_complex() for t in tensors_of(module).values()):
        module.to(device, dtype)
        return
    wide = torch.promote_types(dtype, torch.complex64)
    _CASTS[dtype](module.to(device))
    torch_internals.convert_tensors(module, lambda t: t.to(wide) if t.is_complex() else t)


@torch.no_grad()
def perturb(module: nn.Module, arguments: Collection[object] = ()) -> None:
    """Move constants off their initial values, keeping signs, so that variances stay positive.

    A buffer that is one of the factory's `arguments` is data, even if it happens to be constant.
    """
    given = set(map(id, arguments))
    for owner in module.modules():
        buffers = (each for each in saved_buffers(owner) if id(each) not in given)
        for tensor in (*own_parameters(owner).values(), *buffers):
            if tensor is None or not tensor.is_floating_point() or not _is_constant(tensor):
                continue
            value = tensor.flatten()[0].item()
            if value == 0:
                tensor.uniform_(-0.5 if tensor.requires_grad else 0.1, 0.5)
            elif value == 1 or tensor.requires_grad:
                tensor.mul_(torch.empty_like(tensor).uniform_(0.4, 0.9))


@torch.no_grad()
def shift_weights(module: nn.Module) -> None:
    """What another seed would do, for a module that cannot be built again."""
    saved = (each for owner in module.modules() for each in saved_buffers(owner))
    for tensor in (*module.parameters(), *saved):
        if tensor is not None and not is_lazy(tensor) and tensor.is_floating_point():
            tensor.data = tensor.data * 0.75


def _is_constant(tensor: Tensor) -> bool:
    if tensor.layout != torch.strided or not tensor.numel() or 0 in tensor.stride():
        return False
    low, high = tensor.aminmax()
    return low.item() == high.item()
