"""Ways for a tensor to lie in memory, each amid guard values that must stay as they are."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from modtests.engine.building.draws import is_inexact
from modtests.engine.building.modules import identical
from modtests.engine.faults import Fault

CHANNELS_LAST, EXPANDED = "channels-last", "expanded"
WRITES_IN_BACKWARD = "writes in backward"

_GUARD = 64
"""Elements on each side: a whole number of the widest vectors, so that it keeps alignment."""


def layouts_for(ranks: set[int]) -> Iterator[str]:
    """Those that change some tensor of one of these ranks. A number names a dimension."""
    most = max(ranks, default=0)
    yield from ["offset"] * bool(ranks) + ["stepped", EXPANDED] * (most > 0)
    if most > 1:
        yield from ("sliced", "transposed", *(f"{EXPANDED} {dim}" for dim in range(most)))
    if images := ranks & {4, 5}:
        yield CHANNELS_LAST
        yield from (f"{CHANNELS_LAST} sliced {dim}" for dim in range(max(images)))


def expanded_dims(layout: str, tensor: Tensor) -> list[int]:
    """The dimensions that the layout gives stride 0."""
    kind, _, dim = layout.partition(" ")
    return [d for d in range(tensor.ndim) if kind == EXPANDED and dim in ("", str(d))]


def constant_along(tensor: Tensor, dims: list[int]) -> Tensor:
    """Dense, with the values that stride 0 in these dimensions gives."""
    return _first_along(tensor, dims).expand_as(tensor).contiguous()


@dataclass
class Guards:
    """Lays tensors out, and finds out afterwards what was written that should not have been."""

    _memories: list[tuple[str, Tensor, Any, Any]] = field(default_factory=list)
    _watched: list[tuple[str, Tensor, Tensor]] = field(default_factory=list)

    def lay_out(self, name: str, tensor: Tensor, layout: str) -> Tensor:
        """A copy with the same values, through which gradients pass."""
        if not layout or tensor.layout != torch.strided or tensor.is_nested or not tensor.numel():
            return tensor.clone()
        values = tensor.detach()
        repeated = expanded_dims(layout, values)
        if repeated and identical(constant_along(values, repeated), values):
            values = _first_along(values, repeated)
        strides, offset, extent = _geometry(list(values.shape), layout)
        # A NaN that is read shows in the result. A wild index that is read would end the process.
        guard = torch.nan if is_inexact(values) else 1
        start = offset and offset + _GUARD  # An offset is a condition of its own.
        memory = values.new_full((start + extent + _GUARD,), guard)
        place = values.shape, strides, start  # A lazy device would report those of a dense tensor.
        view = memory.as_strided(*place).copy_(values)
        self._memories.append((name, memory, place, guard))
        laid = view.expand(tensor.shape).data  # With a version of its own, as a whole tensor has.
        return _InPlaceOf.apply(tensor, [laid]) if tensor.requires_grad else laid  # type: ignore[no-untyped-call]

    def watch(self, name: str, tensor: Tensor) -> Tensor:
        """From now on, nothing may write into it."""
        if tensor.layout == torch.strided and not tensor.is_nested:
            self._watched.append((name, tensor, tensor.detach().clone()))
        return tensor

    def verify(self, when: str) -> None:
        for name, tensor, before in self._watched:
            if not identical(tensor, before):
                cure = "Write the result into a tensor of its own: the caller still needs this one."
                symptom = f"{when}, backward wrote into {name}."
                raise Fault(symptom, cure, WRITES_IN_BACKWARD, subject=name)
        for name, memory, place, guard in self._memories:
            rest = memory.to("cpu", copy=True)
            rest.as_strided(*place).fill_(guard)
            if not bool((rest == 1 if guard == 1 else rest.isnan()).all()):
                cure = "Mind the strides and the storage offset, or call contiguous() first."
                symptom = f"{when}, it wrote outside the elements of {name}."
                raise Fault(symptom, cure, "writes outside a tensor", subject=name)


def _first_along(tensor: Tensor, dims: list[int]) -> Tensor:
    return tensor[tuple(slice(1 if dim in dims else None) for dim in range(tensor.ndim))]


def _geometry(shape: list[int], layout: str) -> tuple[list[int], int, int]:
    """The strides and the offset of a part of a larger tensor, and the size of that one."""
    rank, kind = len(shape), layout.split()
    order, larger, step = list(range(rank)), [], 1
    if kind[0] == CHANNELS_LAST and rank in (4, 5):
        order, larger = [0, *order[2:], 1], [int(dim) for dim in kind[2:]]
    elif kind[0] == "transposed":
        order[-2:] = order[:-3:-1]
    elif kind[0] == "sliced":
        larger = order
    elif kind[0] == "stepped":
        step = 2
    strides, offset = [0] * rank, int(kind[0] == "offset")
    for dim in reversed(order):
        strides[dim] = step
        offset += step * (dim in larger)
        step *= shape[dim] + 2 * (dim in larger)
    return strides, offset, step


class _InPlaceOf(torch.autograd.Function):
    """Returns the one tensor of a list, and sends its gradient to another with the same values."""

    @staticmethod
    def forward(context: Any, tensor: Tensor, twin: list[Tensor]) -> Tensor:
        return twin[0]

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0], None
