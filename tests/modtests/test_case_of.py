"""`Case.of`: modules that are already built, functions, and custom operators."""

import functools
import re
import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from modtests import Case, Dim, Trial, check
from modtests.cells.cell import cells_of
from modtests.cells.execution import run_cell
from modtests.cells.families import families_of
from modtests.engine.variations.values import masks_of
from modtests.inputs import ids
from modtests_ci.backends import BUILT_IN
from modtests_ci.errors import UsageError
from tests.modtests.checks import kernels

ROWS = [(2, 4)]
WIDTH = Dim(8, max=300)
QUICK = ["forward", "grad*", "inputs_untouched"]


def tanh(m, x):
    return x.tanh()


def cells(case):
    return list(cells_of(*families_of([case]), [BUILT_IN["cpu"]], slow=False, thorough=False))


def checks_of(case):
    return {cell.check.name for cell in cells(case)}


def failed(case, checks="forward", **options):
    return [finding.check for finding in check(case, checks=checks, **options).failures]


class Gain(nn.Linear):
    gain = 1

    def forward(self, x):
        return super().forward(x) * self.gain

    def rooted(self, x):
        return self(x).sqrt()


class Closure(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.project = lambda x: x @ self.weight

    def forward(self, x):
        return self.project(x) + self.bias


class LosesBias(nn.Linear):
    def _load_from_state_dict(self, state, prefix, *rest):
        self.weight.data.copy_(state[prefix + "weight"])


def test_a_module_is_checked_as_it_was_given_and_left_alone():
    module = Gain(4, 2).eval()
    module.gain, weight = 3, module.weight.detach().clone()
    case = Case.of(module, inputs=ROWS, reference=lambda m, x: 3 * (x @ m.weight.T + m.bias))
    module.gain = 5
    assert check(case, checks=["forward", "to", "save_load", "copies"]).ok
    assert torch.equal(Trial(case).build().weight, weight) and torch.equal(module.weight, weight)
    assert not module.training and module.weight.grad is None


def test_only_the_checks_that_make_sense_get_cells():
    of_class, of_module, of_function, of_operator = (
        checks_of(case)
        for case in (
            Case.of(nn.Linear, args=(4, 2), inputs=ROWS),
            Case.of(nn.Linear(4, 2), inputs=ROWS),
            Case.of(torch.tanh, inputs=ROWS),
            Case.of(kernels.doubled, inputs=ROWS),
        )
    )
    assert of_class - of_module == {"factory_kwargs", "device_ctx_init", "meta_init"}
    assert {"forward", "grad", "sizes", "layouts", "values", "autocast"} <= of_function
    assert of_function.isdisjoint({"save_load", "copies", "to", "repr", "deterministic_in_eval"})
    assert of_operator - of_function == {"opcheck"}


def test_weights_that_are_not_loaded_show_though_every_copy_starts_alike():
    assert failed(Case.of(LosesBias(4, 2), inputs=ROWS), "save_load") == ["save_load"]


def test_a_closure_over_the_module_is_for_copies_alone_to_report():
    assert failed(Case.of(Closure(), inputs=ROWS), [*QUICK, "to", "copies"]) == ["copies"]


def test_a_module_that_keeps_a_computed_tensor_can_be_given():
    module = Gain(4, 2)
    module.last = module(torch.ones(4))
    assert check(Case.of(module, inputs=ROWS), checks="forward").ok


def test_a_bound_method_stands_for_its_module():
    [finding] = check(Case.of(Gain(4, 2).rooted, inputs=[(9, 4)]), checks="forward").failures
    assert finding.case == "Gain.rooted on (9, 4)" and "NaN" in finding.message


@pytest.mark.parametrize(
    ("subject", "name"),
    [
        (F.gelu, "gelu"),
        (functools.partial(F.softmax, dim=-1), "softmax"),
        (lambda x: x, "function"),
        (kernels.Cube, "Cube"),
        (kernels.Cube.apply, "Cube"),
        (kernels.doubled, "doubled"),
        (torch.ops.planted.doubled.default, "doubled"),
        (torch.ops.aten.sin, "sin"),
        (nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)), "Linear"),
    ],
)
def test_each_kind_passes_under_its_own_name(subject, name):
    case = Case.of(subject, inputs=ROWS)
    assert case.name == name
    assert check(case, checks=["forward", "grad"]).ok


@pytest.mark.parametrize(
    ("subject", "fields", "says"),
    [
        (3, {}, "of the type 'int'"),
        (F.gelu, {"args": (1,)}, "takes no args"),
        (F.gelu, {"method": "encode"}, "has no methods"),
        (nn.Linear(WIDTH, 2), {}, "was built with a Dim"),
        (nn.Linear(4, 2, device="meta"), {}, "has no values"),
    ],
)
def test_what_cannot_be_checked_is_refused_with_the_cure(subject, fields, says):
    with pytest.raises(UsageError, match=says):
        Case.of(subject, inputs=ROWS, **fields)


def test_a_module_that_cannot_be_copied_is_refused():
    module = Gain(4, 2)
    module.lock = threading.Lock()
    with pytest.raises(
        UsageError, match=r"copying this Gain raised TypeError.*Give Case the class"
    ):
        Case.of(module, inputs=ROWS)


@pytest.mark.parametrize(
    ("subject", "says"), [(kernels.WrongCube, "WrongCube.backward"), (kernels.wrong_backward, "of")]
)
def test_a_wrong_backward_is_caught(subject, says):
    [finding] = check(Case.of(subject, inputs=ROWS), checks="grad").failures
    assert says in finding.cure and "Generated" not in finding.cure


def test_a_kernel_is_found_wrong_past_its_block():
    case = Case.of(kernels.blocked_tanh, inputs=[(2, WIDTH)], reference=tanh)
    [finding] = check(case, checks=["forward", "sizes"], dtypes=["float32"]).failures
    assert "fails at width 129, passes at 128" in finding.message


def test_a_function_follows_a_dim_in_its_body():
    case = Case.of(lambda x: F.layer_norm(x, (WIDTH,)), inputs=[(2, WIDTH)])
    assert check(case, checks="sizes", dtypes=["float64"], backends=["cpu"]).ok


@pytest.mark.parametrize("subject", [kernels.opaque_tanh, kernels.ForwardOnly])
def test_having_no_gradient_is_said_and_fails_only_if_one_is_declared(subject):
    report = check(Case.of(subject, inputs=ROWS, reference=tanh), checks=QUICK)
    assert report.ok and "the function has none" in report.skipped[0].message
    assert "forward" in failed(Case.of(subject, inputs=ROWS, reference=tanh, derivatives=1))


def test_a_graph_that_is_cut_in_plain_sight_fails_unless_that_is_declared():
    case = functools.partial(Case.of, kernels.detached_tanh, inputs=ROWS, reference=tanh)
    assert (failed(case()), failed(case(derivatives=0))) == (["forward"], [])


def test_float32_inside_a_kernel_is_an_advisory_and_hides_no_wrong_gradient():
    report = check(Case.of(kernels.SingleTanh, inputs=ROWS, reference=tanh), checks="forward")
    assert report.ok and "computes in float32" in report.advisories[0].message
    assert failed(Case.of(kernels.SingleTanh, inputs=ROWS), "grad") == []
    [finding] = check(Case.of(kernels.WrongSingleTanh, inputs=ROWS), checks="grad").failures
    expected, actual = map(float, re.findall(r"-?\d+\.\d+", finding.message))
    assert actual == pytest.approx(1.25 * expected, rel=0.01)


@pytest.mark.parametrize("function", [torch.floor, torch.relu, torch.clone, lambda x: x * 0 + 0.1])
def test_few_digits_are_not_taken_for_float32(function):
    assert not check(Case.of(function, inputs=ROWS), checks="forward").advisories


@pytest.mark.parametrize(
    "case",
    [
        Case.of(torch.relu_, inputs=ROWS),
        Case.of(F.relu, inputs=[*ROWS, True]),
        Case.of(nn.ReLU(inplace=True), inputs=ROWS),
        Case.of(kernels.double_, inputs=ROWS),
    ],
)
def test_what_says_that_it_works_in_place_may(case):
    assert "inputs_untouched" not in checks_of(case)


def test_an_operator_that_returns_nothing_is_judged_by_what_it_writes():
    case = functools.partial(Case.of, kernels.double_into, inputs=ROWS * 2)
    assert check(case(reference=lambda m, x, out: 2 * x), checks=["forward", "opcheck"]).ok
    assert failed(case(reference=lambda m, x, out: 3 * x)) == ["forward"]


def test_a_kernel_that_refuses_the_cpu_skips_only_what_needs_the_cpu():
    case = Case.of(kernels.on_device_only, inputs=ROWS, reference=tanh)
    report = check(case, checks=["forward", "cpu_gpu_parity"], backends=["sim"])
    assert report.ok and [each.check for each in report.skipped] == ["cpu_gpu_parity"]
    assert failed(case, "forward", backends=["cpu"]) == ["forward"]


def test_noise_is_pinned_in_a_call_that_follows_others():
    case = Case.of(F.dropout, inputs=[(2, Dim(8))])
    assert failed(case, "calls", dtypes=["float64"], backends=["cpu"]) == []


def test_a_function_names_its_inputs():
    case = Case.of(lambda x, mask: x * mask, inputs=[(2, 4), ids((2, 4), 2)])
    assert masks_of(case) == {"inputs[1]"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "subject", [kernels.WrongCube, kernels.wrong_backward, kernels.blocked_tanh, nn.Tanh()]
)
def test_a_failure_has_a_script(subject):
    case = Case.of(subject, inputs=[(2, 200)], reference=lambda m, x: x.sin(), only=["forward"])
    [result] = run_cell(cells(case)[0], 0, scripted=["failure"])
    assert not result.no_script and "import modtests" not in result.finding.script
    with pytest.raises(AssertionError):
        exec(result.finding.script, {})
