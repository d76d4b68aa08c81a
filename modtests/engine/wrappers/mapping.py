"""A pass under torch.vmap, as the middle one of three calls."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from modtests.case import Case
from modtests.engine.building import trees
from modtests.engine.building.draws import Inputs
from modtests.engine.building.modules import trainable
from modtests.engine.building.sizing import sized
from modtests.engine.trials import runs
from modtests.engine.trials.trial import Trial
from modtests.engine.wrappers.calls import on_tensors, through


def applies(case: Case) -> bool:
    return bool(choices(Trial(sized(case))))


def choices(trial: Trial) -> list[Collection[str]]:
    """The inputs to map over: all that can be; or else only those that take a gradient."""
    drawn = trial.drawn
    every = [name for name, t in drawn.inputs.tensors().items() if id(t) not in drawn.verbatim]
    return [list(each) for each in dict.fromkeys((tuple(every), tuple(drawn.varying))) if each]


def run(trial: Trial, mapped: Collection[str]) -> runs.Run:
    """The other two calls have other inputs, and get no gradient."""
    module = trial.build()
    before, after = (replace(trial, draw=draw).inputs().tensors() for draw in (1, 2))

    def stacked(name: str, own: Tensor) -> Tensor:
        calls = (before.get(name, own), own, after.get(name, own))
        return torch.stack([each if each.shape == own.shape else own for each in calls])

    def middle(inputs: Inputs) -> dict[str, Tensor]:
        given = {name: stacked(name, t) for name, t in inputs.tensors().items() if name in mapped}
        outputs = torch.vmap(partial(on_tensors, trial, module, inputs))(given)
        return {name: tensor[1] for name, tensor in outputs.items()}

    inputs, leaves = runs.tracked_inputs(trial)
    outputs = through(trial, module, middle, inputs)
    gradients = runs.backward(trial, outputs, leaves | trainable(module), Tensor.clone)
    return runs.Run(plain(trial).returned, outputs, gradients, {})


def plain(trial: Trial) -> runs.Run:
    """What `run` should give."""
    whole = runs.plain(trial)
    return replace(whole, outputs=trees.tensors_in(whole.returned, "output"), state={})
