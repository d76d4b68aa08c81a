"""Calls on which torch ends the process. They are steered round, since this may be a notebook."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from modtests.engine.quirks.amx import avoiding_bad_convolutions

GROUP_NORM = (
    "torch itself crashes in GroupNorm's backward on the CPU, if the input is channels-last and "
    "wants no gradient. That step was run on a contiguous copy"
)


def group_norm_crashes() -> bool:
    """`modtests.suites.test_crashes` confirms it, in a process of its own."""
    return torch.__version__ < "2.14"


def _is_small_and_channels_last(x: Tensor) -> bool:
    """Slices count too. From 2,048 pixels on, torch takes another kernel."""
    if x.ndim not in (4, 5) or not x.numel() or math.prod(x.shape[2:]) >= 2048:
        return False
    dense = torch.empty(x.shape, device="meta").stride()
    return x.stride() != dense and 0 < x.stride(1) <= min(x.stride()[2:])


@contextlib.contextmanager
def avoiding_crashes(say: Callable[[str], None]) -> Iterator[None]:
    """A mode would see the call too, but would turn torch's fast paths off."""
    original = torch.group_norm

    def group_norm(x: Tensor, groups: int, weight: Any = None, bias: Any = None, *more: Any) -> Any:
        learns = any(each is not None and each.requires_grad for each in (weight, bias))
        at_risk = learns and torch.is_grad_enabled() and not x.requires_grad
        if at_risk and x.device.type in ("cpu", "lazy") and _is_small_and_channels_last(x):
            say(GROUP_NORM)
            x = x.clone(memory_format=torch.contiguous_format)
        return original(x, groups, weight, bias, *more)

    with (
        mock.patch.object(torch, "group_norm", group_norm if group_norm_crashes() else original),
        avoiding_bad_convolutions(say),
    ):
        yield
