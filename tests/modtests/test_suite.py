"""`modtests.suite` under a real pytest."""

import junitparser

LAYERS = """
    import torch
    from torch import nn
    from modtests import Case, Xfail, suite

    class Leaky(nn.Linear):
        def forward(self, x):
            return super().forward(x - x.mean())

    class Rounds(nn.Module):
        def forward(self, x):
            return x + (x.round() - x).detach()

    class Hoards(nn.Module):
        kept = []

        def forward(self, x):
            self.kept.append(x.detach().clone())
            return x

    rows = {"inputs": [(3, 4)], "modes": "train"}
    leaky = Case(Leaky, (4, 2), **rows, only="batch_independence")
    wrong = dict(rows, reference=lambda m, x: x, only="forward")

    test_layers = suite(
        Case(nn.Linear, (4, 2), **rows, only=["forward", "compile"], dtypes=torch.float32),
        Case(nn.Tanh, **wrong),
        Case(nn.Sigmoid, **wrong, dtypes=torch.float32, xfail=Xfail("forward", "on purpose")),
        Case(Rounds, **rows, only="grad"),
        leaky,
    )
    test_strict = suite(leaky, Case(Hoards, **rows, only="memory_growth"), strict=True)
    not_a_test = suite(leaky)
"""

BACKWARDS = """
    def pytest_collection_modifyitems(items):
        items.reverse()
"""


def results(project, *args):
    output = project.pytest("--junitxml=out.xml", *args, exit=1)
    [cases] = junitparser.JUnitXml.fromfile(str(project.path / "out.xml"))
    return output, {
        case.name: [(type(r).__name__, r.message) for r in case.result] for case in cases
    }


def test_each_cell_is_a_test_and_is_the_same_in_any_order(project):
    project.write("test_layers.py", LAYERS)
    output, found = results(project, "--mt-backend", "cpu")
    tanh = {f"test_layers[Tanh-forward-cpu-{d}-train]" for d in ("float32", "float64", "float16")}
    assert {name: [kind for kind, _ in result] for name, result in found.items()} == {
        "test_layers[Linear-forward-cpu-float32-train]": [],
        **{name: ["Failure"] for name in tanh},
        "test_layers[Tanh-forward-cpu-bfloat16-train]": ["Failure"],
        "test_layers[Sigmoid-forward-cpu-float32-train]": ["Skipped"],
        "test_layers[Rounds-grad-cpu-float64-train]": ["Skipped"],
        "test_layers[Leaky-batch_independence-cpu-float32-train]": [],
        "test_strict[Leaky-batch_independence-cpu-float32-train]": ["Failure"],
        "test_strict[Hoards-memory_growth-cpu-float32-train]": [],
    }
    assert "5 failed, 3 passed, 1 skipped, 1 xfailed, 2 warnings" in output
    assert "AdvisoryWarning: Leaky(4, 2) on (3, 4)" in output
    assert "Tanh() on (3, 4): Against the reference, output differs" in output

    project.write("conftest.py", BACKWARDS)
    _, again = results(project, "--mt-backend", "cpu", "--mt-module", "tanh")
    assert len(again) == 4 and again == {name: found[name] for name in reversed(again)}


def test_slow_cells_and_those_of_an_absent_device_can_be_listed(project):
    project.write("test_layers.py", LAYERS)
    listed = project.pytest("--collect-only", "-q", "--mt-slow", "--mt-backend", "cuda")
    assert "test_layers.py::test_layers[Linear-compile-cuda-float32-train]" in listed


def test_last_failed_picks_only_the_cells_that_failed(project):
    project.write("test_layers.py", LAYERS)
    project.pytest("--mt-backend", "cpu", "-k", "float32 and (Tanh or Linear)", exit=1)
    output = project.pytest("--mt-backend", "cpu", "--lf", "--collect-only", "-q")
    assert "Tanh-forward-cpu-float32" in output and "Linear" not in output
