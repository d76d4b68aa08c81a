"""Gradients against central differences, along one random direction in all tensors at once.

A wrong gradient is orthogonal to a random direction with probability zero, so two calls do the
work of two calls an element. Single tensors and elements are probed only to explain a miss.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from modtests.engine.building import modules, trees
from modtests.engine.building.draws import Inputs
from modtests.engine.diagnosis.tracing import Trace
from modtests.engine.trials import runs
from modtests.engine.trials.trial import Trial

Direction = Mapping[str, Tensor]

_HUGE = 1e8

_SECOND = 1000
"""Added to the number of an output gradient, for weights that are independent of it."""


@dataclass(frozen=True, slots=True)
class Precision:
    steps: tuple[float, ...]
    """Tried in turn: a smaller one steps over fewer kinks, a larger one suffers less rounding."""
    tolerance: float
    eps: float


DOUBLE = Precision((1e-6, 1e-7, 1e-5, 1e-8), 1e-6, 2.0**-52)
SINGLE = Precision((1e-3, 1e-4, 1e-2, 1e-5), 1e-2, 2.0**-23)


@dataclass(frozen=True)
class Point:
    """The sum of the outputs, or of the first gradients, under random weights."""

    value: Tensor
    size: float
    """Of the terms of that sum, which bounds its rounding error."""
    leaves: dict[str, Tensor]
    module: nn.Module


@dataclass(frozen=True)
class Derivative:
    trial: Trial
    order: int
    stopped: frozenset[tuple[int, int]] = frozenset()
    """Values that send no gradient back, each as the number of its operation and of its result."""

    def prepare(self, shift: Direction) -> tuple[nn.Module, Inputs, dict[str, Tensor]]:
        """A new module and inputs, since a call may change either, with these tensors shifted."""
        module = self.trial.build()
        inputs, leaves = runs.tracked_inputs(self.trial)
        given, weights = inputs.tensors(), modules.trainable(module)
        with torch.no_grad():
            for name, tensor in (given | weights).items():
                if name in shift:
                    tensor.add_(shift[name])
        return module, inputs, leaves | weights

    def at(self, shift: Direction) -> Point:
        module, inputs, leaves = self.prepare(shift)
        with Trace() if self.stopped else contextlib.nullcontext(Trace()) as record:
            ends = runs.differentiable(trees.flatten(self.trial.call(module, inputs), "output"))
        for operation, result in self.stopped:
            with contextlib.suppress(IndexError):  # A shifted call may take another path.
                record.operations[operation].results[result].register_hook(torch.zeros_like)
        weights = [self.trial.output_gradient(index, end) for index, end in ends.items()]
        terms = list(ends.values())
        if self.order == 2:
            seeds = {f"output gradient {i}": w for i, w in zip(ends, weights, strict=True)}
            seeds = {name: (w + shift.get(name, 0)).requires_grad_() for name, w in seeds.items()}
            first = runs.gradients_of(
                self.trial, terms, list(seeds.values()), leaves, create_graph=True
            )
            terms = [_strided(g) for g in first.values() if g is not None]
            weights = [self.trial.output_gradient(_SECOND + i, g) for i, g in enumerate(terms)]
            leaves |= seeds
        products = [
            _finite(t * w.conj()).real.flatten() for t, w in zip(terms, weights, strict=True)
        ]
        if not shift and not all(bool((t.detach().abs() < _HUGE).all()) for t in terms):
            self.trial.leave_out("the gradient of outputs that are infinite or huge")
        joined = torch.cat(products) if products else torch.zeros(0)
        size = joined.detach().abs().sum().item()
        return Point(joined.sum(dtype=torch.float64), size, leaves, module)

    @cached_property
    def origin(self) -> Point:
        return self.at({})

    @cached_property
    def gradients(self) -> dict[str, Tensor]:
        value, leaves = self.origin.value, self.origin.leaves
        ends = [value] if value.requires_grad else []
        found = runs.gradients_of(
            self.trial, ends, [torch.ones_like(value)], leaves, retain_graph=True
        )
        return {
            n: torch.zeros_like(leaves[n]) if g is None else _strided(g) for n, g in found.items()
        }

    @cached_property
    def direction(self) -> dict[str, Tensor]:
        leaves = enumerate(self.origin.leaves.items())
        found = {name: self.trial.output_gradient(2 * _SECOND + i, t) for i, (name, t) in leaves}
        for name, row in _padding_rows(self.origin.module):
            found[name][row] = 0
        return found

    def slope(self, direction: Direction, step: float) -> float:
        ahead, behind = (
            self.at({name: sign * step * each for name, each in direction.items()}).value.item()
            for sign in (1, -1)
        )
        return (ahead - behind) / (2 * step)

    def holds(self, direction: Direction, precision: Precision) -> bool:
        terms = [(self.gradients[n].conj() * each).real.flatten() for n, each in direction.items()]
        joined = torch.cat([term.double() for term in terms])
        analytic, norm = joined.sum().item(), joined.norm().item()
        for step in precision.steps:
            allowed = precision.tolerance * norm + 4 * precision.eps * self.origin.size / step
            if abs(self.slope(direction, step) - analytic) <= allowed + step**2:
                return True
        return False

    def is_continuous(self, name: str) -> bool:
        """False too where the module refuses the least change to that tensor."""
        here, allowed = self.origin.value.item(), 1e-5 * self.origin.size + 1e-9
        try:
            near = (self.at({name: step * self.direction[name]}) for step in (1e-11, -1e-11))
            return all(abs(point.value.item() - here) <= allowed for point in near)
        except Exception:
            return False

    def is_withheld(self, name: str) -> bool:
        """The outputs depend on that tensor, but it gets no gradient at all."""
        is_zero = not self.gradients[name].any()
        return is_zero and not self.holds({name: self.direction[name]}, DOUBLE)

    def has_kink(self, name: str, precision: Precision) -> bool:
        """Whether the slopes on its two sides differ."""
        step, here = precision.steps[0], self.origin.value.item()
        ahead, behind = (
            sign * (self.at({name: sign * step * self.direction[name]}).value.item() - here)
            for sign in (1, -1)
        )
        return abs(ahead - behind) > 0.01 * max(abs(ahead), abs(behind))

    def worst_element(self, name: str, precision: Precision) -> str:
        """Among at most 48 elements of one tensor."""
        gradient = self.gradients[name]
        found = []
        moving = self.direction[name].flatten().nonzero().flatten().tolist()
        for flat in moving[:: math.ceil(len(moving) / 48)]:
            unit = torch.zeros(gradient.numel(), dtype=gradient.dtype)
            unit[flat] = 1
            direction = {name: unit.view(gradient.shape).to(gradient.device)}
            expected = self.slope(direction, precision.steps[0])
            actual = gradient.flatten()[flat].real.item()
            found.append((abs(actual - expected), flat, expected, actual))
        _, flat, expected, actual = max(found)
        index = [int(i) for i in torch.unravel_index(torch.tensor(flat), gradient.shape)]
        return f"Worst at {index}: expected {expected:.8g}, actual {actual:.8g}."


def _padding_rows(module: nn.Module) -> Iterator[tuple[str, int]]:
    """The rows of embeddings that affect the output, and get no gradient by design."""
    names = {id(tensor): name for name, tensor in modules.trainable(module).items()}
    for each in module.modules():
        is_table = isinstance(each, nn.Embedding | nn.EmbeddingBag)
        if is_table and isinstance(each.padding_idx, int) and id(each.weight) in names:
            yield names[id(each.weight)], each.padding_idx


def _strided(tensor: Tensor) -> Tensor:
    return tensor if tensor.layout == torch.strided else tensor.to_dense()


def _finite(tensor: Tensor) -> Tensor:
    """Without masked outputs, which are infinite or huge and would drown the rest."""
    return tensor.where(tensor.detach().abs() < _HUGE, 0)
