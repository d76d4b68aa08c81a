"""A known failure that was not seen on a backend covers its failure there, and may pass."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from modtests import Case, Dim, Xfail, catalogue
from modtests.cells.cell import Cell
from modtests.cells.execution import run_cell
from modtests.cells.families import families_of
from modtests.devices import gaps
from modtests_ci.backends import BUILT_IN, Backend
from modtests_ci.errors import UsageError

CPU, DECLARED = BUILT_IN["cpu"], Backend("mine", "cpu")
RIGHT = Case(nn.ReLU, inputs=[(2, Dim(3, name="width", max=9))], reference=lambda m, x: x.relu())
WRONG = replace(RIGHT, factory=nn.Tanh)
PASSED = ("excused", "It passed, though it is predicted to fail (a guess).")
GUESSES = {
    "forward": Xfail("forward", "a guess", match="output differs"),
    "calls": Xfail("calls", "a guess", match="output differs", when={"width": 5}),
}


def found(case, backend, check="forward", dtype=torch.float32):
    [family] = families_of([case])
    [check] = [each for each in family.checks if each.name == check]
    [result] = run_cell(Cell(family, check, backend, dtype, "train"), seed=0)
    return [(each.kind, each.symptom) for each in (result.finding, *result.remarks) if each]


def kinds(*args):
    return [kind for kind, _ in found(*args)]


@pytest.mark.parametrize("check", GUESSES)
def test_a_pass_is_red_only_where_the_failure_was_seen(check):
    case = replace(RIGHT, xfail=[replace(GUESSES[check], confirmed_on="cpu")])
    assert kinds(case, CPU, check) == ["failure"]
    assert found(case, DECLARED, check) == [PASSED]


@pytest.mark.parametrize("check", GUESSES)
def test_an_xfail_is_strict_everywhere_unless_it_says_otherwise(check):
    assert kinds(replace(RIGHT, xfail=[GUESSES[check]]), DECLARED, check) == ["failure"]


@pytest.mark.parametrize(("match", "kind"), [("output differs", "known"), ("other", "failure")])
def test_a_prediction_covers_its_own_failure_alone(match, kind):
    guess = Xfail("forward", "a guess", match=match, confirmed_on=())
    assert kinds(replace(WRONG, xfail=[guess]), DECLARED) == [kind]


@pytest.mark.parametrize(("confirmed_on", "kind"), [((), "known"), (None, "failure")])
def test_only_a_prediction_may_name_a_device_type(confirmed_on, kind):
    guess = replace(GUESSES["forward"], backend="cpu", confirmed_on=confirmed_on)
    assert kinds(replace(WRONG, xfail=[guess]), DECLARED) == [kind]


def test_confirmed_on_takes_names():
    with pytest.raises(UsageError, match="must name backends"):
        Xfail("forward", "a guess", confirmed_on=True)


def test_the_catalogue_is_strict_on_cpu_and_sim_alone():
    places = {fault.confirmed_on for case in catalogue.cases() for fault in case.xfail}
    assert places == {("cpu", "sim")}


def test_a_filled_gap_is_a_remark_until_its_backend_is_confirmed(monkeypatch):
    row = gaps.MissingKernel("cpu", ("ReLU",), (torch.float32,))
    monkeypatch.setattr(gaps, "MISSING_KERNELS", [row])
    assert kinds(RIGHT, CPU) == ["failure"]
    assert kinds(RIGHT, DECLARED) == ["excused"]
    remarks = []
    with gaps.expecting_gap(DECLARED, "ReLU", torch.float32, remarks.append):
        pass
    assert [each.kind for each in remarks] == ["excused"]

    monkeypatch.setattr(gaps, "CONFIRMED_ON", ("mine",))
    assert kinds(RIGHT, DECLARED) == ["failure"]
