"""`pad`: where each mode takes its values from, and what it refuses."""

from collections.abc import Callable
from typing import Any

import pytest
import torch
import torch.nn.functional as F

import modtests
from modtests.suites._shared import assert_holds, pattern

pytestmark = modtests.matrix(dtypes=modtests.FLOATS, check="behaviour")

FILL = 13

SOURCES: dict[str, Callable[[int, int], int | None]] = {
    "constant": lambda i, size: i if 0 <= i < size else None,
    "reflect": lambda i, size: min(abs(i), 2 * (size - 1) - i),
    "replicate": lambda i, size: min(max(i, 0), size - 1),
    "circular": lambda i, size: i % size,
}
"""By mode: the index that a position takes its value from, counted from the input's start."""


def padded(values: Any, widths: list[tuple[int, int]], mode: str, outside: bool = False) -> Any:
    """Pad nested lists, with one pair of widths for each level, outermost first."""
    if not widths:
        return FILL if outside else values
    (before, after), *inner = widths
    sources = (SOURCES[mode](i, len(values)) for i in range(-before, len(values) + after))
    return [padded(values[i or 0], inner, mode, outside or i is None) for i in sources]


@pytest.mark.parametrize("mode", SOURCES)
@pytest.mark.parametrize("pads", [(2, 1), (-1, 2), (1, 3, 2, 0), (1, 0, 0, 2, 1, 1)], ids=str)
def test_values(mode: str, pads: tuple[int, ...], device: torch.device, dtype: torch.dtype) -> None:
    if mode == "circular" and min(pads) < 0:
        pads = (0, *pads[1:])  # Whether a cropped value comes round again is not documented.
    x = pattern(2, 2, *(2, 3, 4)[-len(pads) // 2 :], device=device, dtype=dtype)
    widths = [(0, 0), (0, 0), *reversed(list(zip(pads[::2], pads[1::2], strict=True)))]
    output = F.pad(x, pads, mode, FILL if mode == "constant" else None)
    assert_holds(output, padded(x.tolist(), widths, mode), device, dtype)


@pytest.mark.parametrize("mode", SOURCES)
def test_no_padding_still_copies(mode: str, device: torch.device, dtype: torch.dtype) -> None:
    x = pattern(1, 2, 3, device=device, dtype=dtype)
    before = x.tolist()
    F.pad(x, (0, 0), mode).fill_(FILL)
    assert x.tolist() == before


ERRORS = {
    "odd_length": ((1, 1, 1), "constant", None, "divisible by 2"),
    "too_many": ((1,) * 8, "constant", None, "Padding length"),
    "cropped_away": ((-3, -2), "constant", None, "negative|narrow"),
    "unknown_mode": ((1, 1), "mirror", None, "Unrecognised padding mode"),
    "value_for_reflect": ((1, 1), "reflect", 1.0, "doesn't take in value"),
    "reflects_twice": ((4, 0), "reflect", None, "Padding size should be less than"),
    "wraps_twice": ((0, 5), "circular", None, "wrapping around more than once"),
    "replicates_batch": ((1,) * 6, "replicate", None, "supported"),
}


@modtests.matrix(check="behaviour")
@pytest.mark.parametrize("error", ERRORS)
def test_errors(error: str, device: torch.device) -> None:
    pads, mode, value, complaint = ERRORS[error]
    with pytest.raises(RuntimeError, match=complaint):
        F.pad(torch.ones(2, 3, 4, device=device), pads, mode, value)
