"""Backward computes the derivative of forward, and reaches every parameter."""

import re
from dataclasses import replace

import torch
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
    cure_for,
    differences,
    experiments,
    has_parameters,
    is_whole,
    maybe_deliberate,
    modules,
    runs,
    survey,
    targets,
    tracing,
    trees,
    varying_inputs,
)
from modtests.torch_internals import custom_function, has_backward_hook

_DOUBLES = (torch.float64, torch.complex128)
_UNREACHED = "unreached"


def _has_gradient(case: Case) -> bool:
    return case.derivatives != 0 and bool(varying_inputs(case) or has_parameters(case))


def _has_second_gradient(case: Case) -> bool:
    return case.derivatives != 1 and _has_gradient(case)


@check(applies=_has_gradient, needs=("autograd",), dtypes=_DOUBLES, cpu_suffices=True)
def grad(trial: Trial) -> None:
    """The gradients of inputs and parameters match finite differences."""
    survey.require_defined(trial)
    try:
        _confirm(differences.Derivative(_without_data(trial), 1))
    except Unchecked:
        _require_no_refusal(trial)
        raise
    _require_no_refusal(trial)


@check(
    applies=_has_second_gradient,
    needs=("double-backward",),
    dtypes=_DOUBLES,
    echoes=("grad", "forward"),
    cpu_suffices=True,
)
def gradgrad(trial: Trial) -> None:
    """The gradients of those gradients match finite differences."""
    derivative = differences.Derivative(_without_data(trial), 2)
    # The fused attention kernels have no second derivative, and torch's advice is this one.
    with sdpa_kernel(SDPBackend.MATH), cudnn.without_cudnn(trial.device.type == "cuda"):
        if trial.case.derivatives is None:
            _require_second_derivative(derivative)
        _confirm(derivative)


@check(
    applies=lambda case: case.method == "forward" and has_parameters(case),
    needs=("autograd",),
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


def _without_data(trial: Trial) -> Trial:
    """With those inputs constant that turn out to be labels, masks or timesteps."""
    derivative, named = differences.Derivative(trial, 1), targets(trial)
    reasons = {}
    for name, tensor in () if trial.is_pinned_to_torch else trial.drawn.varying.items():
        if is_whole(tensor) and not derivative.is_continuous(name):
            reasons[name] = "the module takes only these very numbers there"
        elif name in named and derivative.is_withheld(name):
            reasons[name] = "it is a target, and is sent no gradient"
    for name, reason in reasons.items():
        trial.excuse(f"{name} is kept constant: {reason}.")
    return replace(trial, constant=trial.constant.union(reasons)) if reasons else trial


def _require_no_refusal(trial: Trial) -> None:
    """The first input may be the output of a layer that trains."""
    whole = replace(trial, constant=frozenset())
    first = next(iter(whole.drawn.varying), "")
    refusal = survey.survey_of(trial.declared).refusals.get(first)
    if refusal and refusal.has_derivative and first not in targets(whole):
        cure = "Declare that input with modtests.inputs.constant() if no caller's has a gradient."
        symptom = f"It runs only if {first} wants no gradient"
        cure = f"{cure_for(refusal.error, {})} {cure}"
        raise maybe_deliberate(trial)(symptom, cure, error=refusal.error)


def _unreached(trial: Trial) -> list[str]:
    module = trial.build()
    outputs = trees.flatten(trial.call(module, runs.tracked_inputs(trial)[0]), "output")
    ends = list(runs.differentiable(outputs).values())
    found = runs.gradients_of(
        trial, ends, [torch.ones_like(end) for end in ends], modules.trainable(module)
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
            cure, subject = "Guard that step's input.", runs.GRADIENT + name
            raise Fault(symptom, cure, NOT_FINITE, source=source, subject=subject)
    narrowest = tracing.narrowest_dtype(trial)
    if narrowest.itemsize < 4:
        raise Unchecked(f"it computes in {narrowest} inside, too coarse for finite differences")
    precision = differences.DOUBLE if narrowest in _DOUBLES else differences.SINGLE
    directions = derivative.direction.items()
    wrong = [name for name, each in directions if not derivative.holds({name: each}, precision)]
    for name in wrong:
        rest = _without_surrogates(derivative, name)
        if rest and not rest.holds({name: derivative.direction[name]}, precision):
            _explain(rest, name, precision, which)
    if wrong:
        raise Unchecked("it has a surrogate gradient, such as a straight-through estimator")
    if precision is differences.SINGLE:
        trial.excuse("A step inside is less exact than float64, and sets the tolerance.")


def _explain(
    derivative: differences.Derivative, name: str, precision: differences.Precision, which: str
) -> None:
    declared = derivative.trial.case.derivatives is not None
    operations = _traced(derivative, {})
    cut = next((operation for operation in operations if operation.cuts_graph), None)
    message = (
        f"The {which} of {name} differs from finite differences. "
        f"{derivative.worst_element(name, precision)}"
    )
    nodes = tracing.nodes_behind([t for operation in operations for t in operation.results], set())
    custom = [kind for node in nodes if (kind := custom_function(node))]
    cause = _UNREACHED if name in _unreached(derivative.trial) else ""
    own = [kind for kind in custom if not kind.__module__.startswith(("torch.nn", "torch.utils"))]
    hooked = next((each for each in operations if each.name == "register_hook"), None)
    if not own and (custom or not cut) and (hooked or _has_hook(derivative)):
        cure = "Look for a hook that changes gradients, or declare derivatives=0 if that is meant."
        raise Fault(message, cure, cause * bool(custom), line=hooked.line if hooked else "")
    if custom:
        names = " and ".join(dict.fromkeys(map(_backward_of, own or custom)))
        cure = f"Correct {names}"
        if derivative.order == 2:
            cure = f"Compute {names} from saved inputs alone, or mark it @once_differentiable"
        cure += f"; or declare derivatives={derivative.order - 1}."
        raise Fault(message, cure, cause)
    if cut:
        cure = "Keep that value in the graph, or declare derivatives=0 if it is stopped on purpose."
        kind = Fault if declared else Advisory
        raise kind(f"{message} The graph is cut by {cut.name}()", cure, cause, line=cut.line)
    if derivative.at({}).value != derivative.origin.value:
        cure = "Two calls from one seed differ. Look for global state, or a generator of its own."
    elif derivative.has_kink(name, precision):
        cure = "It has a kink or a jump at these inputs. Give it others, or declare derivatives=0."
    else:
        cure = "Look for a write that autograd does not see, as through .data or NumPy."
    raise Fault(message, cure)


def _has_hook(derivative: differences.Derivative) -> bool:
    module = derivative.origin.module
    on_modules = any(map(has_backward_hook, module.modules()))
    return on_modules or any(map(has_backward_hook, module.parameters()))


def _backward_of(function: type) -> str:
    operator = re.fullmatch(r"GeneratedBackwardFor_(\w+)_default", function.__name__)
    return f"the backward of {operator[1]}" if operator else f"{function.__name__}.backward"


def _traced(
    derivative: differences.Derivative, shift: differences.Direction
) -> list[tracing.Operation]:
    module, inputs, _ = derivative.prepare(shift)
    with tracing.Trace() as record:
        derivative.trial.call(module, inputs)
    return record.operations


def _without_surrogates(
    derivative: differences.Derivative, name: str
) -> differences.Derivative | None:
    """The derivative along every path but those through a surrogate gradient, which are stopped.

    None for a second derivative behind a surrogate, which has no true value.
    """
    if derivative.trial.case.derivatives is not None:
        return derivative
    if derivative.order == 1:
        return replace(derivative, stopped=_flat_values(derivative, name))
    first = replace(derivative, order=1)
    for leaf in first.direction:
        rest = replace(first, stopped=_flat_values(first, leaf))
        if not torch.equal(rest.gradients[leaf], first.gradients[leaf]):
            return None
    return derivative


def _flat_values(derivative: differences.Derivative, name: str) -> frozenset[tuple[int, int]]:
    """The values in the graph that stand still when this tensor moves."""
    shift = {name: 1e-7 * derivative.direction[name]}
    pairs = enumerate(zip(_traced(derivative, {}), _traced(derivative, shift), strict=False))
    return frozenset(
        (number, place)
        for number, (old, new) in pairs
        for place, (value, moved) in enumerate(zip(old.contents, new.contents, strict=False))
        if old.results[place].grad_fn and torch.allclose(value, moved, 1e-13, 1e-13)
    )
