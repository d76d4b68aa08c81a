"""Backward computes the derivative of forward, and reaches every parameter."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from modtests.case import Case
from modtests.engine.toolkit import (
    NOT_FINITE,
    Advisory,
    Fault,
    Trial,
    Unchecked,
    check,
    cudnn,
    differences,
    experiments,
    is_inexact,
    modules,
    runs,
    tracing,
    trees,
    varying_inputs,
)
from modtests.torch_internals import custom_function

_DOUBLES = (torch.float64, torch.complex128)
_UNREACHED = "unreached"


def _has_parameters(case: Case) -> bool:
    return bool(modules.trainable(Trial(case).construct()))


def _has_gradient(case: Case) -> bool:
    return case.derivatives != 0 and bool(varying_inputs(case) or _has_parameters(case))


def _has_second_gradient(case: Case) -> bool:
    return case.derivatives != 1 and _has_gradient(case)


@check(applies=_has_gradient, dtypes=_DOUBLES, cpu_suffices=True)
def grad(trial: Trial) -> None:
    """The gradients of inputs and parameters match finite differences."""
    _confirm(differences.Derivative(trial, 1))


@check(applies=_has_second_gradient, dtypes=_DOUBLES, echoes=("grad", "forward"), cpu_suffices=True)
def gradgrad(trial: Trial) -> None:
    """The gradients of those gradients match finite differences."""
    derivative = differences.Derivative(trial, 2)
    # The fused attention kernels have no second derivative, and torch's advice is this one.
    with sdpa_kernel(SDPBackend.MATH), cudnn.without_cudnn(trial.device.type == "cuda"):
        if trial.case.derivatives is None:
            _require_second_derivative(derivative)
        _confirm(derivative)


@check(
    applies=lambda case: case.method == "forward" and _has_parameters(case),
    dtypes="one",
    mode="train",
)
def unused_parameters(trial: Trial) -> None:
    """In training, a gradient reaches every trainable parameter."""
    unused = _unreached(trial)
    # A router or a dropped layer leaves parameters out of some calls only.
    for seed in range(1, 17):
        if not unused:
            return
        still = _unreached(replace(trial, seed=trial.seed + seed))
        unused = [name for name in unused if name in still]
    if unused:
        raise Fault(
            f"No gradient reaches {', '.join(unused[:8])}{', ...' * (len(unused) > 8)}. "
            "They never train, and DistributedDataParallel raises.",
            "Remove them, look for a detach() on their path, or call requires_grad_(False).",
            cause=_UNREACHED,
        )


def _unreached(trial: Trial) -> list[str]:
    module = trial.build()
    outputs = trees.flatten(trial.call(module, runs.tracked_inputs(trial)[0]), "output")
    ends = list(runs.differentiable(outputs).values())
    found = runs.gradients_of(
        ends, [torch.ones_like(end) for end in ends], modules.trainable(module)
    )
    return [name for name, gradient in found.items() if gradient is None]


def _require_second_derivative(derivative: differences.Derivative) -> None:
    """Having none is no fault, unless the case declares one."""
    try:
        nodes = tracing.nodes_behind([derivative.origin.value], set())
        if any(node.name().endswith("::Error") for node in nodes):
            raise Unchecked("its backward is marked once_differentiable")
        _ = derivative.gradients
    except RuntimeError as error:
        runs.run(derivative.trial)
        raise Unchecked("it has no second derivative", error=error) from error


def _confirm(derivative: differences.Derivative) -> None:
    trial = derivative.trial
    if not derivative.origin.size and not derivative.origin.value.requires_grad:
        raise Unchecked(f"no output has a gradient in {trial.mode}")
    if derivative.holds(derivative.direction, differences.DOUBLE):
        return
    which = "second gradient" if derivative.order == 2 else "gradient"
    for name, gradient in derivative.gradients.items():
        if not modules.is_finite(gradient):
            source = experiments.source_of_infinite_gradient(trial)
            symptom = f"The {which} of {name} is not finite."
            raise Fault(symptom, "Guard that step's input.", NOT_FINITE, source=source)
    narrowest = tracing.narrowest_dtype(trial)
    if narrowest.itemsize < 4:
        raise Unchecked(f"it computes in {narrowest} inside, too coarse for finite differences")
    precision = differences.DOUBLE if narrowest in _DOUBLES else differences.SINGLE
    for name, direction in derivative.direction.items():
        if not derivative.holds({name: direction}, precision):
            _explain(derivative, name, precision, which)


def _explain(
    derivative: differences.Derivative, name: str, precision: differences.Precision, which: str
) -> None:
    declared = derivative.trial.case.derivatives is not None
    operations, leaves = _traced(derivative, {})
    cut = next((operation for operation in operations if _cuts_graph(operation)), None)
    for leaf in [] if declared else [name] if derivative.order == 1 else leaves:
        if _has_flat_step(derivative, leaf):
            raise Unchecked("it has a surrogate gradient, such as a straight-through estimator")
    message = (
        f"The {which} of {name} differs from finite differences. "
        f"{derivative.worst_element(name, precision)}"
    )
    nodes = tracing.nodes_behind([t for operation in operations for t in operation.results], set())
    custom = [kind for node in nodes if (kind := custom_function(node))]
    cause = _UNREACHED if name in _unreached(derivative.trial) else ""
    if custom:
        names = " and ".join(dict.fromkeys(f"{kind.__name__}.backward" for kind in custom))
        cure = f"Correct {names}"
        if derivative.order == 2:
            cure = f"Compute {names} from saved inputs alone, or mark it @once_differentiable"
        cure += f"; or declare derivatives={derivative.order - 1}."
        raise Fault(message, cure, cause)
    if cut:
        cure = "Keep that value in the graph, or declare derivatives=0 if it is stopped on purpose."
        kind = Fault if declared else Advisory
        raise kind(f"{message} The graph is cut by {cut.name}()", cure, cause, line=cut.line)
    raise Fault(message, "Look for a hook that changes gradients, or a kink at these inputs.")


def _traced(
    derivative: differences.Derivative, shift: differences.Direction
) -> tuple[list[tracing.Operation], dict[str, Tensor]]:
    module, inputs, leaves = derivative.prepare(shift)
    with tracing.Trace() as record:
        derivative.trial.call(module, inputs)
    return record.operations, leaves


def _cuts_graph(operation: tracing.Operation) -> bool:
    """By detach(), item() or no_grad, or by being inside a custom Function."""
    if operation.name.endswith("_like") or operation.name.startswith("new_"):
        return False
    lost = operation.returned_float or any(map(is_inexact, operation.results))
    return lost and operation.loses_gradient


def _has_flat_step(derivative: differences.Derivative, name: str) -> bool:
    """Whether some value that depends on this tensor stands still when the tensor moves."""
    before, leaves = _traced(derivative, {})
    after, _ = _traced(derivative, {name: 1e-7 * derivative.direction[name]})
    for old, new in zip(before, after, strict=False):
        for result, value, moved in zip(old.results, old.values, new.values, strict=False):
            if result.grad_fn is None or not torch.allclose(value, moved, 1e-13, 1e-13):
                continue
            seed = [derivative.trial.output_gradient(0, result)]
            gradient = runs.gradients_of([result], seed, {name: leaves[name]}, retain_graph=True)[
                name
            ]
            if gradient is not None and (old.name in _STEPS or gradient.abs().max() > 1e-3):
                return True
    return False


_STEPS = ("round", "floor", "ceil", "trunc", "sign")
