"""Calls that go through a tool of torch's, such as a checkpoint or an exported program."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from modtests.engine.building import trees
from modtests.engine.building.draws import Inputs
from modtests.engine.faults import Unchecked
from modtests.engine.trials import runs
from modtests.engine.trials.trial import Trial


def through(
    trial: Trial, module: nn.Module, tool: Callable[[Inputs], Any], inputs: Inputs, variant: int = 0
) -> Any:
    """`tool(inputs)`, with the noise and the settings of `trial.call(module, inputs, variant)`."""
    plain = trial.but(case=replace(trial.case, method="forward"))
    return plain.call(_Tool(module, tool), Inputs((inputs,), {}), variant)


class _Tool(nn.Module):
    def __init__(self, module: nn.Module, tool: Callable[[Inputs], Any]) -> None:
        super().__init__()
        self.module, self.tool = module, tool

    def forward(self, inputs: Inputs) -> Any:
        return self.tool(inputs)


def require_plain(trial: Trial, run: Callable[[Trial], runs.Run] = runs.plain) -> runs.Run:
    """A tool is not to blame for a module that fails without it."""
    try:
        return run(trial)
    except Exception:
        raise Unchecked("a plain call fails, which is for `forward` to report") from None


def on_tensors(
    trial: Trial, module: nn.Module, inputs: Inputs, given: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """The call with copies of other tensors in its inputs, and the tensors that it returns.

    Tools know only some containers, and which ones a module uses says nothing of its numbers.
    """
    copies = inputs.map_named(lambda name, tensor: given.get(name, tensor).clone())
    return trees.tensors_in(trial.method_of(module)(*copies.args, **copies.kwargs), "output")


def plain_outputs(trial: Trial) -> runs.Run:
    """Of a plain call: the tensors that it returns, and no gradient."""

    def call() -> runs.Run:
        returned = trial.call(trial.build())
        return runs.Run(returned, trees.tensors_in(returned, "output"), {}, {})

    return trial.once("plain outputs", call)
