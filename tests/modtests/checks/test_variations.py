"""What the checks that vary a case make of what they meet. Their faults are in `test_planted`."""

import importlib.util
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn

from modtests import FLOATS, Case, Dim, Trial, Xfail, check
from modtests.engine.building.sizing import sized
from modtests.engine.faults import Advisory, Mismatch
from modtests.engine.variations import huge
from tests.modtests.checks.planted_variations import IMAGES, kernel, wrong_if

VARIED = ["sizes", "layouts", "values", "calls"]
SHARED = Path(__file__).parents[4] / "shared" / "modules"


def varied(case, checks=VARIED, **options):
    return check(case, checks=checks, **{"backends": "cpu", "slow": False} | options)


def sizes_met(case, **options):
    """By dtype, each shape that the module was called with."""
    seen = {}

    def note(m, x):
        seen.setdefault(x.dtype, set()).add(tuple(x.shape))
        return 2 * x

    report = varied(replace(case, args=(note,), reference=lambda m, x: 2 * x), "sizes", **options)
    assert report.ok, report
    return seen


@pytest.mark.parametrize("seed", range(2))
def test_a_walk_meets_odd_and_aligned_sizes_in_every_octave(seed):
    seen = sizes_met(replace(kernel(None), dtypes=FLOATS), seed=seed)
    for dim in range(2):
        sizes = {shape[dim] for shapes in seen.values() for shape in shapes}
        for octave in range(3, 16):
            within = [size for size in sizes if size.bit_length() == octave + 1]
            assert any(size % 2 for size in within)
            assert any(size % 2 ** (octave - 2) == 0 for size in within)
        for shapes in seen.values():
            assert (
                min(s[dim] for s in shapes) == 1 and 65_536 < max(s[dim] for s in shapes) <= 70_000
            )


def test_a_walk_stops_before_quadratic_growth_and_says_how_far_it_got():
    widths = []

    def pairs(m, x):
        widths.append(x.shape[1])
        return (x[:, None] * x[..., None]).sum(1)

    report = varied(kernel(pairs), "sizes")
    assert report.ok and 256 <= max(widths) < 2048
    assert f"width {1 << max(widths).bit_length() - 1:,}" in report.skipped[0].message


def test_a_failure_shrinks_to_its_conditions_and_dtypes():
    def condition(m, x):
        return x.dtype == torch.float64 and x.shape[3] > 512

    [finding] = varied(replace(wrong_if(condition, IMAGES), dtypes=FLOATS), "sizes").failures
    assert finding.message.startswith("With width 513, output differs")
    assert "fails at width 513, passes at 512; float64 only" in finding.message


def test_a_fault_that_needs_two_conditions_keeps_both():
    case = wrong_if(lambda m, x: x.shape[1] >= 8 and not x.is_contiguous())
    [finding] = varied(case, "layouts", slow=True).failures
    assert "inputs '" in finding.message and "fails at width 8, passes at 7" in finding.message


def test_one_fault_that_several_checks_meet_is_one_finding():
    [finding] = varied(wrong_if(lambda m, x: x.shape[1] > 4), seed=1).failures
    assert finding.check == "sizes" and finding.also


def test_the_seed_alone_chooses_the_sizes():
    first, again, other = (sizes_met(kernel(None), seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_an_error_at_another_batch_is_an_advisory():
    report = varied(kernel(lambda m, x: x + torch.ones(3, 1), [(3, 4)]))
    assert report.ok and report.advisories, report
    assert all("batch_dim" in each.message for each in report.advisories)


@pytest.mark.parametrize(
    "case",
    [
        Case(nn.BatchNorm1d, (4,), inputs=[(3, 4)]),
        Case(nn.Linear, (4, 2), inputs=[(3, 4)]),
        Case(lambda: nn.Sequential(nn.Linear(4, 4), nn.ReLU(True)), inputs=[(3, Dim(2), 4)]),
    ],
    ids=["a single value", "a size that is not free", "a kink"],
)
def test_what_is_by_design_is_no_finding(case):
    report = varied(case, dtypes=["float32", "bfloat16"])
    assert report.ok and not report.advisories, report


class Normed(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(4)

    def forward(self, x):
        return self.norm(x)


def normed(m, x):
    x = x - x.mean(-1, keepdim=True)
    return x / (x.square().mean(-1, keepdim=True) + 1e-5).sqrt() * m.norm.weight + m.norm.bias


@pytest.mark.parametrize("reference", [None, normed])
def test_torchs_sums_in_half_precision_are_not_blamed_on_a_users_module(reference):
    report = varied(Case(Normed, inputs=[(3, 4)], reference=reference), "sizes", dtypes="bfloat16")
    assert report.ok and any("loses digits" in each.message for each in report.excused), report


@pytest.mark.parametrize("seed", range(4))
def test_a_layout_meets_sizes_of_thousands(seed):
    case = wrong_if(lambda m, x: x.shape[1] > 1024 and (x.storage_offset() or x.stride(1) != 1))
    [finding] = varied(case, "layouts", seed=seed).failures
    assert "fails at width 1025, passes at 1024" in finding.message


def standardised(m, x, one_pass=False):
    centred = x - x.mean(1, keepdim=True)
    spread = x.square().mean(1) - x.mean(1).square() if one_pass else centred.square().mean(1)
    return centred * (spread[:, None].clamp(min=0) + 1e-5).rsqrt()


def test_without_a_reference_a_variance_that_cancels_is_an_advisory():
    cancelling = replace(kernel(partial(standardised, one_pass=True)), reference=None)
    [finding] = varied(cancelling, "values").advisories
    assert "With values 'offset', cancellation leaves" in finding.message
    assert varied(replace(kernel(standardised), reference=None), "values", strict=True)


@pytest.mark.parametrize(("error", "ok"), [(1e-7, True), (1e-4, False)])
def test_a_single_element_is_measured_by_the_size_of_a_plain_call(error, ok):
    def tiny_if_alone(m, x):
        return x * (1e-6 if x.numel() == 1 else 1)

    case = kernel(lambda m, x: tiny_if_alone(m, x) + error * (x.numel() == 1))
    assert varied(replace(case, reference=tiny_if_alone), "sizes", dtypes="float32").ok == ok


@pytest.mark.parametrize(
    ("error", "draws", "ok"),
    [(2e-5, 1, True), (2e-5, 9, False), (1e-2, 1, False)],
    ids=["chance", "on any values", "large"],
)
def test_a_marginal_miss_alone_has_to_come_again(error, draws, ok):
    seeds = []

    def function(m, x):
        if x.shape != (3, 1) or x.dtype != torch.float32:
            return x * 0 + 1
        if (first := x[0, 0].item()) not in seeds:
            seeds.append(first)
        return x * 0 + 1 + error * (seeds.index(first) < draws) * torch.eye(3, 1)

    case = kernel(function, [(3, Dim(4))], batch_dim=None, reference=lambda m, x: x * 0 + 1)
    report = varied(case, "sizes", dtypes="float32")
    assert report.ok == ok, report
    assert not ok or any("just past their bound" in each.message for each in report.excused)


class Attends(nn.Module):
    def forward(self, q, k, v):
        return nn.functional.scaled_dot_product_attention(q, k, v)


@pytest.mark.parametrize("reference", [None, lambda m, q, k, v: (q @ k.mT / 2).softmax(-1) @ v])
def test_the_habits_of_fused_attention_are_not_blamed_on_its_caller(reference):
    case = Case(Attends, inputs=[(2, 2, 3, 4)] * 3, reference=reference, modes=["train"])
    report = varied(case, "values")
    assert report.ok and not report.advisories, report


class TestKnownFailures:
    WIDE = wrong_if(lambda m, x: x.shape[1] > 512)

    def with_xfail(self, case, *args, **more):
        return varied(replace(case, xfail=[Xfail(*args, "known", **more)]))

    def test_it_covers_its_conditions(self):
        report = self.with_xfail(self.WIDE, "sizes", when={"width": 600})
        assert report.ok and "xfail" in str(report)

    def test_its_witness_must_fail(self):
        [finding] = self.with_xfail(self.WIDE, "sizes", when={"width": 500}).failures
        assert "With width 500, it passed, but is expected to fail (known)" in finding.message

    def test_it_covers_no_other_condition(self):
        case = wrong_if(lambda m, x: x.shape[1] > 512 or x.stride() == (0, 0))
        [finding] = self.with_xfail(case, "sizes", when={"width": 600}).failures
        assert "inputs 'expanded'" in finding.message

    def test_with_a_star_it_covers_what_matches_and_its_witness_must_still_fail(self):
        case = wrong_if(lambda m, x: x.shape[1] > 512 or x.stride() == (0, 0))
        star = {"match": "output differs", "when": {"width": 600}}
        assert self.with_xfail(case, ("sizes", "*"), **star).ok
        assert not self.with_xfail(case, ("sizes", "*"), **star | {"when": {"width": 500}}).ok

    @pytest.mark.parametrize("name", ["autocast", "autocast_float16", "checkpoint", "export"])
    def test_one_on_a_tool_of_torch_hides_no_fault_of_a_plain_call(self, name):
        assert self.with_xfail(self.WIDE, "forward", match="output differs").ok
        [finding] = self.with_xfail(self.WIDE, name, match="output differs").failures
        assert finding.check == "sizes"

    def test_a_misspelt_size_is_named(self):
        [finding] = self.with_xfail(self.WIDE, "sizes", when={"with": 600}).failures
        assert "Its free sizes are batch, width" in finding.message

    @pytest.mark.parametrize(
        ("when", "says"),
        [
            ({"values": "NaN"}, "Did you mean nan?"),
            ({"inputs": "transpsoed"}, "Did you mean transposed?"),
            ({"input": "transposed"}, "Did you mean inputs"),
            ({"call": "after a larger q"}, "after a larger batch"),
            ({"width": -3}, "an int from 1 up"),
            ({"width": "600"}, "an int from 1 up"),
        ],
    )
    def test_an_impossible_condition_is_named_and_never_passes_for_the_failure(self, when, says):
        case = replace(kernel(lambda m, x: 2 * x), xfail=[Xfail("sizes", "known", when=when)])
        [finding] = varied(case, "sizes").failures
        assert says in finding.message

    @pytest.mark.parametrize("narrowed", [{}, {"match": "view size"}, {"raises": RuntimeError}])
    def test_one_on_a_released_check_covers_the_same_error(self, narrowed):
        case = kernel(lambda m, x: x.view(-1))
        assert not varied(case).ok
        assert self.with_xfail(case, "non_contiguous_tensors", **narrowed).ok

    def test_one_on_a_released_check_is_not_strict_here_and_covers_nothing_else(self):
        assert self.with_xfail(kernel(lambda m, x: 2 * x), "non_contiguous_tensors").ok
        assert not self.with_xfail(self.WIDE, "non_contiguous_tensors").ok


class TestHugeTensors:
    """With 16-bit indices in place of 32-bit ones."""

    def run(self, function, **traits):
        case = kernel(function, **traits)
        trial = Trial(sized(case), with_dims=case)
        huge.require_right_past(trial, [2**16])
        return [remark.symptom for remark in trial.remarks]

    @staticmethod
    def wrapped(x):
        return x.flatten()[torch.arange(x.numel()) % 2**16].reshape(x.shape)

    def test_a_sound_kernel_passes(self):
        assert self.run(lambda m, x: (x.softmax(1).T, x.argmax(1))) == []

    def test_an_index_that_wraps_round_is_caught(self):
        with pytest.raises(Mismatch, match=r"past 65,536 elements.*output differs"):
            self.run(lambda m, x: self.wrapped(x).detach())

    def test_it_is_caught_in_backward(self):
        def function(m, x):
            if (y := x.tanh()).requires_grad:
                y.register_hook(self.wrapped)
            return y

        with pytest.raises(Mismatch, match="the gradient of inputs"):
            self.run(function)

    def test_a_refusal_is_an_advisory(self):
        with pytest.raises(Advisory, match="out of range"):
            self.run(lambda m, x: x if x.numel() < 2**16 else x.size(9))

    def test_what_cannot_be_checked_is_said(self, monkeypatch):
        assert "no result repeats" in self.run(lambda m, x: x.sum())[0]
        monkeypatch.setattr(huge, "_free_bytes", lambda _: 1000)
        assert "for lack of memory" in self.run(lambda m, x: x * 2)[0]


@pytest.fixture(scope="module")
def reported():
    if not (SHARED / "reported.py").exists():
        pytest.skip("../shared/modules/reported.py is not beside this checkout")
    spec = importlib.util.spec_from_file_location("shared_reported", SHARED / "reported.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return {faulty.__name__: (faulty, *rest) for faulty, *rest in module.CASES}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "where", "dtype", "says"),
    [
        ("Score", "sizes", "float32", "loses a dimension"),
        ("Pool", "values", "float32", "has NaN"),
        ("Waves", "sizes", "bfloat16", "without one right digit"),
        ("Ramp", "sizes", "float32", "Sizes of tensors must match"),
        ("Mish", "values", "float16", "the gradient of inputs[0]"),
        ("Siamese", "calls", "float32", "call 'twice'"),
        ("Stem", "calls", "float32", "call 'only weights'"),
        ("Gate", "layouts", "float32", "backward wrote into inputs[0]"),
        ("Drop", "calls", "float32", "call 'after eval'"),
        ("Centre", "calls", "float32", "call 'resumed'"),
    ],
)
def test_a_reported_fault_is_told_from_its_twin(reported, name, where, dtype, says):
    faulty, twin, args, (shape, *others), free = reported[name]
    inputs = [tuple(Dim(n) if dim in free else n for dim, n in enumerate(shape)), *others]
    report = varied(Case(faulty, args, inputs=inputs), where, dtypes=dtype)
    assert any(says in each.message for each in report.failures + report.advisories), report
    report = varied(Case(twin, args, inputs=inputs), dtypes=dtype)
    assert report.ok and not report.advisories, report
