"""Formulas that several families build on."""

import torch
from torch import Tensor

from modtests import State


def passed_on(m: State, *names: str) -> dict[str, object]:
    """Those of these options that the case gives, for the reference of a part."""
    return {name: value for name in names if (value := m.option(name, None)) is not None}


def project(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x Wᵀ + b."""
    return x @ weight.T if bias is None else x @ weight.T + bias


def positive_part(x: Tensor) -> Tensor:
    return torch.where(x <= 0, 0.0, x)


def along_channels(values: Tensor, x: Tensor) -> Tensor:
    """One value a channel, shaped to broadcast over `x` of shape (N, C, *)."""
    return values.reshape(-1, *[1] * (x.dim() - 2))
