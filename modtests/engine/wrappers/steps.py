"""The training steps of one rank, which it can take alone or under DistributedDataParallel."""

from collections import deque
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from modtests.engine.building import modules
from modtests.engine.building.draws import Inputs
from modtests.engine.trials import runs
from modtests.engine.trials.trial import Trial
from modtests.engine.wrappers.calls import on_tensors, through

Gradients = dict[str, Tensor | None]
"""By parameter. None where no gradient arrives."""

Buffers = dict[str, Tensor]

_groups: deque[object] = deque(maxlen=16)
"""A group that is freed soon after its last message waits, with the GIL, for a thread that wants
the GIL. So each one is kept for some time."""


@dataclass(frozen=True)
class Step:
    inputs: Inputs
    varying: frozenset[str]
    noise: int

    def take(self, trial: Trial, module: nn.Module, wrapper: nn.Module | None = None) -> Gradients:
        inputs = self.inputs.map_named(lambda n, x: x.detach().requires_grad_(n in self.varying))
        caller = _Caller(trial, module) if wrapper is None else wrapper
        ends = runs.differentiable(through(trial, module, caller, inputs, self.noise))
        seeds = [trial.output_gradient(index, end) for index, end in ends.items()]
        found = runs.gradients_of(trial, [*ends.values()], seeds, modules.trainable(module))
        return {name: x if x is None else modules.dense(x).clone() for name, x in found.items()}


def saved(module: nn.Module) -> Buffers:
    """A buffer that is not saved is a cache, which no broadcast should be able to spoil."""
    names = module.state_dict().keys()
    return {name: x.detach().clone() for name, x in module.named_buffers() if name in names}


class _Caller(nn.Module):
    """DistributedDataParallel calls `forward` alone, and looks into few kinds of output."""

    def __init__(self, trial: Trial, module: nn.Module) -> None:
        super().__init__()
        self.module, self.call = module, partial(on_tensors, trial, module)
        # As in a whole model. Without a buffer at the start, later ones are never broadcast. And
        # a rank in which no parameter gets a gradient, as in a dropped layer, never reduces any.
        self.register_buffer("buffer", torch.zeros(()))
        self.weight = nn.Parameter(torch.zeros(()))

    def forward(self, inputs: Inputs) -> dict[str, Tensor]:
        return self.call(inputs, {}) | {"~beside": self.weight + 0}  # It sorts after the outputs.


@dataclass(frozen=True)
class Job:
    """A rank's process calls `alone`, `join` and `together`, in this order."""

    trial: Trial
    steps: tuple[Step, ...]
    rank: int
    find_unused: bool
    default_dtype: torch.dtype

    def alone(self) -> list[Gradients]:
        torch.set_default_dtype(self.default_dtype)
        module = self.trial.build()
        return [step.take(self.trial, module) for step in self.steps]

    def join(self, store: str) -> None:
        shared = torch.distributed.FileStore(store, 2)  # type: ignore[attr-defined]
        torch.distributed.init_process_group("gloo", store=shared, rank=self.rank, world_size=2)
        _groups.append(torch.distributed.group.WORLD)

    def together(self) -> list[tuple[Gradients, Buffers]]:
        """Of each step: its gradients, and the buffers that it leaves."""
        try:
            module = self.trial.build()
            caller = _Caller(self.trial, module)
            wrapper = DistributedDataParallel(caller, find_unused_parameters=self.find_unused)
            return [(step.take(self.trial, module, wrapper), saved(module)) for step in self.steps]
        finally:
            torch.distributed.destroy_process_group()
