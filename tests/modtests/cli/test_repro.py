import pytest
from click.testing import CliRunner

from modtests.cli.repro import repro
from modtests_ci.errors import UsageError
from modtests_ci.records.finding import Finding
from tests.modtests_ci.merge.helpers import attempt, make_plan, write_run


def cell(name, file="a.py"):
    return f"{file}::test_module[{name}]"


def found(letter, *kinds):
    findings = (Finding(kind, "It differs.", case=kind, script=f"# {kind}\n") for kind in kinds)
    return [attempt(letter, findings=tuple(findings))]


RESULTS = {
    cell("Net-forward"): found("F", "advisory", "failure"),
    cell("Net-grad"): found("x", "known"),
    cell("Net-to"): found("p", "advisory"),
    cell("Net-vmap"): [*found("F", "failure"), attempt("p")],
    cell("Net-copies"): "p",
    cell("Net-compile"): "C",
    cell("Net-both"): found("F", "failure"),
    cell("Net-twice"): "F",
    cell("Net-twice", "b.py"): "F",
}


@pytest.fixture
def run(tmp_path):
    shards = {"cpu-1": list(RESULTS), "sim-1": [cell("Net-both")]}
    plan = make_plan(shards, {test: {"module": "Net"} for test in RESULTS})
    write_run(tmp_path, plan, RESULTS)
    invoke = CliRunner().invoke
    return lambda *args: invoke(repro, ["--from", str(tmp_path), *args], catch_exceptions=False)


@pytest.mark.parametrize(
    ("args", "kind"),
    [
        ([cell("Net-forward")], "failure"),
        (["Net-forward"], "failure"),
        (["[net-forward]"], "failure"),
        (["Net-grad"], "known"),
        (["Net-to"], "advisory"),
        (["Net-vmap"], "failure"),
        (["Net-both", "--backend", "SIM"], "failure"),
    ],
)
def test_only_the_script_goes_to_standard_output(run, args, kind):
    assert run(*args).stdout == f"# {kind}\n"


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["Net-forwrd"], "Did you mean Net-forward"),
        ([cell("Net-forwrd")], r"Did you mean a.py::test_module\[Net-forward\]"),
        (["Net-copies"], "did not fail: its outcome is passed"),
        (["Net-compile"], "no script for .* modtests rerun --test"),
        (["Net-both"], "with --backend: 'cpu', 'sim'"),
        (["Net-forward", "--backend", "cuda"], "with --backend: 'cpu'"),
        (["Net-twice"], "Give one whole id: a.py.* and b.py"),
        (["Net-forward", "--from", "nowhere"], "nowhere holds no results"),
    ],
)
def test_what_has_no_script_says_why(run, args, words):
    with pytest.raises(UsageError, match=words):
        run(*args)


@pytest.mark.slow
def test_a_cell_that_only_a_slow_run_has_is_found_again(tmp_path):
    test = "modtests/suites/test_modules.py::test_modules[Tanh-vmap-cpu-float32-eval]"
    findings = (Finding("known", "It differs.", check="vmap"),)
    plan = make_plan({"cpu-1": [test]}, {test: {"module": "Tanh"}})
    write_run(tmp_path, plan, {test: [attempt("x", findings=findings)]})
    with pytest.raises(UsageError, match="passed when it ran again"):
        CliRunner().invoke(repro, ["--from", str(tmp_path), test], catch_exceptions=False)
