"""What the behaviour and tensor suites have in common."""

import math
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import pytest
import torch
from torch import Tensor

from modtests.devices.gaps import expecting_gap
from modtests.engine.numbers.tolerance import rate
from modtests_ci.backends import Backend
from modtests_ci.plugin.findings import FINDINGS
from modtests_ci.plugin.identity import axes_of
from modtests_ci.plugin.options import project
from modtests_ci.records.finding import Finding

__tracebackhide__ = True


def each_module(*classes: type[torch.nn.Module]) -> pytest.MarkDecorator:
    """Parametrize `kind` over classes, each with its place on the module axis."""
    named = {each.__name__: each for each in classes}
    return pytest.mark.parametrize(
        "kind",
        [
            pytest.param(kind, id=name, marks=pytest.mark.mt_axes(module=name))
            for name, kind in named.items()
        ],
    )


def backend_under_test(request: pytest.FixtureRequest) -> Backend:
    return project(request.config).find_backend(axes_of(request.node)["device"])


def remark(request: pytest.FixtureRequest, finding: Finding) -> None:
    request.node.stash[FINDINGS] = (finding,)


def unless_missing(
    name: str, dtype: torch.dtype, request: pytest.FixtureRequest
) -> AbstractContextManager[None]:
    """The body runs, or raises the error that the table of gaps lists for this operation."""
    return expecting_gap(backend_under_test(request), name, dtype, partial(remark, request))


def normal(*shape: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Drawn on the CPU, so that a cell has the same inputs on every backend."""
    return torch.randn(shape).to(dtype).to(device)


def pattern(*shape: int, device: torch.device, dtype: torch.dtype, start: int = 0) -> Tensor:
    """Small whole numbers, zeros among them, that every dtype holds exactly."""
    numbers: list[Any] = [7 * i % 11 for i in range(start, start + math.prod(shape))]
    if dtype == torch.bool:
        numbers = [each % 3 > 0 for each in numbers]
    elif dtype.is_complex:
        numbers = [complex(each, each % 3) for each in numbers]
    return torch.tensor(numbers, dtype=dtype).view(shape).to(device)


def exact(tensor: Tensor) -> Tensor:
    """In float64 on the CPU, where references are worked out."""
    return tensor.detach().cpu().double()


def assert_holds(tensor: Tensor, values: Any, device: torch.device, dtype: torch.dtype) -> None:
    """`values` are nested Python lists, which owe nothing to any kernel."""
    assert (tensor.device, tensor.dtype) == (device, dtype)
    assert tensor.tolist() == values


def assert_near(tensor: Tensor, expected: Tensor, kernels: int = 1) -> None:
    """By the matrix's rule, for each of the kernels whose errors add up in the result.

    The largest value sets the scale, which makes room for cancellation.
    """
    allowed = kernels * rate(tensor.dtype, tensor.numel())
    scale = expected.abs().max().item()
    torch.testing.assert_close(exact(tensor), expected, rtol=allowed, atol=allowed * scale)
