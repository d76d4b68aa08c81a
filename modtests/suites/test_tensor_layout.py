"""Joining, windowing, rolling and testing tensors of every dtype, against Python's lists."""

import pytest
import torch

import modtests
from modtests.suites._shared import assert_holds, pattern

pytestmark = modtests.matrix(dtypes=modtests.ALL_DTYPES, check="tensors")


def test_cat(device: torch.device, dtype: torch.dtype) -> None:
    a = pattern(2, 3, device=device, dtype=dtype)
    b = pattern(3, 2, device=device, dtype=dtype, start=6).t()
    assert_holds(torch.cat([a, b, a[:0]]), a.tolist() + b.tolist(), device, dtype)
    side_by_side = [left + right for left, right in zip(a.tolist(), b.tolist(), strict=True)]
    assert_holds(torch.cat([a, a[:, :0], b], -1), side_by_side, device, dtype)
    with pytest.raises(RuntimeError, match="Sizes of tensors must match"):
        torch.cat([a, b.t()])


def test_unfold(device: torch.device, dtype: torch.dtype) -> None:
    x = pattern(2, 8, device=device, dtype=dtype)
    windows = x.unfold(1, 3, 2)
    expected = [[row[i : i + 3] for i in (0, 2, 4)] for row in x.tolist()]
    assert_holds(windows, expected, device, dtype)
    x.fill_(1)
    assert_holds(windows[0, 0], [1, 1, 1], device, dtype)
    with pytest.raises(RuntimeError, match="maximum size for tensor"):
        x.unfold(1, 9, 1)


def test_roll(device: torch.device, dtype: torch.dtype) -> None:
    x = pattern(4, 3, device=device, dtype=dtype).t()
    rows = x.tolist()
    for shift in (1, -3, 9):
        assert_holds(x.roll(shift, 1), [row[-1:] + row[:-1] for row in rows], device, dtype)
    both = [row[2:] + row[:2] for row in rows[1:] + rows[:1]]
    assert_holds(x.roll((-1, 2), (0, 1)), both, device, dtype)
    flat = [each for row in rows for each in row]
    assert_holds(x.roll(1).flatten(), flat[-1:] + flat[:-1], device, dtype)


def test_any_and_all(device: torch.device, dtype: torch.dtype) -> None:
    unit = 1j if dtype.is_complex else 2
    x = torch.tensor([[0, 0, 0], [0, unit, 0], [unit, unit, unit]], dtype=dtype).to(device)
    answer = torch.uint8 if dtype == torch.uint8 else torch.bool
    assert_holds(x.any(1), [False, True, True], device, answer)
    assert_holds(x.all(1), [False, False, True], device, answer)
    assert_holds(x.all(0, keepdim=True), [[False, False, False]], device, answer)
    assert [(row.any().item(), row.all().item()) for row in x] == [(0, 0), (1, 0), (1, 1)]
