"""Tensors and submodules that a module holds without torch knowing."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn

from modtests.engine.building import trees
from modtests.engine.building.draws import like
from modtests.engine.building.modules import attributes_of, convert, tensors_of
from modtests.engine.faults import UNREGISTERED, Fault


def unregistered_in(module: nn.Module) -> dict[str, list[Tensor | nn.Module]]:
    """What each plain attribute holds that is registered nowhere in the module."""
    known = {id(each) for each in (*module.modules(), *tensors_of(module).values())}
    found = {}
    for path, owner, name in attributes_of(module):
        value = vars(owner)[name]
        if isinstance(value, int | float | str):
            continue
        leaves = list(value) if isinstance(value, set) else trees.flatten(value, "").values()
        held = [x for x in leaves if isinstance(x, Tensor | nn.Module) and id(x) not in known]
        if held:
            found[path] = held
    return found


def carry_along(
    module: nn.Module, paths: Collection[str], device: torch.device, dtype: torch.dtype
) -> None:
    """Do for the attributes at `paths` what `.to()` and `.train()` do for what is registered."""

    def carry(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return leaf.detach().to(device, like(dtype, leaf))
        if isinstance(leaf, nn.Module):
            leaf.train(module.training)
            convert(leaf, device, dtype)
        return leaf

    for path, owner, name in attributes_of(module):
        if path in paths:
            vars(owner)[name] = trees.map_leaves(carry, vars(owner)[name])


def unregistered_fault(attributes: dict[str, list[Tensor | nn.Module]]) -> Fault:
    held = [each for found in attributes.values() for each in found]
    if any(isinstance(each, nn.Module) for each in held):
        what, cure = "submodules", "Hold them in nn.ModuleList or nn.ModuleDict."
    elif any(isinstance(each, Tensor) and each.requires_grad for each in held):
        what = "trainable tensors"
        cure = "Assign an nn.Parameter itself, or hold several in nn.ParameterList."
    else:
        what, cure = "tensors", "Use register_buffer(), with persistent=False for a constant."
    symptom = (
        f"Not registered: the {what} in {', '.join(attributes)}. "
        ".to(), .eval(), state_dict() and optimizers do not reach them."
    )
    return Fault(symptom, cure, UNREGISTERED)
