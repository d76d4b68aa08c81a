"""What is not a module's fault is excused, and a fault right beside it is still found."""

import importlib.util
import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn

from modtests import Case, Dim, Trial, check
from modtests.catalogue import ctc
from modtests.engine.trials.batches import batch_size
from modtests.inputs import ids, mask
from tests.modtests.checks.sound import FAULTY, ROWS, SOUND, around, of, only_cuda

SHARED = Path(__file__).parents[4] / "shared" / "modules" / "sound.py"


@pytest.mark.parametrize("kind", SOUND)
def test_a_sound_module_has_no_finding_and_its_excuse_is_told(kind):
    case, checks, says = SOUND[kind]
    report = check(case, checks=checks)
    assert not report.failures and not report.advisories, report
    told = "".join(each.message for each in (*report.excused, *report.skipped))
    assert re.search(says, told), report


@pytest.mark.parametrize("kind", FAULTY)
def test_a_fault_beside_an_excuse_is_found(kind):
    case, checks, says = FAULTY[kind]
    report = check(case, checks=checks)
    assert any(re.search(says, each.message) for each in report.failures), report


@pytest.mark.slow
def test_the_shared_sound_modules_pass(monkeypatch):
    if not SHARED.exists():
        pytest.skip("../shared/modules/sound.py is not beside this checkout")
    spec = importlib.util.spec_from_file_location("shared_sound", SHARED)
    monkeypatch.setitem(sys.modules, spec.name, shared := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(shared)
    checks = ["forward", "grad*", "non_contiguous_tensors", "memory_*"]
    for kind, args, inputs in shared.CASES:
        report = check(Case(kind, args, inputs=inputs, modes="train"), checks=checks, seed=2)
        assert report.ok, report


def test_a_wider_output_is_a_failure_unless_it_is_a_scalar():
    def widened(x):
        return x * torch.ones(4, device=x.device)

    narrow = {"checks": "forward", "dtypes": "bfloat16", "backends": "cpu"}
    [failure] = check(of(widened, ROWS), **narrow).failures
    report = check(of(lambda x: widened(x).mean(), ROWS), **narrow)
    [advisory] = report.advisories
    assert report.ok and advisory.line == failure.line and "x * torch.ones" in advisory.line


def test_a_first_input_that_refuses_a_gradient_is_an_advisory():
    case = around(nn.Linear(4, 2), lambda m, x: m(torch.from_numpy(x.numpy())), ROWS)
    report = check(case, checks=["forward", "grad"], dtypes="float64", backends="cpu")
    [advisory] = report.advisories
    assert report.ok and "x.numpy()" in advisory.line and "constant()" in advisory.cure


@pytest.mark.parametrize(
    "function",
    [
        only_cuda,
        lambda x: x + (torch.ones(4).cuda(x.get_device()) if x.is_cuda else torch.ones(4)),
        lambda x: x + torch.ones(4, device="cuda" if "cuda" in x.type() else "cpu"),
    ],
)
def test_code_that_knows_only_cuda_is_an_advisory(function):
    report = check(of(function, ROWS), checks="forward", dtypes="float32")
    [advisory] = report.advisories
    assert report.ok and "says that it is CUDA" in advisory.message and "cuda" in advisory.line


def test_a_fault_that_does_not_come_back_is_not_laid_on_torch():
    seen = []

    def first_time_wrong(x):
        seen.append(x.is_contiguous())
        is_wrong = seen.count(False) == 1 and not seen[-1]
        return nn.functional.layer_norm(x, (4,)) + is_wrong

    case = of(first_time_wrong, ROWS, dtypes=torch.float32, modes="eval")
    assert check(case, checks="non_contiguous_tensors", backends="cpu").failures


@pytest.mark.parametrize("name", ["CTCLoss", "AvgPool3d", "RReLU"])
def test_a_class_may_share_its_name_with_one_that_lacks_a_kernel(name):
    kind = type(name, (nn.Tanh,), {})
    report = check(Case(kind, inputs=[ROWS]), checks="forward")
    assert report.ok and not report.advisories, report


class Unset(nn.Module):
    def __init__(self, make):
        super().__init__()
        self.scale = nn.Parameter(make(4))

    def forward(self, x):
        return x * self.scale


def partly_filled(x):
    result = torch.empty_like(x)
    result[:, :3] = x[:, :3]
    return result


@pytest.mark.parametrize(
    ("case", "line", "says"),
    [
        (Case(Unset, (torch.empty,), inputs=[ROWS]), "make(4)", "memory in scale"),
        (Case(Unset, (torch.Tensor,), inputs=[ROWS]), "make(4)", "Initialise it"),
        (of(partly_filled, ROWS), "empty_like", "Fill all of it"),
        (of(lambda x: x + 0 * x.new_empty(4), ROWS), "new_empty", "Fill all of it"),
    ],
)
def test_uninitialised_memory_is_named_once_and_spoils_no_other_check(case, line, says):
    checks = ["forward", "grad*", "non_contiguous_tensors", "to_empty", "autocast"]
    [failure] = check(case, checks=checks).failures
    assert "uninitialised" in failure.message and says in failure.message and line in failure.line
    assert {failure.check, *failure.also} == {"forward", "grad"}


def test_a_buffer_that_is_never_read_may_be_uninitialised():
    class Scratch(nn.Tanh):
        def __init__(self):
            super().__init__()
            self.register_buffer("scratch", torch.empty(64))

    assert check(Case(Scratch, inputs=[ROWS]), checks=["forward", "memory_*"]).ok


EDGES = torch.tensor([[0, 1, 2, 4], [1, 2, 3, 0]])


@pytest.mark.parametrize(
    ("inputs", "named", "size"),
    [
        ([(5, 4), EDGES], {}, 0),
        ([(2, 4)], {"edge_index": EDGES % 2}, 0),
        ([(5, 2, 4)], {"edge_index": EDGES}, 0),
        ([], {"edge_index": EDGES}, 0),
        ([(5, 4), torch.eye(5).to_sparse()], {}, 0),
        ([(5, 4)], {"adj": (5, 5)}, 0),
        ([(5, 4)], {"batch": torch.tensor([0, 0, 1, 1, 1])}, 0),
        ([(5, 4), torch.tensor([0, 2, 5])], {}, 0),
        ([(3, 5, 4)], {"edge_index": EDGES}, 3),
        ([(3, 5, 4)], {"adj": (3, 5, 5)}, 3),
        ([(5, 4), torch.tensor([0, 0, 1, 1, 1])], {}, 5),
        ([ids((2, 5), 9), ids((2, 5), 2)], {}, 2),
        ([(5, 4), mask((2, 4))], {}, 5),
        ([], {"batch": [(5, 4), ids((5,), 3)]}, 5),
    ],
)
def test_the_rows_of_a_graph_are_no_batch(inputs, named, size):
    assert batch_size(Trial(Case(nn.Identity, inputs=inputs, kw_inputs=named))) == size


def test_a_graph_layer_gets_no_advice_on_its_batch_but_its_free_sizes_are_walked():
    def spread(x, edges):
        return x.index_add(0, edges[1], x[edges[0]])

    def fixed(x, edges):
        return spread(x.reshape(5, 4), edges)

    narrow = {"only": ["batch_independence", "empty_batch", "sizes", "calls"], "modes": "eval"}
    report = check(of(spread, (5, 4), EDGES, **narrow), dtypes="float32")
    assert report.ok and not report.advisories, report
    assert check(of(fixed, (Dim(5, min=5), 4), EDGES, **narrow), dtypes="float32").failures


def test_sorted_lengths_stay_sorted_in_a_larger_batch():
    def packed(x, lengths):
        return nn.utils.rnn.pack_padded_sequence(x, lengths.cpu(), batch_first=True).data

    case = of(packed, (3, 5, 2), torch.tensor([5, 3, 2]), dtypes=torch.float64, modes="eval")
    report = check(case, checks="sizes")
    assert report.ok and not report.advisories, report


def test_a_declared_fault_of_torch_stays_known_in_a_variation_and_is_not_excused():
    [case] = [each for each in ctc.cases() if ctc.IGNORES_STRIDE in each.xfail]
    report = check(replace(case, dtypes=[torch.float32]), checks="layouts", backends="cpu")
    assert report.ok and "xfail" in repr(report), report
