"""The free sizes of a case, and a trial at other ones."""

import contextlib
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from modtests.case import Case
from modtests.dims import Dim
from modtests.engine.building import modules
from modtests.engine.building.factories import name_arguments
from modtests.engine.building.sizing import dims_of, sized
from modtests.engine.trials import batches, runs
from modtests.engine.trials.trial import Trial
from modtests.engine.variations.conditions import RESERVED

LARGEST = 70_000
"""Past 65,535, where a grid of GPU threads and a 16-bit index end."""

BATCH = "batch"


@dataclass(frozen=True, slots=True)
class FreeSize:
    name: str
    own: int
    """Its value in the ordinary checks."""
    dim: Dim | None = None
    """None for a batch that no `Dim` marks."""
    is_argument: bool = False
    """The module is built for it."""
    places: tuple[tuple[str, int], ...] = ()
    """Each input that has this size, with the dimension."""

    @property
    def power(self) -> int:
        """How often the first input with this size has it: twice in a square image."""
        return max(sum(name == self.places[0][0] for name, _ in self.places), 1)

    @property
    def step(self) -> int:
        return self.dim.multiple_of if self.dim else 1

    @property
    def low(self) -> int:
        return -(-(self.dim.min if self.dim else 1) // self.step) * self.step

    @property
    def high(self) -> int:
        limit = min(self.dim.max or LARGEST, LARGEST) if self.dim else LARGEST
        return max(limit // self.step * self.step, self.own)

    def near(self, size: int) -> int:
        """The nearest size that it can have. An odd size stays an odd number of steps."""
        steps = -(-size // self.step) | size % 2
        return min(max(steps * self.step, self.low), self.high)


@functools.lru_cache(maxsize=8192)
def free_sizes(case: Case) -> dict[str, FreeSize]:
    """By name. The batch is among them, whether or not a `Dim` marks it."""
    trial = Trial(sized(case))
    shapes = _shapes(trial)
    batch = (next(iter(shapes), ""), case.batch_dim) if batches.batch_size(trial) else None
    arguments = name_arguments(case.factory, case.args, case.kwargs)
    built = dims_of(case, "factory", "args", "kwargs")
    found: dict[str, FreeSize] = {}
    for dim in dims_of(case):
        other = _shapes(Trial(sized(case, {id(dim): _another(dim)})))
        places = tuple(
            (name, axis)
            for name, shape in shapes.items()
            for axis, (old, new) in enumerate(zip(shape, other.get(name, ()), strict=False))
            if old != new
        )
        names = [
            dim.name,
            *(name for name, value in arguments.items() if value is dim),
            BATCH * (batch in places),
            *(f"{name}.shape[{axis}]" for name, axis in places),
            f"size {len(found) + 1}",
        ]
        name = next(each for each in names if each and each not in (*found, *RESERVED))
        found[name] = FreeSize(name, int(dim), dim, any(dim is each for each in built), places)
    if batch and not any(batch in each.places for each in found.values()):
        name = BATCH if BATCH not in found else "first dimension"
        places = tuple(_batched(trial).items())
        found = {name: FreeSize(name, batches.batch_size(trial), places=places), **found}
    return found


def resized(trial: Trial, sizes: Mapping[str, int]) -> Trial:
    free = free_sizes(trial.declared)
    dims = {id(free[name].dim): size for name, size in sizes.items() if free[name].dim}
    twin = replace(trial, case=sized(trial.declared, dims)) if dims else trial.but()
    for name, size in sizes.items():
        if not free[name].dim:
            twin = _with_batch(twin, dict(free[name].places), size)
    return twin


def weights_at(case: Case, sizes: Mapping[str, int]) -> float:
    """About how many elements the module's own tensors have, without building it that large."""
    return sum(
        count * math.prod(sizes.get(free.name, free.own) / free.own for free in factors)
        for count, factors in _weights(case)
    )


@functools.lru_cache(maxsize=8192)
def _weights(case: Case) -> list[tuple[int, list[FreeSize]]]:
    """Each tensor's elements, with a free size for each of its dimensions that follows one."""

    def shapes(dims: Mapping[int, int]) -> dict[str, torch.Size]:
        tensors = modules.tensors_of(Trial(sized(case, dims)).construct())
        return {name: tensor.shape for name, tensor in tensors.items() if not is_lazy(tensor)}

    own = shapes({})
    factors: dict[str, list[FreeSize]] = {name: [] for name in own}
    for free in free_sizes(case).values():
        if free.dim and free.is_argument:
            with contextlib.suppress(Exception):  # The walk will report it.
                for name, shape in shapes({id(free.dim): _another(free.dim)}).items():
                    pairs = zip(own.get(name, ()), shape, strict=False)
                    factors.get(name, []).extend(free for old, new in pairs if old != new)
    return [(shape.numel(), factors[name]) for name, shape in own.items()]


def _another(dim: Dim) -> int:
    larger = int(dim) + dim.multiple_of
    return larger if larger <= (dim.max or larger) else max(int(dim) - dim.multiple_of, dim.min)


def _shapes(trial: Trial) -> dict[str, torch.Size]:
    return {name: t.shape for name, t in trial.drawn.inputs.tensors().items() if not t.is_nested}


def _batched(trial: Trial) -> dict[str, int]:
    """Where each input has its batch: by the first guess under which the module runs."""
    guesses = batches.guesses(trial)
    for guess in guesses if len(guesses) > 1 else ():
        with contextlib.suppress(Exception):
            larger = _with_batch(trial, guess, 2 * batches.batch_size(trial) + 3)
            runs.outputs_of(larger, larger.build())
            return guess
    return guesses[0]


def _is_sorted(tensor: Tensor) -> bool:
    if tensor.ndim != 1 or tensor.dtype not in (torch.int32, torch.int64):
        return False
    return bool((tensor.diff() >= 0).all() or (tensor.diff() <= 0).all())


def _with_batch(trial: Trial, places: Mapping[str, int], size: int) -> Trial:
    """Gaussian inputs are drawn anew. Others repeat their samples, all in one random order.

    Lengths, times or indices that are sorted stay so.
    """
    generator = trial.generator(size)
    order = torch.randint(batches.batch_size(trial), (size,), generator=generator)
    tensors = trial.drawn.inputs.tensors()
    if any(_is_sorted(tensors[name]) for name in places) and not trial.is_pinned_to_torch:
        order = order.sort().values

    def grow(name: str, tensor: Tensor) -> Tensor:
        if name not in places:
            return tensor
        if name not in trial.drawn.gaussian:
            return tensor.index_select(places[name], order.to(tensor.device))
        shape = [size if axis == places[name] else n for axis, n in enumerate(tensor.shape)]
        narrow = torch.complex64 if tensor.is_complex() else torch.float32
        return torch.randn(shape, dtype=narrow, generator=generator)

    return trial.with_each_input(grow)
