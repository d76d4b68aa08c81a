"""From a case's recipes to tensors."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from modtests.case import Case, is_shape
from modtests.engine.building import trees
from modtests.inputs import Constant, Maker, SameAs, Verbatim


@dataclass(frozen=True, slots=True)
class Inputs:
    """The arguments of one call."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def map(self, change: Callable[[Tensor], Tensor]) -> "Inputs":
        return Inputs(*trees.map_tensors(change, (self.args, self.kwargs)))

    def map_named(self, change: Callable[[str, Tensor], Tensor]) -> "Inputs":
        names = {id(tensor): name for name, tensor in self.tensors().items()}
        return self.map(lambda tensor: change(names[id(tensor)], tensor))

    def tensors(self) -> dict[str, Tensor]:
        """By name, as in `inputs[0]` and `kw_inputs.mask`; one in two places has its first name."""
        found = trees.tensors_in(self.args, "inputs") | trees.tensors_in(self.kwargs, "kw_inputs")
        first = {id(tensor): name for name, tensor in reversed(found.items())}
        return {name: tensor for name, tensor in found.items() if first[id(tensor)] == name}


@dataclass(frozen=True, slots=True)
class Drawn:
    """A case's inputs as drawn, on the CPU, never handed to a module."""

    inputs: Inputs
    varying: dict[str, Tensor]
    """The tensors that take a gradient."""
    verbatim: frozenset[int]
    """The ids of those that are neither moved nor cast."""
    gaussian: frozenset[str]
    """The names of those that were given as a bare shape."""


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def like(dtype: torch.dtype, tensor: Tensor) -> torch.dtype:
    """The dtype with the precision of `dtype` that is complex if the tensor is."""
    if not is_inexact(tensor):
        return tensor.dtype
    if not tensor.is_complex():
        return dtype.to_real()
    return torch.promote_types(dtype.to_real(), torch.complex64)


def draw_inputs(case: Case, is_complex: bool) -> Drawn:
    """Draw from the global generator. If `is_complex`, every floating input is made complex."""
    args: list[Any] = []
    constant: set[int] = set()
    verbatim: set[int] = set()
    gaussian: list[Tensor] = []

    def draw(spec: Any) -> Any:
        if isinstance(spec, SameAs):
            return args[spec.position]
        if isinstance(spec, Constant | Verbatim):
            is_constant = isinstance(spec, Constant)
            value = draw(spec.spec) if is_constant else spec.value  # type: ignore[union-attr]
            value = trees.map_tensors(Tensor.detach, value)
            (constant if is_constant else verbatim).update(
                map(id, trees.tensors_in(value).values())
            )
            return value
        if is_shape(spec):
            gaussian.append(_gaussian(spec, is_complex))
            return gaussian[-1]
        if isinstance(spec, Maker):
            return make(spec.make, is_complex)
        if _is_recipe(spec):
            return make(spec, is_complex)
        if isinstance(spec, tuple | list | dict) and not isinstance(spec, PackedSequence):
            parts = spec.items() if isinstance(spec, dict) else enumerate(spec)
            return trees.rebuild(spec, {key: draw(part) for key, part in parts})
        return trees.map_tensors(_to_complex, spec) if is_complex else spec

    for spec in case.inputs:
        args.append(draw(spec))
    inputs = Inputs(tuple(args), {name: draw(spec) for name, spec in case.kw_inputs.items()})
    varying = {
        name: tensor
        for name, tensor in inputs.tensors().items()
        if is_inexact(tensor) and id(tensor) not in constant | verbatim
    }
    shapes = (name for name, t in varying.items() if any(t is each for each in gaussian))
    return Drawn(inputs, varying, frozenset(verbatim), frozenset(shapes))


def _is_recipe(spec: Any) -> bool:
    """An object that holds tensors is the input itself, unless a call gives nothing but tensors."""
    if not callable(spec) or isinstance(spec, nn.Module | type):
        return False
    if not trees.tensors_in(spec):
        return True
    try:
        with torch.random.fork_rng(devices=[]):
            leaves = trees.flatten(spec(), "").values()
    except Exception:
        return False
    return bool(leaves) and all(isinstance(leaf, Tensor) for leaf in leaves)


def _gaussian(shape: tuple[int, ...], is_complex: bool) -> Tensor:
    """Many values are drawn in single precision, which is five times as fast."""
    dtype = torch.float64 if math.prod(shape) < 2048 else torch.float32
    return torch.randn(shape, dtype=dtype.to_complex() if is_complex else dtype)


def make(recipe: Callable[[], object], is_complex: bool) -> Any:
    real = recipe()
    if not is_complex:
        return real
    imaginary = trees.tensors_in(recipe())
    partner = {id(tensor): imaginary[name] for name, tensor in trees.tensors_in(real).items()}
    return trees.map_tensors(
        lambda t: (
            torch.complex(t.double(), partner[id(t)].double()) if t.is_floating_point() else t
        ),
        real,
    )


def _to_complex(tensor: Tensor) -> Tensor:
    return tensor.to(torch.complex128) if tensor.is_floating_point() else tensor
