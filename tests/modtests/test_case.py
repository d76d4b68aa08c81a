"""A mistake in a case is refused with its cause and cure."""

import re

import pytest
import torch
from torch import nn

from modtests import Case, Xfail, check, suite
from modtests_ci.errors import UsageError

LINEAR = {"factory": nn.Linear, "args": (4, 2), "inputs": [(3, 4)]}


@pytest.mark.parametrize(
    ("mistake", "says"),
    [
        ({"factory": nn.Tanh()}, "not a Tanh object"),
        ({"factory": "Linear"}, "not a str object"),
        ({"args": 4}, "written (8,)"),
        ({"kwargs": [(3, 4)]}, "Input shapes go in inputs="),
        ({"kw_inputs": {0: (3, 4)}}, "kw_inputs must be a dict by name"),
        ({"inputs": (3, 4)}, "inputs=[(2, 5, 8)]"),
        ({"inputs": torch.ones(3, 4)}, "one entry an argument"),
        ({"inputs": [(-1, 4)]}, "literal()"),
        ({"dtypes": ["float32"]}, "modtests.FLOATS"),
        ({"dtypes": []}, "modtests.FLOATS"),
        ({"modes": "test"}, "modes must be"),
        ({"xfail": "grad"}, 'Xfail("grad"'),
        ({"match": "size"}, "match needs raises"),
        ({"raises": "ValueError"}, "a class such as ValueError"),
        ({"raises": ValueError, "match": "("}, "no regular expression"),
        ({"checks": ["grad"]}, "use only="),
        ({"reference": 3}, "reference takes a function"),
        ({"only": []}, "would check nothing"),
        ({"derivatives": 3}, "0, 1 or 2"),
        ({"batch_dim": -1}, "count from 0"),
        ({"tolerance": -1}, "tolerance must be"),
        ({"tolerance": {"float16": 0.1}}, "{torch.float16: 1e-2}"),
    ],
)
def test_a_bad_field_is_refused(mistake, says):
    with pytest.raises(UsageError, match=re.escape(says)):
        Case(**LINEAR | mistake)


@pytest.mark.parametrize(
    ("mistake", "says"),
    [
        ({"reason": " "}, "needs a reason"),
        ({"dtype": "float16"}, "torch.float16"),
        ({"mode": "training"}, "mode must be"),
        ({"raises": "RuntimeError"}, "a class such as"),
        ({"check": "*", "match": "view size"}, "sure to fail"),
        ({"check": ("grad", "*")}, "needs match="),
    ],
)
def test_a_bad_xfail_is_refused(mistake, says):
    with pytest.raises(UsageError, match=says):
        Xfail(**{"check": "grad", "reason": "known"} | mistake)


def forward(trial):
    raise AssertionError


SHARED = nn.Linear(4, 2)


@pytest.mark.parametrize("entry", [check, suite])
@pytest.mark.parametrize(
    ("cases", "says"),
    [
        ([], "No case is given"),
        ([nn.Linear], "Expected a modtests.Case"),
        ([[Case(**LINEAR)]], "unpack a list"),
        ([Case(**LINEAR, only="gard")], "Did you mean grad"),
        ([Case(**LINEAR, xfail=Xfail("froward", "known"))], "Did you mean forward"),
        ([Case(**LINEAR, checks=forward)], "a name that no other check has"),
        ([Case(**LINEAR, checks=lambda trial: None)], "Define it with def"),
        ([Case(lambda: SHARED, inputs=[(3, 4)])], "returns the same module"),
    ],
)
def test_bad_cases_are_refused(entry, cases, says):
    with pytest.raises(UsageError, match=says):
        entry(*cases)


@pytest.mark.parametrize(
    ("mistake", "says"),
    [
        ({"args": (4,)}, "missing 1 required positional argument: 'out_features'"),
        ({"inputs": [(3, 5)]}, "(3x5 and 4x2)"),
        ({"inputs": []}, "missing 1 required positional argument: 'input'"),
        ({"method": "encode"}, "no attribute 'encode'"),
        ({"factory": lambda *_: torch.relu}, "which is no nn.Module"),
        ({"reference": lambda m, x: x @ m.wieght}, "no parameter or buffer at 'wieght'"),
    ],
)
def test_a_case_that_does_not_suit_its_module_gives_one_finding(mistake, says):
    report = check(Case(**LINEAR | mistake), backends="cpu")
    assert [says in finding.message for finding in report.failures] == [True], report
    assert not report.advisories, report


def test_one_value_stands_for_a_list_of_one():
    case = Case(**LINEAR, dtypes=torch.float32, modes="eval", only="forward")
    assert (case.dtypes, case.modes, case.only) == ((torch.float32,), ("eval",), ("forward",))
