"""Nested inputs and outputs: tuples, lists, dicts, packed sequences, and objects with fields."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from enum import Enum
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from torch import SymBool, SymFloat, SymInt, Tensor, nn
from torch.nn.utils.rnn import PackedSequence

_DEPTH = 8
"""Deeper than any real output, and what ends the walk through an object that holds itself."""


def flatten(tree: object, path: str, depth: int = _DEPTH) -> dict[str, Any]:
    """Every leaf by its path, as in `output[0].logits`. A dict and a dataclass flatten alike."""
    if isinstance(tree, Tensor):
        return {path: tree}
    parts = children(tree) if depth else None
    if parts is None:
        return {path: tree}
    leaves: dict[str, Any] = {}
    for key, child in parts:
        step = f".{key}" if isinstance(key, str) else f"[{key!r}]"
        leaves |= flatten(child, path + step, depth - 1)
    return leaves


def tensors_in(tree: object, path: str = "") -> dict[str, Tensor]:
    return {name: leaf for name, leaf in flatten(tree, path).items() if isinstance(leaf, Tensor)}


def map_tensors(change: Callable[[Tensor], Tensor], tree: Any) -> Any:
    """A copy with each tensor changed. One that stands in two places still does afterwards."""
    done: dict[int, Tensor] = {}

    def once(leaf: object) -> object:
        if not isinstance(leaf, Tensor):
            return leaf
        if id(leaf) not in done:
            done[id(leaf)] = change(leaf)
        return done[id(leaf)]

    return map_leaves(once, tree)


def map_leaves(change: Callable[[Any], Any], tree: Any, depth: int = _DEPTH) -> Any:
    parts = children(tree) if depth else None
    if parts is None:
        return change(tree)
    return rebuild(tree, {key: map_leaves(change, child, depth - 1) for key, child in parts})


def rebuild(tree: Any, children: dict[Any, Any]) -> Any:
    """A container of the same type around other children."""
    if isinstance(tree, PackedSequence):
        return tree._replace(**{**children, "batch_sizes": tree.batch_sizes})
    if isinstance(tree, tuple) and hasattr(tree, "_fields"):
        return type(tree)(*children.values())
    if isinstance(tree, tuple | list):
        return type(tree)(children.values())
    if isinstance(tree, Mapping):
        return _refilled(tree, children)
    twin = copy.copy(tree)
    for key, child in children.items():
        object.__setattr__(twin, key, child)
    # Parts may point back at their owner, as a graph's stores do. Its own way to copy knows that.
    return copy.copy(twin) if hasattr(type(tree), "__copy__") else twin


def _refilled(tree: Mapping[Any, Any], children: dict[Any, Any]) -> Mapping[Any, Any]:
    if not isinstance(tree, MutableMapping):
        return dict(children)
    twin = copy.copy(tree)
    if not isinstance(tree, dict):  # It keeps its items in some attribute, which both now share.
        for name, value in attributes(twin).items():
            if isinstance(value, dict | list):
                object.__setattr__(twin, name, copy.copy(value))
    for key, child in children.items():
        twin[key] = child
    return twin


def children(tree: Any) -> Iterable[tuple[Any, Any]] | None:
    """None for a leaf."""
    if isinstance(tree, Tensor | SymInt | SymFloat | SymBool):  # Sizes are those during an export.
        return None
    if isinstance(tree, PackedSequence):
        # The sizes stay on the CPU whatever the device, so they are no tensor to us.
        return {**tree._asdict(), "batch_sizes": tree.batch_sizes.tolist()}.items()
    if isinstance(tree, tuple | list):
        return enumerate(tree)
    if isinstance(tree, Mapping):
        return tree.items()
    if tree is None or isinstance(tree, int | float | str | Enum | ModuleType | nn.Module):
        return None
    if callable(tree) and hasattr(tree, "__name__"):  # A function, or a class.
        return None
    if dataclasses.is_dataclass(tree) and not callable(tree):
        return [(field.name, getattr(tree, field.name, None)) for field in dataclasses.fields(tree)]
    own = attributes(tree)
    is_record = getattr(tree, "__dict__", None) and not callable(tree)
    return own.items() if is_record or _holds_tensor(own, 4) else None


def attributes(value: object) -> dict[str, Any]:
    slots = (
        name
        for kind in type(value).__mro__
        for name, member in (vars(kind).items() if "__slots__" in vars(kind) else ())
        if isinstance(member, MemberDescriptorType) and hasattr(value, name)
    )
    return {name: getattr(value, name) for name in slots} | dict(getattr(value, "__dict__", {}))


def _holds_tensor(value: Any, depth: int) -> bool:
    """An object that can be called is data, as a graph library's batch is, if it holds tensors."""
    if isinstance(value, Tensor):
        return True
    if not depth or isinstance(value, nn.Module | ModuleType | type | FunctionType):
        return False
    if not isinstance(value, tuple | list):
        value = (value if isinstance(value, Mapping) else attributes(value)).values()
    return any(_holds_tensor(each, depth - 1) for each in value)
