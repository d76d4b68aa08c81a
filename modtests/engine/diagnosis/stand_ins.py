"""Sound stand-ins for some parts of a module. A fault that stays is then the module's own."""

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from modtests import torch_internals
from modtests.engine.building import modules, trees
from modtests.engine.trials.randomness import CPU, isolated

_originals: dict[int, nn.Module] = {}
"""Kept apart, so that nothing which moves, saves or copies a stand-in meets its original."""
_numbers = itertools.count()


class StandIn(nn.Module):
    """Returns its inputs, repeated or cut to the shapes that the original returns."""

    place: Tensor

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number
        self.register_buffer("place", torch.zeros(()))

    def __getattr__(self, name: str) -> Any:
        """Its holder may read the original's settings."""
        value = vars(_originals.get(vars(self).get("number", -1), self)).get(name)
        is_setting = value is not None and not callable(value) and not trees.tensors_in(value)
        return value if is_setting else super().__getattr__(name)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        floats = [x for x in trees.tensors_in((args, kwargs)).values() if x.is_floating_point()]
        sources = [each for each in floats if each.numel()]
        like = floats[0] if floats else self.place

        def filled(model: Tensor) -> Tensor:
            if not model.is_floating_point():
                return model.to(like.device)
            first, *others = [_tiled(each, model.shape) for each in sources] or [
                torch.linspace(-1, 1, model.numel()).view(model.shape).to(like)
            ]
            return sum((each.tanh().to(like.dtype) for each in others), first * 1)

        return trees.map_tensors(filled, self._model(args, kwargs))

    def _model(self, args: Any, kwargs: Any) -> Any:
        """What the original returns under the mildest conditions."""
        args, kwargs = trees.map_tensors(_mild, (args, kwargs))
        original = _originals[self.number]
        original.train(self.training)
        with isolated(), torch_internals.unobserved(), torch.no_grad():
            return original(*args, **kwargs)


@contextlib.contextmanager
def standing_in(classes: Collection[str]) -> Iterator[Callable[[nn.Module], None]]:
    """Gives a function that replaces a new module's outermost parts of the classes so named."""
    latest: dict[str, int] = {}

    def hollow(module: nn.Module, prefix: str = "") -> None:
        children = torch_internals.children(module)
        for name, child in list(children.items()):
            path = f"{prefix}.{name}"
            if child is not None and type(child).__name__ not in classes:
                hollow(child, path)
            elif child is not None:
                if not any(each.is_meta for each in modules.tensors_of(child).values()):
                    modules.convert(child, CPU, torch.float32)
                    latest[path] = next(_numbers)
                    _originals[latest[path]] = child
                children[name] = StandIn(latest[path])

    try:
        yield hollow
    finally:
        _originals.clear()


def _mild(tensor: Tensor) -> Tensor:
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    return modules.dense(tensor).to(dtype, copy=True, memory_format=torch.contiguous_format)


def _tiled(tensor: Tensor, shape: torch.Size) -> Tensor:
    """Sample by sample, if both have the same first size."""
    rows = shape[0] if shape and tensor.shape[:1] == shape[:1] else 1
    values, width = tensor.reshape(rows, -1), shape.numel() // rows
    return values.repeat(1, -(-width // values.shape[1]))[:, :width].reshape(shape)
