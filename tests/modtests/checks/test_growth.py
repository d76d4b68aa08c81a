"""What grows with a free size: weights, which the budget must see, and the drift of long sums."""

import time

import pytest
import torch
from torch import nn

import modtests
from modtests import Case, Dim, Trial
from modtests.engine.building.modules import dense
from modtests.engine.building.sizing import sized
from modtests.engine.numbers.tolerance import Rounding
from modtests.engine.variations.search import Search
from modtests.engine.variations.sizes import weights_at


def test_the_budget_sees_a_square_weight():
    width = Dim(4, name="width")
    case = Case(nn.Linear, (width, 3 * width), inputs=[(1, width)])
    assert weights_at(case, {"width": 1000}) == 3_003_000
    search = Search(Trial(case))
    assert search.affords_weights({"width": 100}, 1)
    assert not search.affords_weights({"width": 10_000}, 1)


def test_the_budget_sees_a_square_image():
    side = Dim(4, name="side")
    for shape, affords in ((2, 3, 4, side), True), ((2, 3, side, side), False):
        case = Case(nn.Tanh, inputs=[shape])
        with Search(Trial(sized(case), with_dims=case)) as search:
            assert search.affords_sizes({"side": 2000}) == affords


def test_repeated_indices_of_a_sparse_tensor_are_added_up_exactly():
    indices, values = torch.zeros(1, 1024, dtype=torch.long), torch.ones(1024).bfloat16()
    assert dense(torch.sparse_coo_tensor(indices, values, (1,), check_invariants=True)) == 1024


class RunningSum(nn.Module):
    def forward(self, x):
        return x.new_zeros(1).index_add(0, torch.zeros(20_000, dtype=torch.long), x.expand(20_000))


class HalfRunningSum(nn.Module):
    def forward(self, x):
        return RunningSum()(x.half()).to(x.dtype)


@pytest.mark.parametrize(("module", "fails"), [(RunningSum, False), (HalfRunningSum, True)])
def test_a_running_sum_may_drift_as_far_as_float32_does(module, fails):
    case = Case(
        module,
        inputs=[torch.tensor([0.1])],
        reference=lambda m, x: RunningSum().forward(x),
        dtypes=[torch.float32],
    )
    assert bool(modtests.check(case, checks=["forward"], backends=["cpu"]).failures) == fails


def _spread(rounding, formula):
    exact = formula()
    with rounding:
        samples = [formula() for _ in range(12)]
    return max(float((each - exact).abs()) for each in samples)


@pytest.mark.parametrize("underflows", [False, True])
def test_noise_underflows_only_when_asked(underflows):
    rounding, x = Rounding(torch.float16, 0), torch.tensor(-20.0, dtype=torch.float64)
    rounding.underflows = underflows
    assert (_spread(rounding, x.exp) == float(x.exp())) == underflows


class Loss(nn.NLLLoss):
    """Not torch's own class, so it does not answer for the kernel's long sum."""

    def __init__(self, dtype=None):
        super().__init__(torch.tensor([0.3, 1.7]))
        self.narrow = dtype

    def forward(self, x):
        x = x.to(self.narrow).to(x.dtype) if x.dtype == torch.float32 else x
        return super().forward(x, (torch.arange(len(x)) % 16 > 0) * 100 - 100)


@pytest.mark.parametrize(("narrow", "ok"), [(torch.float32, True), (torch.float16, False)])
def test_digits_lost_in_a_float32_kernel_are_torchs_and_others_are_not(narrow, ok):
    case = Case(Loss, (narrow,), inputs=[-torch.full((60_000, 2), 0.7)], modes=["train"])
    report = modtests.check(case, checks="forward", backends="cpu", dtypes="float32")
    assert report.ok == ok, report
    assert not ok or "loses digits" in " ".join(repr(report).split())


def test_a_slow_first_call_ends_no_walk():
    met = []

    class Compiles(nn.Module):
        def forward(self, x):
            start = time.process_time()
            while x.dtype == torch.bfloat16 and not met and time.process_time() < start + 0.3:
                pass
            met.extend([len(x)] * (x.dtype == torch.bfloat16))
            return x + 1

    case = Case(Compiles, inputs=[(2, 1)], modes=["train"])
    assert modtests.check(case, checks="sizes", backends="cpu", dtypes="bfloat16")
    assert max(met) > 65_536


@pytest.mark.parametrize("to_nearest", [False, True])
def test_rounding_to_nearest_moves_shifted_values_one_way(to_nearest):
    rounding, x = Rounding(torch.float16, 0), torch.ones(10_000, dtype=torch.float64)
    rounding.to_nearest = to_nearest
    with rounding:
        shifted = x + 3e-4
    assert (abs(shifted.mean() - 1.0003) > 2e-4) == to_nearest


def test_noise_rounds_a_step_that_works_in_place():
    """Or else a value could never tie with it, as it does at a kink in half precision."""
    x = torch.tensor(2.0, dtype=torch.float64)
    assert 1e-5 < _spread(Rounding(torch.float16, 0), lambda: x.clone().sqrt_()) < 1e-3
