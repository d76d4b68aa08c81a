"""The factories behind `Case.of`: of a module that is already built, and of a function."""

import copy
import functools
import inspect
from collections.abc import Callable, Iterator
from types import CellType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from modtests import torch_internals
from modtests.dims import Size
from modtests_ci.errors import UsageError

Factory = Callable[..., nn.Module]


class Applying(nn.Module):
    """A function in the shape of a module, so that the checks need know only modules."""

    def __init__(self, function: Any) -> None:
        super().__init__()
        self.function = function

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        function = self.function
        returned = (function.apply if is_autograd_function(function) else function)(*args, **kwargs)
        if returned is not None or not (written := written_arguments(function)):
            return returned
        results = [args[at] if at < len(args) else kwargs.get(name) for at, name in written]
        return results[0] if len(results) == 1 else tuple(results)

    def __deepcopy__(self, memo: dict[int, Any]) -> nn.Module:
        return Applying(self.function).train(self.training)


def fields_for(subject: object) -> dict[str, Any]:
    """The fields of a case that follow from what is checked."""
    owner = getattr(subject, "__self__", None)
    if inspect.ismethod(subject) and isinstance(owner, nn.Module):
        method = "forward" if subject == owner.__call__ else subject.__name__
        return fields_for(owner) | {"method": method}
    if isinstance(subject, nn.Module):
        name = torch.nn.utils.parametrize.type_before_parametrizations(subject).__name__
        return {"factory": functools.partial(duplicate, _snapshot(subject)), "name": name}
    if not callable(subject):
        raise UsageError(
            "Case.of takes a module, a function, an autograd.Function or a custom operator, "
            f"and this is of the type {type(subject).__name__!r}."
        )
    if type(subject).__module__.startswith("triton.runtime."):
        raise UsageError(
            "Case.of cannot launch a Triton kernel. Give it the Python function that makes the "
            "output and calls kernel[grid](...)."
        )
    subject = owner if is_autograd_function(owner) else subject
    factory = functools.partial(Applying, subject)
    return {"factory": factory, "name": _name_of(subject), "modes": ("train",)}


def function_behind(factory: Factory) -> Any:
    """None unless `Case.of` made the factory for a function."""
    return _given_to(Applying, factory)


def module_behind(factory: Factory) -> nn.Module | None:
    """None unless `Case.of` made the factory for a module. It must not be changed or called."""
    module: nn.Module | None = _given_to(duplicate, factory)
    return module


def is_autograd_function(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, torch.autograd.Function)


def written_arguments(function: object) -> list[tuple[int, str]]:
    """The place and name of each argument that a custom operator writes. It has no backward."""
    return [
        (place, argument.name)
        for overload in torch_internals.overloads_of(function)[:1]
        for place, argument in enumerate(torch_internals.schema(overload).arguments)
        if overload.namespace != "aten" and argument.alias_info and argument.alias_info.is_write
    ]


def duplicate(module: nn.Module) -> nn.Module:
    """As `copy.deepcopy`, and right too where that refuses a computed tensor, or leaves a closure
    pointing at the original. Those faults are for the check `copies` alone to report."""
    own = {id(x) for x in (*module.modules(), *module.parameters(), *module.buffers())}
    memo: dict[int, Any] = {}
    refills: list[tuple[CellType, object]] = []
    for value in _held_by(module):
        if isinstance(value, Tensor) and not value.is_leaf:
            memo[id(value)] = value.detach().clone()
        elif isinstance(value, FunctionType) and id(value) not in memo:
            held = [_content(cell) for cell in value.__closure__ or ()]
            new = {at: CellType() for at, each in enumerate(held) if id(each) in own}
            refills += [(cell, held[at]) for at, cell in new.items()]
            memo[id(value)] = _with_cells(value, new) if new else value
    twin = copy.deepcopy(module, memo)
    for cell, original in refills:
        cell.cell_contents = copy.deepcopy(original, memo)
    return twin


def _snapshot(module: nn.Module) -> nn.Module:
    """Taken at once, so that its owner may go on using and changing the module."""
    name = type(module).__name__
    if any(isinstance(value, Size) for value in _held_by(module)):
        raise UsageError(
            f"This {name} was built with a Dim, and cannot be built again at another size. "
            f"Write Case({name}, args=(...), inputs=[...]), or build it with a plain int."
        )
    if any(tensor.is_meta for tensor in (*module.parameters(), *module.buffers())):
        raise UsageError(f"This {name} is on the meta device, and has no values. Load them first.")
    try:
        return duplicate(module).cpu()
    except Exception as error:
        raise UsageError(
            f"Case.of copies its module for each check, and copying this {name} raised "
            f"{type(error).__name__}: {error}. Give Case the class, or a function that builds it."
        ) from error


def _given_to(maker: object, factory: Factory) -> Any:
    is_ours = isinstance(factory, functools.partial) and factory.func is maker
    return factory.args[0] if is_ours else None  # type: ignore[attr-defined]


def _held_by(module: nn.Module) -> Iterator[object]:
    """Attributes, buffers and hooks, with what their lists and dicts hold."""
    for owner in module.modules():
        yield from torch_internals.tree_leaves(list(vars(owner).values()))


def _content(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has no value yet.
        return None


def _with_cells(function: FunctionType, new: dict[int, CellType]) -> FunctionType:
    cells = tuple(new.get(at, cell) for at, cell in enumerate(function.__closure__ or ()))
    twin = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)
    twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, function.__qualname__
    vars(twin).update(vars(function))
    return twin


def _name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    if overloads := torch_internals.overloads_of(function):
        return str(torch_internals.schema(overloads[0]).name.rpartition(":")[2])
    name = getattr(function, "__name__", None) or getattr(function, "name", None)
    name = name if isinstance(name, str) else type(function).__name__
    return name if name.isidentifier() else "function"
