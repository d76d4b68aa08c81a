"""Runs a script's lines in this process, and shows the engine the values that they made."""

import copy
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from modtests.engine.building import trees
from modtests.engine.building.draws import is_inexact
from modtests.engine.trials.randomness import CPU
from modtests.engine.trials.trial import Trial
from modtests.scripts.draft import Draft

Scope = dict[str, Any]


def text_of(draft: Draft, lines: Iterable[str]) -> str:
    body = "\n".join(lines)
    return f"{draft.source.head(body)}\n\n{body}\n"


def run(draft: Draft, lines: Iterable[str]) -> Scope:
    """The variables that the lines leave."""
    scope: Scope = {"__name__": "script"}
    with mock.patch.object(sys, "path", [*sys.path]):
        exec(compile(text_of(draft, lines), "<script>", "exec"), scope)
    return scope


def paths_in(tree: object, name: str = "output", path: str = "") -> dict[str, str]:
    """For each tensor by its name in findings, what follows `output` in an expression for it."""
    if isinstance(tree, Tensor):
        return {name: path}
    found: dict[str, str] = {}
    for key, child in (len(path) < 200 and trees.children(tree)) or ():
        step = f".{key}" if isinstance(key, str) else f"[{key!r}]"
        found |= paths_in(
            child, name + step, path + (f"[{key!r}]" if isinstance(tree, Mapping) else step)
        )
    return found


def floating(returned: object) -> dict[str, Tensor]:
    """The floating outputs by path, in the order in which a trial numbers their gradients."""
    paths, outputs = paths_in(returned), trees.tensors_in(returned, "output")
    return {paths[name]: outputs[name] for name in sorted(outputs) if is_inexact(outputs[name])}


@dataclass(frozen=True)
class Scripted(Trial):
    """The trial with a script's own arguments, weights, inputs and incoming gradients."""

    module: nn.Module = field(default_factory=nn.Module)
    given: Mapping[int | str, Tensor] = field(default_factory=dict)
    sent: Mapping[int, Tensor] = field(default_factory=dict)

    def build(self, variant: int = 0) -> nn.Module:
        return self.move(copy.deepcopy(self.module))

    def arguments(self, on: torch.device = CPU) -> tuple[list[Any], dict[str, Any]]:
        args, kwargs = super().arguments(on)
        args = [self.given.get(at, value) for at, value in enumerate(args)]
        return args, {key: self.given.get(key, value) for key, value in kwargs.items()}

    def output_gradient(self, index: int, output: Tensor) -> Tensor:
        return self.sent.get(index, torch.zeros_like(output)).to(output).contiguous()


def scripted(draft: Draft, start: Scope, paths: list[str]) -> Trial:
    """`start` is what `draft.start` leaves, and `paths` are those of all floating outputs."""
    trial = Scripted(
        **{each.name: getattr(draft.trial, each.name) for each in fields(Trial)},
        module=start["module"],
        given={key: start[name] for key, name in draft.hoisted.items()},
        sent={paths.index(p): start[n] for p, n in zip(draft.ends, draft.gradients, strict=True)},
    )
    vars(trial)["drawn"] = draft.trial.drawn
    return trial.with_each_input(lambda name, _: start[draft.variables[name]].cpu().contiguous())
