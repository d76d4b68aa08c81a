"""Habits of layer libraries: which are faults, which may be deliberate, and where they lie."""

import math
import sys
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from modtests import Case, check
from tests.modtests.checks.planted import ROWS, Calls, applying, calling, linear


def found(case, name, **options):
    """The messages of the failures and of the advisories."""
    report = check(case, checks=name, **{"backends": "cpu"} | options)
    return [[finding.message for finding in kind] for kind in (report.failures, report.advisories)]


class Waves(nn.Module):
    def __init__(self, exact):
        super().__init__()
        self.exact = exact

    def forward(self, x):
        dtype = torch.promote_types(x.dtype, torch.float32) if self.exact else x.dtype
        angle = 0.7 * torch.arange(x.shape[1], dtype=dtype, device=x.device)
        return x * angle.cos().to(x.dtype)


def test_angles_in_half_precision_are_an_advisory_that_names_the_step():
    case = Case(Waves, (False,), inputs=[(2, 600)])
    failures, [advisory] = found(case, "forward")
    assert not failures and "In bfloat16" in advisory and "angle.cos()" in advisory
    for fine in ({"args": (True,)}, {"inputs": [(2, 6)]}, {"tolerance": 2.0}):
        assert found(replace(case, **fine), "forward") == [[], []]


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x, h: h.gather(-1, h.softmax(-1).argsort(-1)[:, -2:]) * h[:, :2].sign(),
        lambda m, x, h: (4 * h).round(),
        lambda m, x, h: F.layer_norm(h, (4,)).mean(-1),
        lambda m, x, h: (h - m.bias).mean(),
    ],
    ids=["routing", "quantising", "exactly zero", "nearly zero"],
)
def test_a_kink_or_a_cancelled_sum_is_no_loss_of_digits(function):
    case = calling(function, modes=["eval"], derivatives=0)
    for seed in range(12):
        assert found(case, "forward", dtypes="bfloat16", seed=seed)[1] == []


def test_an_advisory_in_one_dtype_hides_none_in_another():
    class Squared(Waves):
        def forward(self, x):
            return super().forward(x * x.square().mean().rsqrt())

    report = check(Case(Squared, (False,), inputs=[(2, 400)]), checks=["forward", "half_overflow"])
    assert [finding.check for finding in report.advisories] == ["forward", "half_overflow"]


def test_a_widened_output_hides_no_overflow():
    case = applying(lambda x, _: (x * x.square().mean().rsqrt()).float())
    report = check(case, checks=["forward", "half_overflow"], backends="cpu")
    assert [finding.check for finding in report.advisories] == ["forward", "half_overflow"]


def test_a_nan_that_only_the_gradient_shows_is_traced_to_its_first_step():
    def hidden(m, x, h):
        unit = F.normalize(x, dim=-1)
        return (unit * unit * h).nan_to_num()

    assert "in normalize()" in str(found(calling(hidden), "finite_gradients", dtypes="float16"))


def test_a_wide_output_is_a_failure_only_if_no_cast_asked_for_it():
    def residual(m, x, h):
        cast_back = (h * torch.ones(4)).to(h.dtype)
        return x.float() + cast_back

    def slip(m, x, h):
        cast_back = (h * torch.ones(4)).to(h.dtype)
        return (cast_back - torch.ones(4)).tanh() + x.float()

    assert list(map(len, found(calling(residual), "forward", dtypes="float16"))) == [0, 1]
    [failure], _ = found(calling(slip), "forward", dtypes="float16")
    assert "starts in sub()" in failure


def test_dropout_after_a_router_is_no_leak_but_a_leak_beside_dropout_is():
    def routed(m, x, h):
        order = h[:, 0].argsort(stable=True)
        return F.dropout(h[order], 0.5, m.training)[order.argsort()]

    def leaky(m, x, h):
        return F.dropout(h - h.mean(0), 0.5) if m.training else h

    rows = {"inputs": [(8, 4)]}
    assert found(calling(routed, **rows), "batch_independence") == [[], []]
    assert list(map(len, found(calling(leaky, **rows), "batch_independence"))) == [0, 1]


def test_the_half_precision_sums_of_layer_norm_are_not_held_against_a_module():
    class Skewed(nn.LayerNorm):
        def forward(self, x):
            return super().forward(x) * (1.2 if x.itemsize == 2 else 1)

    rows = [(4096, 4)]
    assert found(Case(nn.LayerNorm, (4,), inputs=rows), "forward", dtypes="bfloat16") == [[], []]
    [failure], _ = found(Case(Skewed, (4,), inputs=rows), "forward", dtypes="bfloat16")
    assert "output differs" in failure


@pytest.mark.parametrize("look_up", [F.embedding, lambda ids, table: table[ids, :]])
def test_nor_are_those_of_a_row_that_is_looked_up_often(look_up):
    ids = torch.zeros(4096, dtype=torch.long)
    case = Case(Calls, (lambda m, x, h: look_up(ids.to(x.device), m.weight),), inputs=ROWS)
    assert found(case, "forward", dtypes="bfloat16", backends=["cpu", "sim"]) == [[], []]


def test_a_threshold_is_rounded_with_the_tensor():
    def wrapped(x, _):
        return x.masked_fill(x >= 2 * math.pi, 0)

    angles = torch.linspace(0, 6.28125, 40)
    assert angles[-1] < 2 * math.pi <= angles.half()[-1]
    case = replace(applying(wrapped), inputs=[angles])
    assert found(case, "forward") == [[], []]


def test_inplace_may_be_meant_for_an_inner_step():
    block = applying(lambda x, inplace: F.relu(x - 0.1, inplace))
    assert found(block, "check_inplace") == [[], []]


def test_an_ignored_inplace_is_a_failure_only_beside_a_reference():
    case = applying(lambda x, inplace: x.relu())
    assert list(map(len, found(case, "check_inplace"))) == [0, 1]
    pinned = replace(case, reference=lambda m, x: x.clamp(min=0))
    assert list(map(len, found(pinned, "check_inplace"))) == [1, 0]


class Slopes(nn.Linear):
    def __init__(self):
        super().__init__(4, 2)
        self.register_buffer("slopes", torch.Tensor([0.5, 0.25]), persistent=False)


def test_a_constant_left_off_meta_is_a_failure_only_beside_a_reference():
    case = Case(Slopes, inputs=ROWS)
    failures, [advisory] = found(case, "device_ctx_init")
    assert not failures and "slopes" in advisory and "not torch.Tensor()" in advisory
    assert list(map(len, found(replace(case, reference=linear), "device_ctx_init"))) == [1, 0]


def counting(to_float):
    """Only accelerators count integers with histc."""

    def count(m, x, h):
        best = h.argmax(-1)
        return h * torch.histc(best.float() if to_float(x) else best.int(), 4).to(h.dtype)

    return calling(count)


def test_a_branch_for_accelerators_that_sim_cannot_run_is_a_skip():
    options = {"checks": "forward", "dtypes": "float32"}
    report = check(counting(lambda x: x.device.type == "cpu"), **options)
    assert report.ok and "a kernel that the CPU, and so sim, lacks" in report.skipped[0].message
    [failure] = check(counting(lambda x: False), **options).failures
    assert failure.backends == ("cpu", "sim")


def test_a_kernel_that_lacks_float64_is_an_advisory():
    def grouped(m, x, h):
        ends = torch.tensor([1, 3], dtype=torch.int32)
        return F.grouped_mm(x, m.weight.expand(2, 4, 4).contiguous(), offs=ends)

    failures, [advisory] = found(calling(grouped), "forward", dtypes="float64")
    assert not failures and "torch lacks this kernel" in advisory


def test_cancellation_is_allowed_for_where_float32_is_the_widest_dtype():
    def cancelling(offset):
        def function(m, x, h):
            if x.dtype == torch.float64:
                raise TypeError("no float64 here")
            return (h + 8) - 8 + offset * (x.itemsize == 2)

        return calling(function)

    assert found(cancelling(0), "forward", dtypes="float16") == [[], []]
    assert "output differs" in found(cancelling(0.1), "forward", dtypes="float16")[0][0]


def test_a_fault_inside_a_helper_library_is_shown_at_the_modules_line(tmp_path, monkeypatch):
    (tmp_path / "shape_helpers").mkdir()
    (tmp_path / "shape_helpers" / "__init__.py").write_text("def flat(x): return x.view(-1)\n")
    monkeypatch.syspath_prepend(tmp_path)
    helpers = __import__("shape_helpers")
    monkeypatch.delitem(sys.modules, helpers.__name__)
    case = applying(lambda x, _: helpers.flat(x))
    [failure], _ = found(case, "non_contiguous_tensors", dtypes="float32")
    assert "helpers.flat(x)" in failure and "__init__.py" not in failure


def test_a_layer_that_wants_the_sequence_first_is_named():
    class Mixer(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention = nn.MultiheadAttention(4, 2)

        def forward(self, x):
            return self.attention(x, x, x)[0]

    _, [advisory] = found(Case(Mixer, inputs=[(2, 3, 4)]), "batch_independence")
    assert "attention has batch_first=False" in advisory


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="torch 2.16 removed torch.jit.script")
@pytest.mark.parametrize("inside", [False, True])
def test_what_torchscript_does_not_offer_is_no_fault(inside):
    def scripted():
        layer = torch.jit.script(nn.Linear(4, 2))
        return nn.Sequential(layer) if inside else layer

    names = ["to*", "meta_init", "save_load", "copies"]
    report = check(Case(scripted, inputs=ROWS), checks=names, dtypes="float32", backends="cpu")
    assert report.ok and not report.advisories, report
    assert all("TorchScript" in skip.message for skip in report.skipped) and report.skipped


@pytest.mark.parametrize("helper", [nn.Identity(), torch.ones(())], ids=["module", "tensor"])
def test_a_harmless_attribute_is_not_blamed_for_a_deliberate_float32_output(helper):
    def build():
        module = Calls(lambda m, x, h: h.float())
        module.helpers = {"spare": helper}
        return module

    case = Case(build, inputs=ROWS)
    assert found(case, "registered") == [[], []]
    failures, [advisory] = found(case, "forward")
    assert not failures and "unless callers expect this" in advisory
