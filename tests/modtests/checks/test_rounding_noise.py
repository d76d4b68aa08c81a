"""Rounding noise explains what a long sum or an underflow loses, and no fault of a like size."""

import pytest
import torch
from torch import nn

from modtests import Case, check
from modtests.inputs import positive

TERMS = 2**14


class RunningSum(nn.Module):
    def __init__(self, terms):
        super().__init__()
        self.terms = terms

    def forward(self, x):
        totals = x.detach().numpy().repeat(self.terms, 1).cumsum(1)[:, -1]
        return torch.from_numpy(totals) + TERMS * (x - x.detach())[:, 0]


@pytest.mark.parametrize(("terms", "ok"), [(TERMS, True), (TERMS - 64, False)])
def test_a_running_sum_of_equal_terms_may_drift_but_not_lose_some(terms, ok):
    case = Case(
        RunningSum,
        (terms,),
        inputs=[positive((8, 1))],
        reference=lambda m, x: x.expand(-1, TERMS).sum(1),
    )
    assert check(case, checks="forward", dtypes="float32", backends="cpu").ok is ok


class SteepMean(nn.Module):
    def __init__(self, leak):
        super().__init__()
        self.leak = leak

    def forward(self, x):
        return (1000 * (x + self.leak * (x - x.detach()))).mean() / 64


@pytest.mark.parametrize(("leak", "ok"), [(0, True), (9, False)])
def test_the_gradient_of_a_long_mean_may_be_subnormal_in_float16(leak, ok):
    case = Case(
        SteepMean,
        (leak,),
        inputs=[positive((TERMS,))],
        reference=lambda m, x: (1000 * x).mean() / 64,
    )
    assert check(case, checks="forward", dtypes="float16", backends="cpu").ok is ok
