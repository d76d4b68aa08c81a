"""Experiments that trace a fault to its cause."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from modtests.engine.building import trees
from modtests.engine.building.draws import is_inexact
from modtests.engine.building.modules import is_finite, trainable
from modtests.engine.building.unregistered import unregistered_fault, unregistered_in
from modtests.engine.diagnosis.tracing import Operation, Trace, nodes_behind, trace
from modtests.engine.faults import NOT_SWAPPED, UNREGISTERED, Advisory, Fault, Unchecked
from modtests.engine.trials import runs
from modtests.engine.trials.trial import Trial


def blame_unregistered(trial: Trial, check: Callable[[Trial], None], fault: Fault) -> Fault | None:
    """A better fault, if the check passes once unregistered attributes are moved along."""

    def passes(carried: list[str]) -> bool:
        try:
            check(replace(trial, carried=tuple(carried)))
        except (Advisory, Unchecked):
            return True
        except Exception as error:
            return isinstance(error, Fault) and error.cause == UNREGISTERED
        return True

    if fault.cause in (UNREGISTERED, NOT_SWAPPED):
        return None
    try:
        held = unregistered_in(trial.construct())
    except Exception:
        return None
    if not held or not passes(list(held)):
        return None
    needed = {p: held[p] for p in held if not passes([other for other in held if other != p])}
    reason = unregistered_fault(needed or held)
    return fault.but(cure=f"{reason.symptom}\n{reason.cure}", cause=UNREGISTERED)


def source_of_infinity(trial: Trial, sound: Trial | None = None) -> Operation | None:
    """The first operation that computes a NaN or an infinity, and does not in the `sound` trial."""
    usual = filter(_leaves_the_finite, trace(sound).operations if sound else ())
    meant = {(op.name, op.line) for op in usual}
    return trace(trial).first(lambda op: _leaves_the_finite(op) and (op.name, op.line) not in meant)


def _leaves_the_finite(op: Operation) -> bool:
    """Masks are filled in on purpose."""
    return (
        not all(map(is_finite, op.values))
        and not any(word in op.name for word in ("full", "fill", "where", "tensor", "empty"))
        and (all(map(is_finite, op.operands)) or any(v.isnan().any() for v in op.values))
    )


def source_of_infinite_gradient(trial: Trial) -> Operation | None:
    """The first operation that computes a NaN, or else whose backward leaves the finite."""
    module = trial.build()
    inputs, leaves = runs.tracked_inputs(trial)
    with Trace() as record:
        outputs = trees.flatten(trial.call(module, inputs), "output")
    if hidden := record.first(_makes_nan):  # A later step may have kept it out of the output.
        return hidden
    guilty: list[Operation] = []
    seen: set[Any] = set()
    for operation in record.operations:

        def watch(gradients: Any, _: Any, operation: Operation = operation) -> None:
            if not all(map(is_finite, gradients)):
                guilty.append(operation)

        for node in nodes_behind(operation.results, seen):
            node.register_hook(watch)
    runs.backward(trial, outputs, leaves | trainable(module), Tensor.clone)
    return guilty[0] if guilty else None


def _makes_nan(operation: Operation) -> bool:
    has_nan = any(value.isnan().any() for value in operation.values)
    tracked = any(result.requires_grad for result in operation.results)
    return has_nan and tracked and all(map(is_finite, operation.operands))


def source_of_promotion(trial: Trial, name: str) -> Operation | None:
    """The operation at which an output left the trial's dtype unasked, by meeting a wider tensor.

    None if that tensor comes from a cast such as `x.float()`, as a float32 residual stream does.
    """
    module, inputs = trial.build(), trial.inputs()
    with Trace() as record:
        output = trees.flatten(trial.call(module, inputs), "output").get(name)
    cast: set[int] = set()
    promoted: dict[int, Operation] = {}

    def others(tensors: list[Tensor]) -> list[int]:
        return [id(t) for t in tensors if is_inexact(t) and t.dtype != trial.dtype]

    for operation in record.operations:
        wide, results = others(operation.operands), others(operation.results)
        meets = any(tensor.dtype == trial.dtype for tensor in operation.operands)
        if earlier := next((promoted[each] for each in wide if each in promoted), None):
            promoted |= dict.fromkeys(results, earlier)
        elif cast.intersection(wide) or (meets and not wide):
            cast.update(results)
        elif meets:
            promoted |= dict.fromkeys(results, operation)
    return promoted.get(id(output))


def first_difference(first: Trace, second: Trace, dtype: torch.dtype) -> Operation | None:
    """The first operation whose results in two traces are far more than rounding apart."""
    share = torch.finfo(dtype).eps ** 0.5

    def differ(one: Tensor, other: Tensor) -> bool:
        if one.shape != other.shape or not is_inexact(one) or not one.numel():
            return False
        return bool((one - other).abs().max() > share * one.abs().max())

    pairs = zip(first.operations, second.operations, strict=False)
    comparable = (pair for pair in pairs if "empty" not in pair[0].name)
    return next((a for a, b in comparable if any(map(differ, a.values, b.values))), None)
