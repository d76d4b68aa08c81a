"""Calls that go through a tool of torch's, such as a checkpoint or an exported program."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import nn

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
