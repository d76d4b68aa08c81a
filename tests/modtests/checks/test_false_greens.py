"""Ways to a pass that has checked nothing, and what a pass says of the misses that it let by."""

import sys
import unittest

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from modtests import Case, check
from tests.modtests.checks.planted import ROWS, _Square, applying, calling, linear


def on_cpu(case, name, **options):
    return check(case, checks=name, **{"backends": "cpu"} | options)


def test_a_reference_that_forgets_its_return_fails():
    def forgetful(m, x):
        linear(m, x)

    def observing(m, x):
        assert m.observed.shape == (3, 4)

    [failure] = on_cpu(calling(lambda m, x, h: h, reference=forgetful), "forward").failures
    assert "The reference returned None" in failure.message
    assert on_cpu(calling(lambda m, x, h: h, reference=observing), "forward")


NOISES = {
    "dropout": lambda h: F.dropout(h, 0.3),
    "channel dropout": lambda h: F.dropout1d(h, 0.3),
    "gaussian": lambda h: h + torch.randn_like(h),
    "drop path": lambda h: (
        h * (0.7 + torch.rand(len(h), 1, dtype=h.dtype, device=h.device)).floor()
    ),
    "gumbel": lambda h: F.gumbel_softmax(h),
    "attention": lambda h: F.scaled_dot_product_attention(*[h[None, None]] * 3, dropout_p=0.3),
    "checkpointed": lambda h: checkpoint(
        lambda t: (t * torch.randn_like(t)).tanh(), h, use_reentrant=False
    ),
}


@pytest.mark.parametrize("noise", NOISES.values(), ids=NOISES)
@pytest.mark.parametrize(
    ("name", "is_wrong"),
    [
        ("forward", lambda x, h: h.dtype == torch.bfloat16),
        ("autocast", lambda x, h: h.dtype == torch.bfloat16),
        ("cpu_gpu_parity", lambda x, h: h.device.type != "cpu"),
        ("non_contiguous_tensors", lambda x, h: not x.is_contiguous()),
    ],
)
@pytest.mark.slow
def test_a_random_module_is_compared_under_the_same_noise(name, is_wrong, noise):
    def report(factor):
        function = lambda m, x, h: noise(h * (factor if is_wrong(x, h) else 1))  # noqa: E731
        case = calling(function, modes="train", inputs=[(12, 4)])
        return check(case, checks=name, dtypes=["float32", "bfloat16"])

    right = report(1)
    assert right.ok and not right.skipped and not right.advisories, right
    assert "differs" in report(7).failures[0].message


@pytest.mark.parametrize(
    "case",
    [
        Case(nn.LSTM, (4, 8), {"num_layers": 2, "dropout": 0.5}, inputs=[(3, 5, 4)]),
        Case(nn.GRU, (4, 8), {"num_layers": 2, "dropout": 0.5}, inputs=[(3, 5, 4)]),
        Case(nn.TransformerEncoderLayer, (8, 2, 16, 0.3), inputs=[(3, 5, 8)]),
    ],
    ids=["LSTM", "GRU", "TransformerEncoderLayer"],
)
def test_noise_deep_inside_is_the_same_too(case):
    report = check(case, checks=["forward", "non_contiguous_tensors", "cpu_gpu_parity"])
    assert report.ok and not report.skipped, report


@pytest.mark.slow
def test_a_random_module_is_compared_under_compile():
    def function(m, x, h):
        return F.dropout(h * (7 if torch.compiler.is_compiling() else 1), 0.3)

    assert "output differs" in on_cpu(calling(function), "compile").failures[0].message


def test_noise_that_the_values_shift_is_a_skip_with_its_reason():
    def function(m, x, h):
        torch.rand(h.itemsize)
        return F.dropout(h, 0.5)

    [skip] = on_cpu(calling(function), "forward", dtypes="float16").skipped
    assert "how much noise" in skip.message


class WrongBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, g):
        return g * 3


def straight_through(x):
    return x + (x.round() - x).detach()


@pytest.mark.parametrize("beside", [torch.round, torch.sign, straight_through])
def test_a_step_elsewhere_excuses_no_wrong_gradient(beside):
    [failure] = on_cpu(applying(lambda x, _: WrongBackward.apply(x) + beside(x)), "grad").failures
    assert "WrongBackward.backward" in failure.message
    assert not on_cpu(applying(lambda x, _: x.tanh() + beside(x)), "grad*").failures


def test_a_rounding_elsewhere_excuses_no_wrong_second_gradient():
    assert on_cpu(applying(lambda x, _: _Square.apply(x) + x.round()), "gradgrad").failures


def unmet():
    with pytest.raises(ValueError):
        pass


def own(*endings):
    """Cases of one cell, whose check ends in each of these ways in turn."""

    def mine(trial):
        return endings[trial.case.args[0]]()

    traits = {"inputs": ROWS, "checks": [mine], "dtypes": torch.float32, "modes": "train"}
    return check(*(Case(nn.Identity, (i,), **traits) for i in range(len(endings))), checks="mine")


def skipping():
    raise unittest.SkipTest("not today")


def yielding():
    yield


@pytest.mark.parametrize(
    ("ending", "says"),
    [
        (unmet, "DID NOT RAISE"),
        (lambda: pytest.fail("too far"), "too far"),
        (lambda: sys.exit(0), "end the process"),
        (lambda: False, "returned False"),
        (lambda: torch.tensor([True, False]), "returned False"),
        (yielding, "never ran"),
    ],
)
@pytest.mark.parametrize("then", [lambda: pytest.skip("not today"), skipping])
def test_a_skip_in_the_next_case_hides_no_failure(ending, says, then):
    report = own(ending, then, lambda: pytest.xfail("known"), lambda: True)
    [failure], [skip] = report.failures, report.skipped
    assert says in failure.message and "not today" in skip.message


def test_a_cell_says_which_case_it_did_not_check(project):
    project.write(
        "test_it.py",
        """
        import pytest, torch
        from modtests import Case, suite

        def mine(trial):
            assert trial.case.args != ("wrong",)
            if trial.case.args == ("absent",):
                pytest.skip("no data for it")

        def cases(*words):
            traits = dict(inputs=[(2,)], checks=[mine], dtypes=torch.float32, modes="train")
            return [Case(torch.nn.Identity, (word,), **traits) for word in words]

        test_red = suite(*cases("wrong", "absent"))
        test_green = suite(*cases("right", "absent"))
        """,
    )
    output = project.modtests("run", "--check=mine", "--retries=0", "--workers=1", exit=1)
    red, green = project.summary()["tests"]
    assert (red["outcome"], green["outcome"]) == ("failed", "passed")
    [finding] = green["attempts"][0]["findings"]
    assert finding["case"].startswith("Identity('absent')") and "no data for it" in output


@pytest.mark.parametrize(
    "convert", [lambda h: h.sum().item(), lambda h: h.detach().double().numpy()]
)
def test_numbers_outside_tensors_are_compared(convert):
    def case(factor):
        return calling(
            lambda m, x, h: convert(h.abs() * factor),
            reference=lambda m, x: convert(linear(m, x).abs()),
        )

    assert on_cpu(case(1), "forward") and on_cpu(case(1.5), "forward").failures


def test_agreeing_on_nothing_is_no_pass():
    assert "returns nothing" in on_cpu(applying(lambda x, _: None), "forward").skipped[0].message
    nan = applying(lambda x, _: (-x.abs()).log(), reference=lambda m, x: (-x.abs()).log())
    report = on_cpu(nan, "forward")
    assert not report.ok and "only NaN" in report.skipped[0].message


@pytest.mark.parametrize(
    ("case", "name", "dtype", "says"),
    [
        (calling(lambda m, x, h: (h + 64) - 64), "forward", "float16", "magnifies rounding"),
        (Case(nn.LayerNorm, (4,), inputs=[(4096, 4)]), "forward", "bfloat16", "loses digits"),
        (calling(lambda m, x, h: h.float().tanh().to(h.dtype)), "grad", "float64", "less exact"),
    ],
)
def test_a_pass_names_the_rule_that_excused_a_miss(case, name, dtype, says):
    report = on_cpu(case, name, dtypes=dtype)
    assert report.ok and says in " ".join(each.message for each in report.excused)
    assert says in repr(report)
    assert not on_cpu(Case(nn.Tanh, inputs=ROWS), name, dtypes=dtype).excused


def test_a_pass_names_the_part_that_it_left_out():
    class Local(nn.Tanh):
        pass

    report = on_cpu(Case(Local, inputs=ROWS), "save_load")
    assert report.ok and "pickle cannot import" in report.skipped[0].message
