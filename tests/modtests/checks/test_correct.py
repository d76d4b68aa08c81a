"""A correct module passes with no declarations."""

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

from modtests import Case, check
from tests.modtests.checks import correct


@pytest.mark.parametrize("kind", correct.CASES)
@pytest.mark.slow
def test_a_correct_module_has_no_finding(kind):
    report = check(correct.CASES[kind])
    assert report.ok and not report.advisories, report


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("norm", [nn.BatchNorm2d, nn.InstanceNorm2d])
def test_a_bias_before_a_norm_has_only_rounding_for_a_gradient(norm, seed):
    case = Case(lambda: nn.Sequential(nn.Conv2d(2, 3, 3), norm(3)), inputs=[(4, 2, 24, 24)])
    assert check(
        case, checks=["forward", "memory_format"], dtypes="float32", backends="cpu", seed=seed
    )


@pytest.mark.parametrize(
    ("kind", "name", "reason"),
    [
        ("straight-through by detach", "grad", "surrogate gradient"),
        ("straight-through by Function", "grad", "surrogate gradient"),
        ("no gradient in eval", "grad", "no output has a gradient in eval"),
        ("reentrant checkpointing", "gradgrad", "no second derivative"),
        ("honest overflow", "half_overflow", "too large for float16"),
        ("batch norm and kinks", "batch_independence", "by design"),
        ("a local class", "copies", "with_local_class.<locals>.Twice"),
    ],
)
def test_what_cannot_be_checked_is_a_skip_with_its_reason(kind, name, reason):
    [skip] = check(correct.CASES[kind], checks=name, backends="cpu").skipped
    assert reason in skip.message


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("an inner float32 softmax", "grad"),
        ("reentrant checkpointing", "grad"),
        ("infinite outputs", "half_overflow"),
        ("frozen", "batch_independence"),
    ],
)
def test_what_can_be_checked_is_not_skipped(kind, name):
    report = check(correct.CASES[kind], checks=name, backends="cpu")
    assert report.ok and not report.skipped, report


def test_noise_that_other_samples_shift_is_no_leak():
    report = check(Case(nn.RReLU, inputs=[(6, 8)]), checks="batch_independence", dtypes="float32")
    assert report.ok and not report.advisories, report


def test_another_batch_dimension_is_an_advisory_until_declared():
    names = ["batch_independence", "empty_batch"]
    report = check(Case(nn.GRU, (4, 3), inputs=[(5, 2, 4)]), checks=names, backends="cpu")
    assert report.ok and ["batch_dim=" in each.message for each in report.advisories] == [True] * 2
    declared = Case(nn.GRU, (4, 3), inputs=[(5, 2, 4)], batch_dim=1)
    assert check(declared, checks=names, backends="cpu", strict=True)


def test_the_power_iteration_of_spectral_norm_is_an_advisory():
    case = Case(lambda: parametrizations.spectral_norm(nn.Linear(4, 2)), inputs=[(3, 4)])
    report = check(case, checks="grad*", backends="cpu")
    assert report.ok, report
    assert ["The graph is cut" in each.message for each in report.advisories] == [True]


def test_the_second_derivative_of_weight_norm_is_laid_on_torch_where_it_is_wrong():
    """It is wrong in torch 2.13."""
    leaves = [torch.full(shape, 0.5).double().requires_grad_() for shape in ((2, 4), (2, 1))]
    right = torch.autograd.gradgradcheck(torch._weight_norm, leaves, raise_exception=False)
    case = Case(lambda: parametrizations.weight_norm(nn.Linear(4, 2)), inputs=[(3, 4)])
    report = check(case, checks="gradgrad", backends="cpu")
    assert report.ok and bool(report.excused) != right
