"""`pdist` and `cdist`, against the definition of a p-norm."""

import itertools
import math
from collections.abc import Sequence

import pytest
import torch

import modtests
from modtests.suites._shared import assert_near, pattern, unless_missing

pytestmark = modtests.matrix(dtypes=modtests.ALL_DTYPES, check="tensors")

ORDERS = (0, 0.5, 1, 2, 3, math.inf)


def distance(a: Sequence[float], b: Sequence[float], p: float) -> float:
    gaps = [abs(x - y) for x, y in zip(a, b, strict=True)]
    if p == 0:
        return sum(gap > 0 for gap in gaps)
    return max(gaps) if p == math.inf else math.pow(sum(gap**p for gap in gaps), 1 / p)


def test_pdist(device: torch.device, dtype: torch.dtype, request: pytest.FixtureRequest) -> None:
    x = pattern(5, 3, device=device, dtype=dtype)
    with unless_missing("pdist", dtype, request):
        for p in ORDERS:
            found = torch.pdist(x, p)
            expected = [distance(a, b, p) for a, b in itertools.combinations(x.tolist(), 2)]
            assert_near(found, torch.tensor(expected, dtype=torch.float64))
        assert torch.pdist(x[:1]).shape == torch.pdist(x[:0]).shape == (0,)
        assert torch.pdist(x[:3, :0]).tolist() == [0, 0, 0]


def test_cdist(device: torch.device, dtype: torch.dtype, request: pytest.FixtureRequest) -> None:
    x = pattern(2, 4, 3, device=device, dtype=dtype)
    y = pattern(3, 5, device=device, dtype=dtype, start=2).t()
    ways = [*((p, "donot_use_mm_for_euclid_dist") for p in ORDERS), (2, "use_mm_for_euclid_dist")]
    with unless_missing("cdist", dtype, request):
        for p, mode in ways:
            found = torch.cdist(x, y, p, compute_mode=mode)
            expected = [
                [[distance(a, b, p) for b in y.tolist()] for a in each] for each in x.tolist()
            ]
            assert_near(found, torch.tensor(expected, dtype=torch.float64))
        assert torch.cdist(x[:, :0], y).shape == (2, 0, 5)
        assert torch.cdist(x[0, :1, :0], y[:2, :0]).tolist() == [[0, 0]]
        with pytest.raises(RuntimeError, match="same number of columns"):
            torch.cdist(x, y[:, :2])
