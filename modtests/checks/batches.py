"""Samples are independent, and there may be none."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from modtests.case import Case
from modtests.engine.toolkit import (
    Advisory,
    Comparison,
    Fault,
    Mismatch,
    Trial,
    Unchecked,
    batches,
    check,
    cure_for,
    generator_states,
    modules,
    runs,
    tracing,
    trees,
)
from modtests.torch_internals import BatchNorm

_EMPTY_CURES = {
    "unspecified dimension size -1": "Spell sizes out in place of -1.",
    "(?i)reduction|non-zero size|empty sequence": "Skip reductions over an empty batch.",
    "": "Return early where there are no samples.",
}


def _has_samples(case: Case) -> bool:
    return not case.mixes_batch and batches.batch_size(Trial(case)) > 1


@check(applies=_has_samples, dtypes="one", cpu_suffices=True)
def batch_independence(trial: Trial) -> None:
    """A sample's output does not depend on the other samples."""
    module = trial.build()
    if any(isinstance(each, BatchNorm) and each.training for each in module.modules()):
        raise Unchecked("batch normalisation mixes the batch in training, by design")
    size = batches.batch_size(trial)
    whole = trees.tensors_in(runs.outputs_of(trial, module))
    if not any(size in output.shape for output in whole.values()):
        raise Unchecked("no output has a batch dimension")
    for kept in (0, size - 1):
        alone = _repeating(trial, kept)
        for name, output in trees.tensors_in(runs.outputs_of(alone, alone.build())).items():
            if leak := _leak(trial, name.lstrip("."), output, whole[name], kept):
                if _shifts_noise(trial, alone):
                    raise Unchecked("the other samples shift the random numbers that it draws")
                cure = "Check that step's dim=, or declare batch_dim= or mixes_batch=True."
                raise _advisory(trial, leak.but(cure=cure, source=_first_leak(trial, alone, kept)))


@check(applies=lambda case: batches.batch_size(Trial(case)), dtypes="one", mode="one")
def empty_batch(trial: Trial) -> None:
    """A batch of no samples goes forward and backward, and leaves the module usable."""
    runs.run(trial)
    failures = []
    for empty in _variations(trial, lambda tensor, dim: tensor.narrow(dim, 0, 0)):
        module = empty.build()
        finite = [name for name, tensor in module.named_buffers() if modules.is_finite(tensor)]
        try:
            runs.run(empty, module)
        except Exception as error:
            failures.append(error)
            continue
        if spoilt := [
            name for name in finite if not modules.is_finite(modules.tensors_of(module)[name])
        ]:
            raise Advisory(f"An empty batch leaves NaN in {spoilt[0]}.", "Skip the update then.")
        return
    cure = f"{cure_for(failures[0], _EMPTY_CURES)} Declare batch_dim= if the batch is elsewhere."
    raise _advisory(trial, Fault("On an empty batch", cure, error=failures[0]))


def _advisory(trial: Trial, fault: Fault) -> Fault:
    """A layer that wants the sequence first is the likelier cause, whether by design or not."""
    for name, layer in trial.build().named_modules() if trial.case.batch_dim == 0 else ():
        if getattr(layer, "batch_first", None) is False:
            hint = f"{name or 'It'} has batch_first=False: set it to True, or declare batch_dim=1."
            return fault.but(Advisory, cure=f"{hint} Or else: {fault.cure}")
    return fault.but(Advisory)


def _variations(trial: Trial, change: Callable[[Tensor, int], Tensor]) -> Iterator[Trial]:
    """The trial with its batched inputs changed, under each guess at which those are."""
    for places in batches.guesses(trial):
        yield trial.with_each_input(lambda n, t: change(t, places[n]) if n in places else t)  # noqa: B023


def _repeating(trial: Trial, kept: int) -> Trial:
    """Every sample replaced by the kept one, which stays inside any domain."""

    def repeat(tensor: Tensor, dim: int) -> Tensor:
        return tensor.narrow(dim, kept, 1).expand_as(tensor).contiguous()

    return list(_variations(trial, repeat))[-1]


def _shifts_noise(trial: Trial, alone: Trial) -> bool:
    """Whether the values decide how much noise is drawn, as in RReLU, or where it lands."""

    def generators_after(each: Trial) -> list[object]:
        runs.outputs_of(each, each.build())
        return generator_states(each.device)

    if generators_after(trial) != generators_after(alone):
        return True
    # A router hands tokens to its experts, and so to their dropout, in an order of its own.
    routes = tracing.trace(trial).first(lambda op: op.name in _ROUTING and _gives_indices(op))
    return routes is not None and trial.is_random


_ROUTING = ("sort", "argsort", "nonzero", "argwhere", "where", "topk", "argmax", "max")


def _gives_indices(operation: tracing.Operation) -> bool:
    return any(result.dtype == torch.int64 for result in operation.results)


def _leak(trial: Trial, name: str, actual: Tensor, expected: Tensor, kept: int) -> Fault | None:
    """None if the kept sample is unchanged along some dimension that can be the batch."""
    size, leaks = batches.batch_size(trial), []
    comparison = Comparison(trial, f"With the other samples changed, in sample {kept}")
    if actual.shape != expected.shape or size not in actual.shape:
        return None
    for new, old in zip(_samples(actual, size, kept), _samples(expected, size, kept), strict=True):
        try:
            comparison.require({name: new}, {name: old})
        except Mismatch as mismatch:
            leaks.append(mismatch)
        else:
            return None
    return leaks[0]


def _samples(tensor: Tensor, size: int, kept: int) -> Iterator[Tensor]:
    """What may be the kept sample. The batch may be folded into the first dimension."""
    yield from (tensor.select(dim, kept) for dim, n in enumerate(tensor.shape) if n == size)
    if len(tensor) > size and len(tensor) % size == 0:
        yield tensor.chunk(size)[kept]


@torch.no_grad()
def _first_leak(trial: Trial, alone: Trial, kept: int) -> tracing.Operation | None:
    def leaks(old: Tensor, new: Tensor) -> bool:
        return bool(_leak(trial, "", new, old, kept))

    pairs = zip(tracing.trace(trial).operations, tracing.trace(alone).operations, strict=False)
    filled = (pair for pair in pairs if "empty" not in pair[0].name)
    return next((old for old, new in filled if any(map(leaks, old.values, new.values))), None)
