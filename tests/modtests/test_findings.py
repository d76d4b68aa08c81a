"""A cell's finding keeps its fields from the check to the summary."""

from modtests import Case, check
from tests.modtests.checks.planted import ROWS, Applies

LAYERS = """
    import torch
    from torch import nn
    from modtests import Case, suite

    class Layer(nn.Linear):
        def __init__(self, fault):
            super().__init__(4, 4)
            self.fault = fault

        def forward(self, x):
            if self.fault == "absent":
                raise NotImplementedError("no kernel for fold")
            if self.fault == "other":
                raise ValueError("too wide")
            marker = "in the module"
            return super().forward(x[:, :3])

    def case(fault, name, only="forward"):
        return Case(Layer, (fault,), inputs=[(3, 4)], name=name, only=only, dtypes=torch.float32)

    test_entries = suite(
        *(case("absent", name) for name in ("ByType", "ByText", "Unmatched", "Mixed")),
        case("other", "Mixed"),
    )
    test_broken = suite(case("shape", "Broken", only=None))
"""

ENTRIES = """
    [tool.modtests]
    xfail = [
        { module = "ByType", raises = "NotImplementedError", reason = "no kernel yet" },
        { module = "ByText", match = "for f[aeiou]ld", reason = "no fold yet" },
        { module = "Unmatched", raises = "NotImplementedError", match = "unfold", reason = "no" },
        { module = "Mixed", raises = "NotImplementedError", reason = "no kernel yet" },
    ]
"""


def test_entries_match_the_modules_error_and_one_broken_forward_is_one_group(project):
    project.write("test_layers.py", LAYERS)
    project.write("pyproject.toml", ENTRIES)
    project.modtests("run", "--retries=0", "--workers=1", exit=1)
    summary = project.summary()
    tests = {test["axes"]["module"]: test for test in summary["tests"] if "entries" in test["id"]}
    assert {name: test["outcome"] for name, test in tests.items()} == {
        "ByType": "xfailed",
        "ByText": "xfailed",
        "Unmatched": "failed",
        "Mixed": "failed",
    }
    known, failure = tests["Mixed"]["attempts"][0]["findings"]
    assert (known["kind"], known["reason"]) == ("known", "no kernel yet")
    assert (failure["check"], failure["case"]) == ("forward", "Mixed('other') on (3, 4)")
    assert failure["raised"][0]["types"][0] == "ValueError" and "too wide" in failure["line"]
    [broken] = [group for group in summary["groups"] if "Broken" in str(group["tests"])]
    assert len(broken["tests"]) > 12 and "-forward-" in broken["tests"][0]


def test_the_debugger_stops_at_the_modules_line(project):
    project.write("test_layers.py", LAYERS)
    cell = "test_layers.py::test_broken[Broken-forward-cpu-float32-train]"
    output = project.pytest("--pdb", cell, input="p marker\nc\n", exit=1)
    assert "-> return super().forward(x[:, :3])" in output and "'in the module'\n" in output


def test_a_bad_match_is_refused_with_its_cause(project):
    project.write("pyproject.toml", '[[tool.modtests.xfail]]\ntest="*"\nmatch="("\nreason="r"')
    assert "is no regular expression" in project.modtests("plan", exit=2)


def test_a_report_holds_the_original_exception():
    error = KeyError("gone")

    def raising(x, _):
        raise error

    [finding] = check(Case(Applies, (raising,), inputs=ROWS), checks="forward").failures
    assert (finding.kind, finding.error) == ("failure", error)
    assert finding.line.endswith("raise error") and finding.message.endswith(finding.cure)
