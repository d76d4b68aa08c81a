"""`modtests.check`, its report, and what a user can declare."""

import gc
import random
import re
import subprocess
import sys
import warnings
from dataclasses import replace

import numpy
import pytest
import torch
from lxml import html
from torch import nn

from modtests import Case, Dim, Xfail, check
from modtests_ci.errors import UsageError
from tests.modtests.checks import correct, faulty
from tests.modtests.checks.planted import ROWS, applying, calling, linear, pair

LINEAR = Case(nn.Linear, (4, 2), inputs=ROWS)


def messages(case, name, **options):
    report = check(case, checks=name, backends="cpu", strict=True, **options)
    return "\n".join(finding.message for finding in report.failures)


def test_a_reference_sees_weights_options_and_mode():
    def reference(m, x):
        assert x.dtype == m[0].weight.dtype == torch.float64 and m.get("1") is None
        h = linear(m[0], x)
        return h.where(h > 0, h * m.option("slope") * m.option("absent", 1))

    def layer(slope):
        return nn.Sequential(nn.Linear(4, 2), nn.LeakyReLU(slope))

    assert not messages(Case(layer, (0.3,), inputs=ROWS, reference=reference), "forward")
    wrong = Case(lambda slope: layer(0.01), (0.3,), inputs=ROWS, reference=reference)
    assert "Against the reference" in messages(wrong, "forward")
    in_train = Case(nn.Tanh, inputs=ROWS, reference=lambda m, x: x.tanh() * m.training)
    assert [f.modes for f in check(in_train, checks="forward").failures] == [("eval",)]


def test_a_buffer_that_was_an_argument_is_not_perturbed():
    """A single drawn weight may round to 1, and a reference reads it among the options."""

    def weighted(m, x, y):
        return (m.option("weight") * (nn.functional.softplus(x) - x * y)).mean()

    options = {"weight": torch.ones(1)}
    case = Case(nn.BCEWithLogitsLoss, kwargs=options, inputs=[(3, 1), (3, 1)], reference=weighted)
    assert check(case, checks="forward", dtypes="float32", backends="cpu").ok


def test_constant_weights_are_perturbed_so_that_ignoring_them_shows():
    def reference(m, x):
        return nn.functional.layer_norm(x, (4,))

    case = Case(nn.LayerNorm, (4,), inputs=ROWS, reference=reference)
    assert "output differs" in messages(case, "forward")
    assert "output differs" not in messages(replace(case, perturb=False), "forward")


def test_a_declared_tolerance_replaces_the_rule():
    case = calling(lambda m, x, h: h * 1.001, reference=linear, dtypes=torch.float32)
    assert not messages(replace(case, tolerance=2e-3), "forward")
    assert messages(replace(case, tolerance=2e-4), "forward")
    assert messages(replace(case, tolerance={torch.float16: 2e-3}), "forward")


def test_a_small_wrong_gradient_is_not_taken_for_cancellation():
    case = calling(lambda m, x, h: h + 1e-3 * (m.bias - m.bias.detach()), reference=linear)
    assert "gradient of bias" in messages(case, "forward", dtypes="float32")
    lost = calling(
        lambda m, x, h: x @ m.weight.T + 1e-3 * m.bias.detach(),
        reference=lambda m, x: x @ m.weight.T + 1e-3 * m.bias,
    )
    assert "gradient of bias" in messages(lost, "forward", dtypes="float32")


@pytest.mark.parametrize(
    ("case", "name", "trait"),
    [
        (pair("batch_leak"), "batch_independence", {"mixes_batch": True}),
        (pair("empty_batch"), "empty_batch", {"batch_dim": None}),
        (pair("eval_random"), "deterministic_in_eval", {"random_in_eval": True}),
        (pair("eval_random"), "deterministic_in_eval", {"modes": "train"}),
        (pair("wrong_backward"), "grad", {"derivatives": 0}),
        (pair("half_overflow"), "half_overflow", {"dtypes": torch.float32}),
    ],
)
def test_a_trait_removes_the_check_that_does_not_apply(case, name, trait):
    assert messages(case, name)
    with pytest.raises(UsageError, match=f"No test has the check '{name}'"):
        check(replace(case, **trait), checks=name)


def test_an_xfail_is_strict_and_narrow():
    def with_xfail(case, **where):
        return messages(replace(case, xfail=Xfail("forward", "a known cast", **where)), "forward")

    halves, case = (torch.float16, torch.bfloat16), pair("hardcoded_device_dtype")
    assert not with_xfail(case, dtype=halves, raises=RuntimeError, match="same dtype")
    assert "same dtype" in with_xfail(case, dtype=torch.float16)
    assert "same dtype" in with_xfail(case, dtype=halves, mode="eval")
    assert "same dtype" in with_xfail(case, dtype=halves, backend="cuda")
    assert "same dtype" in with_xfail(case, dtype=halves, raises=TypeError)
    assert "same dtype" in with_xfail(case, dtype=halves, match="same device")
    assert "It passed, but is expected to fail (a known cast)" in with_xfail(LINEAR)


def test_a_star_covers_the_same_error_in_other_checks_and_stays_strict_on_the_named_one():
    def failing(case, names, match="same dtype"):
        known = Xfail(names, "a known cast", dtype=torch.float16, match=match)
        chosen = ["forward", "save_load", "repr"]
        report = check(replace(case, xfail=known), checks=chosen, dtypes="float16", backends="cpu")
        return [finding.check for finding in report.failures]

    case = calling(lambda m, x, h: h @ torch.eye(4))
    assert failing(case, "forward") == ["save_load"]
    assert failing(case, ("forward", "*")) == []
    assert failing(case, ("forward", "*"), match="same device") == ["forward"]
    assert failing(LINEAR, ("forward", "*")) == ["forward"]


def test_a_check_of_ones_own_runs_in_each_cell_of_its_case():
    seen = set()

    def bounded(trial):
        seen.add((trial.case.factory, trial.dtype, trial.mode))
        assert trial.call(trial.build(), trial.inputs()).abs().max() <= 1, "out of range"

    cases = [Case(kind, inputs=ROWS, checks=[bounded]) for kind in (nn.Tanh, nn.Identity)]
    [failure] = check(*cases, LINEAR, checks="bounded").failures
    assert (failure.check, failure.case) == ("bounded", "Identity() on (3, 4)")
    assert "out of range" in failure.message and len(seen) == 2 * 4 * 2


def test_two_causes_give_two_findings():
    class Both(faulty.CentredOverAll):
        def forward(self, x):
            return super().forward(x.view(12).view(-1, 4))

    report = check(Case(Both, (4, 2), inputs=ROWS), backends="cpu")
    assert [finding.check for finding in report.failures] == ["non_contiguous_tensors"]
    assert "batch_independence" in [finding.check for finding in report.advisories]


def test_a_named_device_is_a_fault_on_any_machine():
    if torch.cuda.is_available():
        pytest.skip("the message is that of a machine without CUDA")
    assert "device=x.device" in messages(applying(lambda x, _: x.cuda()), "forward")


def test_skips_alone_are_no_pass():
    report = check(correct.CASES["straight-through by detach"], checks="grad")
    assert not report and not report.failures and "Nothing was checked" in repr(report)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"checks": "gard"}, "Did you mean grad"),
        ({"dtypes": "flaot32"}, "Did you mean float32"),
        ({"backends": "cpuu"}, "Did you mean cpu"),
        ({"backends": []}, "nothing would be checked"),
    ],
)
def test_a_filter_that_matches_nothing_is_refused(options, says):
    with pytest.raises(UsageError, match=says):
        check(LINEAR, **options)


def global_state():
    return (
        torch.get_rng_state().tolist(),
        random.getstate(),
        repr(numpy.random.get_state()),
        list(warnings.filters),
        (gc.isenabled(), bool(gc.get_freeze_count())),
        (torch.get_default_dtype(), torch.get_default_device(), torch.get_num_threads()),
        (torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
        (torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")),
        torch.__future__.get_swap_module_params_on_conversion(),
        (torch.backends.cudnn.enabled, torch.backends.cuda.flash_sdp_enabled()),
        (torch.Generator, id(torch.is_autocast_enabled), hasattr(torch, "lazy")),
    )


@pytest.fixture
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "around",
    [
        torch.no_grad,
        torch.inference_mode,
        lambda: torch.autocast("cpu"),
        lambda: torch.device("meta"),
    ],
    ids=["no_grad", "inference_mode", "autocast", "another default device"],
)
@pytest.mark.slow
def test_global_state_is_left_as_found_and_changes_no_verdict(around, float64_by_default):
    with around():
        before = global_state()
        report = check(replace(correct.CASES["random in training"]), strict=True)
        assert global_state() == before
    assert report


def test_what_the_caller_passes_in_is_left_alone():
    inner, x = nn.BatchNorm1d(4), torch.randn(3, 4)
    before = [tensor.clone() for tensor in (x, *inner.state_dict().values())]
    case = Case(nn.Sequential, (nn.ReLU(True), inner), inputs=[x])
    assert "wrote into" in messages(case, ["inputs_untouched", "forward", "to"])
    assert all(map(torch.equal, before, (x, *inner.state_dict().values())))
    assert inner.training and inner.weight.grad is None


def test_the_report_reads_in_a_terminal_and_a_notebook():
    case = replace(pair("hardcoded_device_dtype"), name="<b>Net")
    report = check(case, checks=["forward", "grad"])
    assert [line.split() for line in repr(report).splitlines()[:5]] == [
        ["<b>Net", "on", "cpu", "and", "sim", "(simulated)"],
        [],
        ["check", "float32", "float64", "float16", "bfloat16"],
        ["forward", "ok", "ok", "FAILED", "FAILED"],
        ["grad", "-", "ok", "-", "-"],
    ]
    assert repr(report).endswith("Failed (failures: 1, advisories: 0).")
    page = html.fromstring(report._repr_html_())
    assert page.xpath("//tr[2]/td/text()") == ["forward", "ok", "ok", "FAILED", "FAILED"]
    assert page.xpath("//b/text()") == ["<b>Net on cpu and sim (simulated)"]
    assert page.xpath("//pre/text()")[0] == f"FAILED {report.failures[0]}"


def test_a_cell_is_the_same_alone_and_among_others():
    case = calling(lambda m, x, h: h * 1.5, reference=linear)

    def first(*cases, **options):
        return check(*cases, backends="cpu", **options).failures[0].message

    alone = first(case, checks="forward", dtypes="float32")
    assert alone == first(LINEAR, case, checks=["forward", "grad"])
    assert alone != first(case, checks="forward", dtypes="float32", seed=1)


@pytest.mark.slow
def test_the_default_checks_import_neither_sympy_nor_the_compiler():
    script = (
        "import sys, torch, modtests\n"
        "torch.nn.Linear(4, 2, device='meta')\n"  # In torch 2.16, this imports SymPy by itself.
        "heavy = {'sympy', 'torch._dynamo'} - sys.modules.keys()\n"
        "assert modtests.check(modtests.Case(torch.nn.Linear, (4, 2), inputs=[(3, 4)]))\n"
        "print(sorted(heavy & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_an_advisory_in_the_table_that_only_repeats_a_failure_is_accounted_for():
    case = Case.of(lambda x: x + torch.arange(4, dtype=x.dtype), inputs=[(2, 4)])
    report = check(case, checks=["forward", "half_overflow"])
    assert report.failures and not report.advisories
    assert "Advisories that only repeat a failure: half_overflow." in repr(report)


def test_walks_that_stop_short_are_printed_once_with_the_sizes_that_all_reached():
    case = Case(nn.ReLU, inputs=[(Dim(2), 48, Dim(8, min=3, name="1st side"))])
    report = check(case, checks="sizes", backends="cpu", dtypes=["float64", "bfloat16"])
    reached = re.compile(r"at least to batch ([\d,]+), 1st side ([\d,]+)")

    def sizes(text):
        return [[int(size.replace(",", "")) for size in pair] for pair in reached.findall(text)]

    each = sizes("\n".join(skip.message for skip in report.skipped))
    assert len(each) > 1, report.skipped
    assert sizes(repr(report)) == [[min(column) for column in zip(*each, strict=True)]]
    assert "SKIPPED sizes (cpu; float64, bfloat16; train, eval)" in repr(report)
