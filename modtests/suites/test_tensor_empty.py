"""Shapes with a zero in them pass through views, reductions and matrix products."""

from collections.abc import Callable

import pytest
import torch
from torch import Tensor

import modtests
from modtests.suites._shared import assert_holds, pattern, unless_missing

pytestmark = modtests.matrix(dtypes=modtests.ALL_DTYPES, check="tensors")

VIEWS: dict[str, tuple[Callable[[Tensor], Tensor], tuple[int, ...]]] = {
    "view": (lambda x: x.view(0, 6), (0, 6)),
    "reshape": (lambda x: x.transpose(0, 2).reshape(5, -1), (5, 0)),
    "flatten": (lambda x: x.flatten(1), (2, 0)),
    "permute": (lambda x: x.permute(2, 0, 1), (3, 2, 0)),
    "expand": (lambda x: x[None].expand(4, -1, -1, -1), (4, 2, 0, 3)),
    "squeeze": (lambda x: x[:1].squeeze(), (0, 3)),
    "narrow": (lambda x: x.narrow(2, 1, 2), (2, 0, 2)),
    "select": (lambda x: x.select(0, 1), (0, 3)),
    "diagonal": (lambda x: x.diagonal(0, 0, 2), (0, 2)),
    "unfold": (lambda x: x.unfold(2, 2, 1), (2, 0, 2, 2)),
    "split": (lambda x: x.split(2, 2)[1], (2, 0, 1)),
    "flip": (lambda x: x.flip(1), (2, 0, 3)),
    "roll": (lambda x: x.roll(1, 1), (2, 0, 3)),
    "repeat": (lambda x: x.repeat(2, 2, 1), (4, 0, 3)),
    "stack": (lambda x: torch.stack([x, x], 1), (2, 2, 0, 3)),
}
"""Each with the shape that it makes of 2 × 0 × 3."""


def test_views(device: torch.device, dtype: torch.dtype) -> None:
    x = torch.empty(2, 0, 3, device=device, dtype=dtype)
    for name, (view, shape) in VIEWS.items():
        result = view(x)
        assert (result.shape, result.device, result.dtype) == (shape, device, dtype), name
    with pytest.raises(RuntimeError, match="ambiguous"):
        x.view(0, -1)


def test_reductions_give_their_identity(device: torch.device, dtype: torch.dtype) -> None:
    x = torch.empty(2, 0, device=device, dtype=dtype)
    total = dtype if dtype.is_floating_point or dtype.is_complex else torch.int64
    assert_holds(x.sum(1), [0, 0], device, total)
    assert_holds(x.prod(1, keepdim=True), [[1], [1]], device, total)
    assert (x.sum().item(), x.prod().item(), x.sum(0).shape) == (0, 1, (0,))
    assert (x.any(1).tolist(), x.all(1).tolist()) == ([False, False], [True, True])


@modtests.matrix(dtypes=(*modtests.FLOATS, *modtests.INTEGERS), check="tensors")
def test_reductions_without_an_identity(device: torch.device, dtype: torch.dtype) -> None:
    x = torch.empty(2, 0, device=device, dtype=dtype)
    for reduction in (torch.amax, torch.amin, torch.argmax, torch.argmin):
        assert reduction(x, 0).shape == (0,)
        with pytest.raises(IndexError, match="non-zero size"):
            reduction(x, 1)
    if dtype.is_floating_point:
        assert x.mean(1).isnan().tolist() == [True, True]


def test_matrix_products(
    device: torch.device, dtype: torch.dtype, request: pytest.FixtureRequest
) -> None:
    a = pattern(2, 3, device=device, dtype=dtype)
    with unless_missing("matmul", dtype, request):
        # An empty product may return before it looks for a kernel, so a full one comes first.
        assert_holds(a @ torch.eye(3, device=device, dtype=dtype), a.tolist(), device, dtype)
        wide, tall = a.new_empty(2, 0), a.new_empty(0, 3)
        zeros = [[0] * 3] * 2
        assert_holds(wide @ tall, zeros, device, dtype)
        assert_holds(wide[None] @ tall[None], [zeros], device, dtype)
        assert_holds(wide @ tall[:, 0], [0, 0], device, dtype)
        assert_holds(wide[0] @ tall[:, 0], 0, device, dtype)
        assert_holds(torch.addmm(a, wide, tall, beta=2), (a + a).tolist(), device, dtype)
        assert (tall @ a.t()).shape == (0, 2)
        assert (a.new_empty(0, 4, 2) @ a).shape == (0, 4, 3)
