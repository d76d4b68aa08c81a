"""A script fails while its fault exists, and passes once that is corrected."""

import json
import os
import random
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from modtests import Case, Dim, Trial, Xfail, check
from modtests.cells import execution
from modtests.cells.cell import cells_of
from modtests.cells.families import families_of
from modtests.engine.building.sizing import sized
from modtests.engine.variations.verdict import Verdict
from modtests.inputs import ids, mask, normal
from modtests.scripts.search import script_for
from modtests_ci.backends import BUILT_IN
from tests.modtests.scripts import kernels
from tests.modtests.scripts.kernels import Lookup, Scale

WIDTH, LENGTH = Dim(4), Dim(5)
FACTOR = 3


def scale(fault, shape=(3, WIDTH), **traits):
    return Case(Scale, (WIDTH, fault), inputs=[shape], **traits)


def pinned(fault, **traits):
    return scale(fault, reference=lambda m, x: x * m.weight, **traits)


def image(fault):
    return scale(fault, (2, 3, 2, WIDTH))


LOOKUP = Case(
    Lookup,
    [normal((20, 3))],
    inputs=[ids((2, LENGTH), 20)],
    kw_inputs={"hidden": mask((2, LENGTH))},
    reference=lambda m, ids, hidden: {"rows": (ids, m.layers[0].weight[ids] * ~hidden[..., None])},
)

VARIED = {
    "size": (pinned("wide"), {"width": 600}, "By the formula"),
    "batch": (LOOKUP, {"batch": 40}, "index_select(0, torch.arange(40) % 2)"),
    "mask": (LOOKUP, {"length": 99, "values": "mask row true"}, "hidden[-1, 0:99] = True"),
    "dimension": (scale("squeezes"), {"batch": 1}, "output.ndim == 2"),
    "shape": (pinned("squeezes"), {"batch": 1}, "output.shape == (1, 4)"),
    "error": (scale("views"), {"inputs": "transposed"}, ".contiguous().transpose(-1, -2)"),
    "stepped": (scale("strided"), {"inputs": "stepped"}, "torch.stack"),
    "sliced": (pinned("strided"), {"inputs": "sliced"}, "[1:-1, 1:-1]"),
    "expanded": (scale("strided"), {"inputs": "expanded 0"}, "expand_as"),
    "last": (image("last"), {"inputs": "channels-last sliced 2"}, "channels_last)[:, :, 1:-1]"),
    "last-offset": (image("last with offset"), {"inputs": "channels-last sliced 0"}, "[1:-1]"),
    "far-offset": (scale("far offset"), {"inputs": "offset"}, "as_strided"),
    "weights": (scale("strided weight"), {"weights": "expanded"}, "module.weight.data ="),
    "gradients": (scale("strided gradient"), {"gradients": "transposed"}, "grad.transpose"),
    "stray": (scale("strays"), {"inputs": "offset"}, "It wrote outside"),
    "into-input": (scale("reuses input"), {}, "before = x."),
    "into-gradient": (scale("reuses gradient"), {}, "before = grad."),
    "nan": (pinned("hides nan"), {"values": "nan"}, "The NaN is lost"),
    "inf": (pinned("hides nan"), {"values": "-inf"}, "= -torch.inf"),
    "block": (pinned("hides nan"), {"values": "-inf block"}, "[4:] = -torch.inf"),
    "offset": (pinned("cancels"), {"values": "offset"}, "32768"),
    "huge": (pinned("overflows"), {"values": "huge"}, "uniform_("),
    "frozen": (scale("frozen input"), {"call": "only weights"}, "twin.weight.grad"),
    "twice": (scale("shares output"), {"call": "twice"}, "module(x_other)"),
    "retained": (scale("uses up"), {"call": "backward twice"}, "retain_graph=True"),
    "one-end": (scale("needs both"), {"call": "backward from output[1]"}, "output[1].backward"),
    "larger": (scale("remembers size"), {"call": "after a larger batch"}, "randn(7, 4)"),
    "eval": (scale("remembers mode"), {"call": "after eval"}, "module.eval()"),
    "resumed": (scale("forgets"), {"call": "resumed"}, "load_state_dict"),
}

RELEASED = {
    "forward": (pinned("ignores weight"), "forward", "float32", "nn.init.uniform_"),
    "no_grad": (pinned("no_grad"), "forward", "float32", "torch.no_grad()"),
    "half": (scale("half"), "forward", "bfloat16", "deepcopy(module).double()"),
    "dtype": (pinned("promotes"), "forward", "float32", "dtype == torch.float32"),
    "strides": (scale("views"), "non_contiguous_tensors", "float32", "x_passed"),
    "format": (image("last"), "memory_format", "float32", "channels_last"),
    "grad": (scale("derivative"), "grad", "float64", "gradcheck"),
    "zeros": (scale("root"), "finite_gradients", "float32", "x.zero_()"),
}


def varied_script(case, conditions, headline="It is wrong."):
    trial = Trial(sized(case), with_dims=case)
    fault = Verdict(trial, conditions).reach().fault
    return script_for(trial, "layouts", fault.but(conditions=conditions), headline)


def result_of(case, name="forward", dtype="float32", backend="cpu"):
    cells = cells_of(families_of([case])[0], [BUILT_IN[backend]], slow=False, thorough=False)
    cell = next(each for each in cells if (each.check.name, each.axes["dtype"]) == (name, dtype))
    return execution.run_cell(cell, 0, scripted=("failure", "advisory"))[0]


def require_shown(script, words, monkeypatch):
    assert words in script, script
    assert len(script.splitlines()) <= 30
    assert len(script) < 1500
    with pytest.raises((AssertionError, RuntimeError)):
        exec(script, {})
    monkeypatch.setattr(kernels, "BROKEN", False)
    exec(script, {})


@pytest.mark.parametrize(("case", "conditions", "words"), VARIED.values(), ids=VARIED)
def test_a_fault_under_conditions_is_shown(case, conditions, words, monkeypatch):
    require_shown(varied_script(case, conditions), words, monkeypatch)


@pytest.mark.parametrize(("case", "name", "dtype", "words"), RELEASED.values(), ids=RELEASED)
def test_a_fault_of_one_pass_is_shown(case, name, dtype, words, monkeypatch):
    require_shown(result_of(case, name, dtype).finding.script, words, monkeypatch)


class Local(nn.Module):
    def forward(self, x):
        return x * FACTOR


def nested():
    layers = [Case(Scale, (4, "half")), nn.Tanh(), Case(nn.LazyLinear, (2,))]
    return Case(nn.Sequential, layers, inputs=[(3, 4)])


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (Case(lambda: nn.Sequential(Local(), Scale(WIDTH, "half")), inputs=[(3, 4)]), "FACTOR = 3"),
        (nested(), "nn.Sequential(Scale(4, 'half'), nn.Tanh(), nn.LazyLinear(2))"),
        (Case(lambda: nn.Sequential(nn.Dropout(), Scale(4, "half")), inputs=[(9, 4)]), ".eval()"),
        (Case(lambda: nn.Sequential(nn.ELU(1, True), Scale(4, "half")), inputs=[(3, 4)]), "clone"),
    ],
    ids=["copied", "nested", "random", "in-place"],
)
def test_any_factory_is_written_out(case, words, monkeypatch):
    require_shown(result_of(case, dtype="bfloat16").finding.script, words, monkeypatch)


def test_an_error_of_a_plain_pass_is_shown_from_any_check():
    script = result_of(scale("", (3, 5)), "inputs_untouched").finding.script
    with pytest.raises(RuntimeError, match="must match the size"):
        exec(script, {})


class OnTheCpu(nn.Module):
    def forward(self, x):
        return x + torch.ones(4)


@pytest.mark.parametrize(
    ("case", "where", "why"),
    [
        (Case(OnTheCpu, inputs=[(3, 4)]), {"backend": "sim"}, "only on sim"),
        (Case(Scale, (4, object()), inputs=[(3, 5)]), {}, "cannot make again"),
        (Case(lambda: Scale(4, pytest.__name__), inputs=[(3, 5)]), {}, "uses pytest"),
        (scale("forgets"), {"name": "deterministic_in_eval"}, "no script is written"),
    ],
)
def test_a_finding_without_a_script_says_why(case, where, why):
    result = result_of(case, **where)
    assert (result.finding.kind, result.finding.script) == ("failure", "")
    assert why in result.no_script


def test_a_fault_on_sim_that_the_cpu_has_too_is_shown_there(monkeypatch):
    result = result_of(pinned("promotes"), backend="sim")
    require_shown(result.finding.script, "x = torch.randn(3, 4)\n", monkeypatch)


@pytest.mark.parametrize("headline", ["a\nraise SystemExit", "a\rraise SystemExit\0", "coding: no"])
def test_a_message_stays_a_comment(headline, monkeypatch):
    script = varied_script(*VARIED["stepped"][:2], headline)
    assert f"# Seen with torch {torch.__version__}.\n" in script
    monkeypatch.setattr(kernels, "BROKEN", False)
    exec(script.encode(), {})


def test_writing_a_script_leaves_no_trace():
    def state():
        return torch.get_rng_state().tolist(), random.getstate(), [*sys.path]

    before = state()
    assert result_of(pinned("promotes")).finding.script
    assert state() == before


def test_a_broken_writer_changes_no_result_and_passes_never_call_it(monkeypatch):
    calls = []
    monkeypatch.setattr(execution, "script_for", lambda *each: calls.append(each) or 1 / 0)
    assert result_of(pinned("")).finding is None
    assert result_of(pinned("promotes", xfail=[Xfail("forward", "known")])).finding.kind == "known"
    assert check(pinned("promotes"), checks="forward", dtypes="float32", backends="cpu").failures
    assert not calls
    result = result_of(pinned("promotes"))
    assert "float64, expected float32" in result.finding.symptom
    assert "ZeroDivisionError" in result.no_script


ALONE = """
    import importlib, json, sys
    sys.modules.update(modtests=None, modtests_ci=None, pytest=None)
    planted, scripts = importlib.import_module(sys.argv[1]), json.load(sys.stdin)
    for script in scripts:
        planted.BROKEN = True
        try:
            exec(script, {})
        except (AssertionError, RuntimeError):
            planted.BROKEN = False
            exec(script, {})
            print("shown")
"""


def shown_alone(project, module, scripts, **env):
    driver = project.write("alone.py", ALONE)
    output = project.call(sys.executable, driver, module, input=json.dumps(scripts), env=env)
    return output.count("shown\n")


def test_scripts_need_neither_modtests_nor_pytest(project):
    scripts = [varied_script(case, conditions) for case, conditions, _ in VARIED.values()]
    scripts += [result_of(*each[:3]).finding.script for each in RELEASED.values()]
    path = os.pathsep.join([str(Path(__file__).parents[3]), os.environ.get("PYTHONPATH", "")])
    assert shown_alone(project, kernels.__name__, scripts, PYTHONPATH=path) == len(scripts)


def test_repro_prints_a_recorded_script_and_writes_that_of_a_known_failure(project):
    project.write("layers.py", Path(kernels.__file__).read_text(encoding="utf-8"))
    project.write(
        "test_it.py",
        """
        from layers import Scale
        from modtests import Case, Xfail, suite
        given = {"inputs": [(3, 4)], "only": ["layouts"], "modes": ["train"]}
        known = Xfail("layouts", "a view", match="view size")
        test_layers = suite(
            Case(Scale, (4, "strided"), **given),
            Case(Scale, (4, "views"), name="Known", xfail=[known], **given),
        )
        """,
    )
    project.modtests("run", "--workers", "1", "--retries", "0", "--dtype", "float32", exit=1)
    recorded = {
        test["outcome"]: any(each.get("script") for each in test["attempts"][-1]["findings"])
        for test in project.summary()["tests"]
    }
    assert recorded == {"failed": True, "xfailed": False}
    cells = (f"{name}-layouts-cpu-float32-train" for name in ("Scale", "Known"))
    assert shown_alone(project, "layers", [project.modtests("repro", id) for id in cells]) == 2
