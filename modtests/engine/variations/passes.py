"""One forward and backward pass under a variation."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from modtests.engine.building import modules, trees
from modtests.engine.numbers.oracle import snapshot
from modtests.engine.trials import runs
from modtests.engine.trials.domains import unbounded
from modtests.engine.trials.trial import Trial
from modtests.engine.variations import calls, layouts, values
from modtests.engine.variations.conditions import (
    CALL,
    GRADIENTS,
    INPUTS,
    VALUES,
    WEIGHTS,
    Variation,
    phrase,
    sizes_in,
)
from modtests.engine.variations.sizes import resized


@dataclass(frozen=True, slots=True)
class Pass:
    run: runs.Run
    before: dict[str, Tensor | None]
    """The parameters and buffers that a reference starts from."""
    twin: Callable[[], nn.Module]
    """A module that a plain call should give the same results."""


def varied(base: Trial, variation: Variation, stand_in: float | None = None) -> Trial:
    """The trial with all the values that the variation gives, still dense and plainly called."""
    sizes = sizes_in(variation)
    trial = resized(base, sizes) if sizes else base
    if kind := str(variation.get(VALUES, "")):
        trial = values.with_values(trial, kind, stand_in)
    if (place := calls.only_output(base, str(variation.get(CALL, "")))) is not None:
        trial = trial.but(only_output=place)
    if not any(layouts.EXPANDED in str(value) for value in variation.values()):
        return trial

    def repeat(name: str, tensor: Tensor) -> Tensor:
        """Indices, and values with a domain, may not be valid when repeated."""
        dims = layouts.expanded_dims(layout_of(variation, name), tensor)
        if name in values.masks_of(base.declared):
            return layouts.constant_along(tensor, [dim for dim in dims if dim < tensor.ndim - 1])
        return layouts.constant_along(tensor, dims) if name in unbounded(base.declared) else tensor

    weights, gradients = (_repeating(variation, role) for role in (WEIGHTS, GRADIENTS))
    return trial.with_each_input(repeat).but(weight_values=weights, gradient_values=gradients)


def _repeating(variation: Variation, role: str) -> Callable[[Tensor], Tensor] | None:
    layout = str(variation.get(role, ""))
    if layouts.EXPANDED not in layout:
        return None
    return lambda tensor: layouts.constant_along(tensor, layouts.expanded_dims(layout, tensor))


def layout_of(variation: Variation, name: str) -> str:
    return str(variation.get(name) or variation.get(INPUTS, ""))


def run_pass(base: Trial, trial: Trial, variation: Variation) -> Pass:
    """`trial` is `varied(base, variation)`."""
    call, guards = str(variation.get(CALL, "")), layouts.Guards()

    def build(variant: int) -> nn.Module:
        module = trial.build(variant)
        if layout := str(variation.get(WEIGHTS, "")):
            for name, tensor in (*module.named_parameters(), *module.named_buffers()):
                tensor.data = guards.lay_out(name, tensor.detach(), layout)
        return module

    @functools.cache
    def other() -> Trial:
        sizes = calls.earlier_sizes(base, call, sizes_in(variation))
        return resized(replace(base, draw=1, noise=trial.noise), sizes)

    module, twin = calls.with_history(trial, call, build, other)
    if not trial.case.reference:
        before = {}
    elif calls.has_history(call):
        before = snapshot(twin() if call == calls.RESUMED else module)
    else:
        before = trial.once("state", lambda: snapshot(module))
    for name, parameter in module.named_parameters():
        if not calls.wants_gradient(call, name, is_input=False):
            parameter.requires_grad_(False)
    leaves: dict[str, Tensor] = {}

    def place(name: str, tensor: Tensor) -> Tensor:
        if id(tensor) in trial.drawn.verbatim:
            return tensor.clone()
        placed = trial.place(tensor)
        varies = name in trial.drawn.varying and trial.has("autograd")
        if varies and calls.wants_gradient(call, name, is_input=True):
            leaves[name] = placed.requires_grad_()
        return guards.lay_out(name, placed, layout_of(variation, name))

    inputs = trial.drawn.inputs.map_named(place)
    returned: Any = trial.call(module, inputs)
    outputs = trees.flatten(returned, "output")
    state = {name: t.detach().clone() for name, t in module.named_buffers()}
    if call == calls.TWICE:
        trial.call(module, runs.tracked_inputs(other())[0], variant=1)
    if not getattr(module, "inplace", False):  # Some layers recompute their input in backward.
        for name, tensor in inputs.tensors().items():
            guards.watch(name, tensor)

    def arrange(gradient: Tensor) -> Tensor:
        name, layout = "the incoming gradient", str(variation.get(GRADIENTS, ""))
        return guards.watch(name, guards.lay_out(name, gradient, layout))

    ends, leaves = dict(outputs), leaves | modules.trainable(module)
    if call.startswith(calls.FROM):
        unused = ends.keys() - {call.removeprefix(calls.FROM)}
        ends |= {name: trees.map_tensors(Tensor.detach, ends[name]) for name in unused}
    if call == calls.BACKWARD_TWICE:
        runs.backward(trial, ends, leaves, Tensor.clone, retain_graph=True)
    gradients = runs.backward(trial, ends, leaves, arrange)
    guards.verify(phrase(variation))
    return Pass(runs.Run(returned, outputs, gradients, state), before, twin)
