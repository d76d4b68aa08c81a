"""A prediction for CUDA covers its fault as torch's source has it, and may do without it."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import modtests
from modtests.cells import xfails
from modtests.cells.cell import Cell
from modtests.cells.execution import run_cell
from modtests.cells.families import families_of
from modtests_ci.backends import Backend
from tests.modtests.catalogue.cuda_faults import planted
from tests.modtests.catalogue.helpers import CASES

LIKE_CUDA = Backend("cuda", "cpu")
"""The CPU's kernels, under the predictions for cuda."""

PREDICTED = {
    "Hardsigmoid-forward-float64-train": "multiply by 1/6",
    "Hardswish-forward-float64-train": "multiply by 1/6",
    "AvgPool1d-layouts-float32-train": "leaves the padding out",
    "AvgPool2d-memory_format-float32-train": "leaves the padding out",
    "AdaptiveAvgPool1d-layouts-float32-train": "in shared memory",
    "AdaptiveAvgPool2d-layouts-float32-train": "in shared memory",
    "LPPool3d-values-float16-train": "adds up its powers",
    "MultiheadAttention-forward-float16-train": "with dropout=1",
    "TransformerDecoderLayer-forward-float32-train": "with dropout=1",
    "TransformerEncoderLayer-forward-float32-eval": "takes the tanh form",
    "Transformer-forward-float64-eval": "takes the tanh form",
    "GRU-layouts-float32-train": "view() on each weight",
    "Embedding-sizes-bfloat16-train": "a GPU adds to the gradient",
    "GroupNorm-sizes-float32-train": "launches more blocks",
    "ReflectionPad1d-sizes-float32-train": "launches more blocks",
    "UpsamplingNearest2d-sizes-float32-train": "rounds the inverse ratio",
    "NLLLoss-sizes-bfloat16-train": "losses of images",
    "NLLLoss-sizes-float16-train": "divides by a total weight",
}


def findings(cell):
    name, check, dtype, mode = cell.split("-")
    [family] = families_of(CASES[name])
    [check] = [each for each in family.checks if each.name == check]
    results = run_cell(Cell(family, check, LIKE_CUDA, getattr(torch, dtype), mode), seed=0)
    found = [each for result in results for each in (result.finding, *result.remarks) if each]
    assert [each for each in found if each.kind == "failure"] == []
    return found


@pytest.mark.slow
@pytest.mark.parametrize(("cell", "reason"), PREDICTED.items(), ids=PREDICTED)
def test_a_prediction_covers_its_fault(cell, reason, monkeypatch):
    monkeypatch.setattr(xfails, "names_of", lambda _: {"cuda"})  # No entry for cpu may help.
    with planted():
        found = findings(cell)
    assert any(each.kind == "known" for each in found)
    assert any(reason in each.reason for case in CASES[cell.split("-")[0]] for each in case.xfail)
    assert not any(reason in each.symptom for each in found if each.kind == "excused")


@pytest.mark.parametrize("cell", ["Hardswish-forward-float64-train", "GRU-layouts-float32-train"])
def test_without_its_fault_a_prediction_is_a_remark(cell):
    assert any(PREDICTED[cell] in each.symptom for each in findings(cell) if each.kind == "excused")


def wrong_on(*device_types):
    def hook(_, inputs, output):
        kind = output.device.type
        return output * {"cpu": 2, "lazy": 3}[kind] if kind in device_types else output

    return hook


@pytest.mark.parametrize(
    ("places", "has_reference", "is_ok"),
    [
        (["cpu"], True, True),
        (["lazy"], True, False),
        (["cpu", "lazy"], True, False),
        (["cpu"], False, False),
    ],
)
def test_parity_trusts_a_cpu_kernel_of_torch_only_if_the_reference_does(
    places, has_reference, is_ok
):
    def build():
        module = nn.Tanh()
        module.register_forward_hook(wrong_on(*places))
        return module

    case = modtests.Case(build, inputs=[(2, 3)], dtypes=[torch.float32])
    case = replace(case, reference=lambda m, x: x.tanh()) if has_reference else case
    report = modtests.check(case, checks=["cpu_gpu_parity"], backends=["sim"])
    assert report.ok == is_ok, report
