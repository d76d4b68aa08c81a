"""Parameters as the documentation describes them, so that a reference inherits no mistake."""

from dataclasses import replace

import torch
from torch import Tensor

from modtests import Case, State
from modtests.catalogue._chance import assert_uniform


def parameter(m: State, name: str, *shape: int) -> Tensor:
    """The parameter of this name, which must have this shape."""
    found: Tensor | None = m.get(name)
    if found is None or found.shape != shape:
        actual = None if found is None else tuple(found.shape)
        raise AssertionError(f"By the options, {name} has the shape {shape}, but it is {actual}.")
    return found


def add_bias(m: State, y: Tensor, features: int, dims: int = 0) -> Tensor:
    """Add the bias, if the options ask for one, to the axis that `dims` others follow."""
    if not m.option("bias", True):
        return y
    return y + parameter(m, "bias", features).reshape(features, *[1] * dims)


def freshly_drawn(case: Case, fan: int) -> Case:
    """A case with many weights, which start uniform within ±1/√fan, as its bias does."""
    formula, bound = case.reference, fan**-0.5
    assert formula is not None

    def reference(m: State, *inputs: Tensor) -> object:
        for name in "weight", "bias":
            assert_uniform(m[name].detach(), -bound, bound, f"initial values of {name}")
        return formula(m, *inputs)

    return replace(case, reference=reference, only=["forward"], dtypes=[torch.float32])


def starting_at(weight: Tensor, values: Tensor | float) -> Tensor:
    """These values, with their gradient going to `weight`."""
    return weight - weight.detach() + values
