"""Nested inputs and outputs: tuples, lists, dicts, packed sequences, and objects with fields."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from types import ModuleType
from typing import Any

from torch import Tensor, nn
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
    twin = copy.copy(tree) if isinstance(tree, dict) or not isinstance(tree, Mapping) else {}
    for key, child in children.items():
        if isinstance(twin, dict):
            twin[key] = child
        else:
            object.__setattr__(twin, key, child)
    return twin


def children(tree: Any) -> Iterable[tuple[Any, Any]] | None:
    """None for a leaf."""
    if isinstance(tree, Tensor):
        return None
    if isinstance(tree, PackedSequence):
        # The sizes stay on the CPU whatever the device, so they are no tensor to us.
        return {**tree._asdict(), "batch_sizes": tree.batch_sizes.tolist()}.items()
    if isinstance(tree, tuple | list):
        return enumerate(tree)
    if isinstance(tree, Mapping):
        return tree.items()
    if tree is None or callable(tree) or isinstance(tree, int | Enum | ModuleType | nn.Module):
        return None
    if dataclasses.is_dataclass(tree):
        return [(field.name, getattr(tree, field.name, None)) for field in dataclasses.fields(tree)]
    return vars(tree).items() if getattr(tree, "__dict__", None) else None
