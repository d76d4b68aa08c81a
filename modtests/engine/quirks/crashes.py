"""Calls on which torch ends the process. They are steered round, since this may be a notebook."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor

GROUP_NORM = (
    "torch itself crashes in GroupNorm's backward on the CPU, if the input is channels-last and "
    "wants no gradient. That step was run on a contiguous copy"
)


def group_norm_crashes() -> bool:
    """`modtests.suites.test_crashes` confirms it, in a process of its own."""
    return True


@contextlib.contextmanager
def avoiding_crashes(say: Callable[[str], None]) -> Iterator[None]:
    """A mode would see the call too, but would turn torch's fast paths off."""
    original = torch.group_norm

    def group_norm(x: Tensor, groups: int, weight: Any = None, bias: Any = None, *more: Any) -> Any:
        learns = any(each is not None and each.requires_grad for each in (weight, bias))
        at_risk = learns and torch.is_grad_enabled() and not x.requires_grad
        if at_risk and x.device.type in ("cpu", "lazy") and x.ndim in (4, 5):
            dense = torch.empty(x.shape, device="meta").stride()
            if x.stride() != dense:
                say(GROUP_NORM)
                x = x.clone(memory_format=torch.contiguous_format)
        return original(x, groups, weight, bias, *more)

    with mock.patch.object(torch, "group_norm", group_norm if group_norm_crashes() else original):
        yield
