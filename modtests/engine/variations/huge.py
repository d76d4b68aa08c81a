"""Tensors with more elements than a 32-bit index can count.

The batch repeats one block of samples, so every stretch of a result must repeat the block's. That
needs no reference at full size, and can be checked in slices.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import psutil
import torch
from torch import Tensor

from modtests.engine.building import trees
from modtests.engine.faults import Advisory, Mismatch, as_fault
from modtests.engine.numbers.compare import Comparison
from modtests.engine.trials import runs
from modtests.engine.trials.trial import Trial
from modtests.engine.variations.cost import Meter
from modtests.engine.variations.sizes import FreeSize, free_sizes, resized

LIMITS = (2**31, 2**32)

_BLOCK = 251
"""A prime, so that an index which wraps round at a power of two meets other values."""

_SLICE = 2**26


def require_right_past(trial: Trial, limits: Sequence[int] = LIMITS) -> None:
    """The outputs, and the gradients of the inputs, where the largest of them passes each limit."""
    batch = _batch(trial)
    if batch is None or trial.is_random:
        trial.leave_out("huge tensors, which need a free batch and a module that draws no noise")
        return
    block, places = resized(trial, {batch.name: batch.near(_BLOCK)}), dict(batch.places)
    with Meter() as meter:
        once = _results(block, places, 1, backward=True)
    twice = _results(block, places, 2, backward=True)
    dims = {name: dim for name in once if (dim := _repeats_in(block, once, twice, name)) >= 0}
    if not dims:
        trial.leave_out("huge tensors, since no result repeats when the samples do")
        return
    largest = max(t.numel() for t in (*once.values(), *block.drawn.inputs.tensors().values()))
    for limit in limits:
        times = limit // largest + 2
        when = f"With {batch.name} {times * batch.near(_BLOCK):,}, past {limit:,} elements"
        # Forward holds its inputs and outputs at least. Backward may hold every step's result.
        light = 3 * largest * times * trial.dtype.itemsize
        heavy = max(meter.elements * times * trial.dtype.itemsize, 2 * light)
        free = _free_bytes(trial.device)
        if heavy > free:
            what = "tensors" if light > free else "the gradients of tensors"
            trial.leave_out(f"{what} of over {limit:,} elements, for lack of memory")
        if light <= free:
            _require_repeated(block, places, times, heavy <= free, once, dims, when)


def _batch(trial: Trial) -> FreeSize | None:
    first = next(iter(trial.drawn.inputs.tensors()), ""), trial.case.batch_dim
    found = (free for free in free_sizes(trial.declared).values() if first in free.places)
    return next((f for f in found if not f.is_argument and not (f.dim and f.dim.max)), None)


def _require_repeated(
    block: Trial,
    places: dict[str, int],
    times: int,
    backward: bool,
    once: dict[str, Tensor],
    dims: dict[str, int],
    when: str,
) -> None:
    try:
        results = _results(block, places, times, backward)
    except torch.OutOfMemoryError:
        block.leave_out("some huge tensors, for lack of memory")
        return
    except Exception as error:  # A kernel that refuses such a tensor gives no wrong result.
        raise as_fault(error).but(Advisory, symptom=when) from None
    cure = "Compute indices and offsets in 64 bits."
    for name in dims.keys() & results.keys():
        repeats = results[name].unflatten(dims[name], (times, -1)).movedim(dims[name], 0)
        for start, bound in _bounds(repeats):
            where = f"{when}, from element {start * once[name].numel():,} on"
            Comparison(block, where, cure, rounded=2).require({name: bound}, {name: once[name]})


def _bounds(repeats: Tensor) -> Iterator[tuple[int, Tensor]]:
    """The least and the greatest value at each place of the block, slice by slice."""
    step = max(_SLICE // repeats[0].numel(), 1)
    for start in range(0, len(repeats), step):
        part = repeats[start : start + step]
        yield from ((start, part.amin(0)), (start, part.amax(0)))


def _results(block: Trial, places: dict[str, int], times: int, backward: bool) -> dict[str, Tensor]:
    leaves = {}

    def repeat(name: str, tensor: Tensor) -> Tensor:
        if name not in places:
            return tensor
        whole = tensor.repeat([times if d == places[name] else 1 for d in range(tensor.ndim)])
        if backward and name in block.drawn.varying:
            leaves[name] = whole.requires_grad_()
        return whole.clone() if getattr(module, "inplace", False) else whole

    module = block.build().requires_grad_(False)
    returned = block.call(module, block.inputs().map_named(repeat))
    outputs = trees.tensors_in(returned, "output")
    ends = [output for output in outputs.values() if output.requires_grad]
    # An output repeats as its gradient must, so it serves as that, and costs no memory.
    found = runs.gradients_of(block, ends, [end.detach() for end in ends], leaves)
    gradients = {runs.GRADIENT + name: g for name, g in found.items() if g is not None}
    return {name: t.detach() for name, t in (outputs | gradients).items() if not t.is_nested}


def _repeats_in(block: Trial, once: dict[str, Tensor], twice: dict[str, Tensor], name: str) -> int:
    """The dimension in which a result repeats, or -1."""
    for dim in range(once[name].ndim if once[name].numel() else 0):
        doubled = torch.cat([once[name]] * 2, dim)
        if doubled.shape == twice[name].shape:
            try:
                quiet = replace(block, remarks=[])
                Comparison(quiet, "", rounded=2).require({name: twice[name]}, {name: doubled})
            except Mismatch:
                break
            return dim
    return -1


def _free_bytes(device: torch.device) -> int:
    """A device that cannot say is taken to share the host's memory."""
    ask = getattr(getattr(torch, device.type, None), "mem_get_info", None)
    return int(0.9 * (ask(device)[0] if ask else psutil.virtual_memory().available))
