"""One forward and backward pass, and all that came of it."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from modtests.engine.building import modules, trees
from modtests.engine.building.draws import Inputs, is_inexact
from modtests.engine.trials.trial import Trial

Change = Callable[[Tensor], Tensor]
Values = dict[str, Any]

GRADIENT = "the gradient of "
STATE = "after the call, "


@dataclass(frozen=True, slots=True)
class Run:
    returned: Any
    outputs: Values
    gradients: dict[str, Tensor]
    """By the name of the input or parameter. Zeros where none arrived."""
    state: dict[str, Tensor]

    @property
    def values(self) -> Values:
        """Everything, under names that suit a message."""
        return (
            self.outputs
            | {GRADIENT + name: tensor for name, tensor in self.gradients.items()}
            | {STATE + name: tensor for name, tensor in self.state.items()}
        )


def run(
    trial: Trial,
    module: nn.Module | None = None,
    *,
    arrange: Change = Tensor.clone,
    call: Callable[[nn.Module, Inputs], Any] | None = None,
) -> Run:
    """`arrange` copies each input and output gradient, and may give it another layout."""
    module = trial.build() if module is None else module
    inputs, leaves = tracked_inputs(trial, arrange)
    returned = (call or trial.call)(module, inputs)
    outputs = trees.flatten(returned, "output")
    gradients = backward(trial, outputs, leaves | modules.trainable(module), arrange)
    return Run(returned, outputs, gradients, dict(module.named_buffers()))


def plain(trial: Trial) -> Run:
    """`run(trial)`, made once."""
    return trial.once("plain run", lambda: run(trial))


def outputs_of(trial: Trial, module: nn.Module, variant: int = 0) -> Values:
    """The outputs of one call without gradients, safe from what later calls overwrite."""
    with torch.no_grad():
        outputs = trees.flatten(trial.call(module, variant=variant), "output")
    return {name: x.clone() if isinstance(x, Tensor) else x for name, x in outputs.items()}


def all_identical(first: Values, second: Values) -> bool:
    tensors = (name for name, value in first.items() if isinstance(value, Tensor))
    return all(modules.identical(first[name], second.get(name)) for name in tensors)


def tracked_inputs(
    trial: Trial, arrange: Change = Tensor.clone
) -> tuple[Inputs, dict[str, Tensor]]:
    """The inputs, and the leaves behind them. The module may write into its own copies."""
    drawn = trial.drawn
    wanted = trial.has("autograd")
    leaves = {name: trial.place(t).requires_grad_(wanted) for name, t in drawn.varying.items()}
    leaf_of = {id(tensor): leaves[name] for name, tensor in drawn.varying.items()}

    def prepare(tensor: Tensor) -> Tensor:
        if id(tensor) in drawn.verbatim:
            return tensor.clone()
        return arrange(leaf_of[id(tensor)]) if id(tensor) in leaf_of else trial.place(tensor)

    return drawn.inputs.map(prepare), leaves


def differentiable(outputs: Values) -> dict[int, Tensor]:
    """The outputs that have a gradient, by their place among all floating outputs."""
    floating = [x for _, x in sorted(outputs.items()) if isinstance(x, Tensor) and is_inexact(x)]
    return {index: tensor for index, tensor in enumerate(floating) if tensor.requires_grad}


def backward(
    trial: Trial,
    outputs: Values,
    leaves: Mapping[str, Tensor],
    arrange: Change,
    retain_graph: bool = False,
) -> dict[str, Tensor]:
    if not trial.has("autograd"):
        return {}
    ends = differentiable(outputs)
    seeds = [arrange(trial.output_gradient(index, tensor)) for index, tensor in ends.items()]
    with trial.noise or contextlib.nullcontext():  # A checkpoint draws its noise again.
        found = gradients_of(trial, list(ends.values()), seeds, leaves, retain_graph=retain_graph)
    return {n: torch.zeros_like(leaves[n]) if g is None else g for n, g in found.items()}


def under_autocast(trial: Trial, dtype: torch.dtype) -> Run:
    """Only the call is under autocast, as torch advises."""

    def call(module: nn.Module, inputs: Inputs) -> Any:
        with torch.autocast(trial.device.type, dtype):
            return trial.call(module, inputs)

    return run(trial, call=call)


def gradients_of(
    trial: Trial,
    ends: list[Tensor],
    seeds: list[Tensor],
    leaves: Mapping[str, Tensor],
    *,
    retain_graph: bool = False,
    create_graph: bool = False,
) -> dict[str, Tensor | None]:
    """As `torch.autograd.grad`, with None for each leaf that no gradient reaches."""
    if not ends or not leaves:
        return dict.fromkeys(leaves)
    with trial.on_device():
        root = _Root.apply(seeds, *ends)  # type: ignore[no-untyped-call]
        if create_graph:
            inputs = [*leaves.values()]
            found = torch.autograd.grad(root, inputs, create_graph=True, allow_unused=True)
            return dict(zip(leaves, found, strict=True))
        # Reentrant checkpoints and reversible layers give their gradients to backward() alone.
        _take_gradients(leaves)
        root.backward(retain_graph=retain_graph)
        return _take_gradients(leaves)


class _Root(torch.autograd.Function):
    """A scalar whose backward sends each seed into its end, in the seed's own layout.

    Given the seeds themselves, autograd would import SymPy to compare shapes, for half a second.
    """

    @staticmethod
    def forward(context: Any, seeds: list[Tensor], *ends: Tensor) -> Tensor:
        context.seeds = seeds
        return torch.zeros((), device=ends[0].device)

    @staticmethod
    def backward(context: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        return None, *context.seeds


def _take_gradients(leaves: Mapping[str, Tensor]) -> dict[str, Tensor | None]:
    found = {name: leaf.grad for name, leaf in leaves.items()}
    for leaf in leaves.values():
        leaf.grad = None
    return found
