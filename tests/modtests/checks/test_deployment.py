"""Export, ONNX and vmap on sound modules, and their scripts. Faults are in `test_planted`."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from modtests import Case, Dim, check, inputs
from modtests.cells.cell import cells_of
from modtests.cells.execution import run_cell
from modtests.cells.families import families_of
from modtests.engine.wrappers import compiler, onnx_runtime
from modtests_ci.backends import BUILT_IN
from tests.modtests.checks import correct
from tests.modtests.checks.planted_training import PLANTS, ROWS, SEQUENCES, Then, integrates, then

DEAR = ["ddp", "inductor", "export", "onnx", "vmap"]
LINEAR = Case(nn.Linear, (4, 2), inputs=ROWS)
WIDTH, LENGTH = Dim(4), Dim(3)


def with_own_generator():
    module = Then(lambda m, h: h * torch.rand(4, generator=m.generator))
    module.generator = torch.Generator().manual_seed(0)
    return module


SOUND = {
    "a size that is returned": then(lambda m, h: (h, h.shape[1]), SEQUENCES),
    "a generator of its own": Case(with_own_generator, inputs=ROWS),
    "a width that it is built for": Case(nn.Linear, (WIDTH, 2), inputs=[(1, LENGTH, WIDTH)]),
    "a size that is passed as a number": Case.of(lambda x, n: x * n, inputs=[(2, LENGTH), LENGTH]),
    "state in training": then(integrates, modes="train"),
    "noise in training": Case(nn.Dropout, inputs=ROWS, modes="train"),
    "a write into the input": Case(nn.ELU, (1.0, True), inputs=ROWS),
    "containers": correct.CASES["nested inputs and outputs"],
    "keywords": correct.CASES["ids, masks, keywords and tied weights"],
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", SOUND)
def test_a_sound_module_is_exported_and_mapped(kind):
    report = check(SOUND[kind], checks=["export", "vmap"])
    assert report.ok, report
    for advisory in report.advisories:  # torch 2.11 and 2.12 cannot export a generator.
        assert torch.__version__ < "2.13" and "torch._C.Generator" in advisory.message, report
    assert [each for each in report.skipped if each.check == "export"] == []


@pytest.mark.slow
def test_a_batch_that_export_fixes_is_only_left_out():
    report = check(then(lambda m, h: h / len(h)), checks="export")
    assert report.ok and not report.advisories and "with batch 4" in report.skipped[0].message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "cure"),
    [
        (lambda m, h: h if h.sum() > 0 else -h, "torch.cond()"),
        (lambda m, h: torch.from_numpy(h.detach().numpy()), "NumPy"),
    ],
)
def test_a_refusal_by_export_has_the_cure_that_fits(function, cure):
    [advisory] = check(then(function), checks="export").advisories
    assert cure in advisory.cure


def test_a_refusal_by_vmap_is_a_skip_with_its_reason():
    [skip] = check(then(lambda m, h: h * h.sum().item()), checks="vmap").skipped
    assert "vmap refuses it" in skip.message and ".item()" in skip.line


@pytest.mark.slow
def test_onnx_passes_a_sound_module_and_skips_what_it_cannot_compare():
    if onnx_runtime.missing():
        pytest.skip("ONNX Runtime is not installed")
    # Complex numbers, which ONNX holds as pairs; and equal values, which it ranks in its own way.
    sound = then(lambda m, h: (torch.fft.rfft(h), h.repeat(1, 1, 3).topk(5)), SEQUENCES)
    soft = Case(nn.CrossEntropyLoss, inputs=[(3, 4), inputs.probabilities((3, 4), 1)])
    report = check(sound, soft, SOUND["noise in training"], checks="onnx")
    assert report.ok and not report.advisories, report
    refused, random = (each.message for each in report.skipped)
    assert "does not get into ONNX Runtime" in refused and "random numbers" in random


def test_without_onnx_its_cell_is_a_skip_that_says_what_to_install(monkeypatch):
    monkeypatch.setattr(onnx_runtime, "PACKAGES", ("torch", "absent_runtime"))
    [skip] = check(LINEAR, checks="onnx").skipped
    assert "pip install absent_runtime" in skip.message


def test_a_compiler_that_works_for_nothing_is_not_blamed_on_the_module(monkeypatch):
    def run(*_, **__):
        raise RuntimeError("No working C++ compiler found")

    monkeypatch.setattr(compiler, "run", run)
    report = check(LINEAR, checks="inductor")
    assert not report.advisories and "C++ compiler" in report.skipped[0].message


@pytest.mark.parametrize(
    ("backend", "thorough", "names"),
    [
        (BUILT_IN["cpu"], False, []),
        (BUILT_IN["cpu"], True, DEAR),
        (BUILT_IN["sim"], True, []),
        (BUILT_IN["cuda"], True, ["inductor", "export", "vmap"]),
        (replace(BUILT_IN["cpu"], lacks=frozenset({"compile", "autograd"})), True, ["vmap"]),
    ],
)
def test_a_strict_run_has_no_dear_cell_and_a_slow_one_those_that_apply(backend, thorough, names):
    cells = cells_of(families_of([LINEAR])[0], [backend], slow=True, thorough=thorough)
    assert [cell.check.name for cell in cells if cell.check.name in DEAR] == names


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "plant", "words"),
    [
        ("checkpoint", 0, "use_reentrant"),
        ("export", 0, "program"),
        ("export", 3, "dynamic_shapes"),
        ("onnx", 1, "torch.onnx.export"),
        ("vmap", 0, "vmap"),
    ],
)
def test_a_script_shows_the_fault_without_modtests(name, plant, words, caplog):
    if name == "onnx" and onnx_runtime.missing():
        pytest.skip("ONNX Runtime is not installed")
    case = replace(PLANTS[name][plant][0], only=name)
    [cell] = cells_of(families_of([case])[0], [BUILT_IN["cpu"]], slow=True, thorough=True)
    [result] = run_cell(cell, 0, scripted=["failure"])
    assert words in result.finding.script, result.no_script
    assert not caplog.records
    with pytest.raises(AssertionError, match="not close"):
        exec(result.finding.script, {})


@pytest.mark.slow
def test_a_lazy_module_is_exported_anew_for_each_size_that_it_learns():
    case = Case(nn.LazyLinear, (3,), inputs=[(2, Dim(4))])
    report = check(case, checks="export", backends="cpu")
    assert (report.ok, report.advisories) == (True, [])
