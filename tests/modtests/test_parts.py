"""A fault is reported at the innermost module that has it, and hides none of its holder's own."""

import pytest
import torch
from torch import nn

import modtests
from modtests import Case
from modtests_ci.grouping import group_findings
from modtests_ci.records.finding import Finding
from tests.modtests.checks import faulty


class Holder(nn.Module):
    def __init__(self, part):
        super().__init__()
        self.fc, self.part = nn.Linear(4, 4), part

    def forward(self, x, **more):
        y = self.part(x, **more)
        y = sum(y.values()) if isinstance(y, dict) else y
        return y.tanh() + self.fc(x).mean(-1, keepdim=True)


class Outer(Holder):
    pass


class Viewing(nn.Module):
    def forward(self, x):
        return x.view(-1).reshape(x.shape)


class ViewingToo(Holder):
    def forward(self, x):
        y = self.part(x)
        return y + x.view(-1).sum()


class _Halved(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, gradient: gradient / 2)


class HalvingToo(Holder):
    def forward(self, x):
        return super().forward(_Halved.apply(x))


class IdleToo(Holder):
    def forward(self, x):
        return self.part(x)


def found(check, part, *holders):
    cases = [part]
    for holder in holders:
        cases.insert(0, Case(holder, (cases[0],), inputs=part.inputs, kw_inputs=part.kw_inputs))
    report = modtests.check(*cases, checks=check, backends=["cpu"])
    return {f.case.partition("(")[0]: f for f in report.failures + report.advisories}


@pytest.mark.parametrize(
    "fault",
    [
        *("hardcoded_device_dtype", "plain_container", "eval_random", "input_mutation"),
        *("wrong_backward", "unused_parameter", "state_lost", "stale_cache", "unpicklable"),
    ],
)
def test_holders_are_named_in_the_finding_of_their_part(fault):
    pair = faulty.PAIRS[fault]
    part = Case(pair.faulty, pair.args, inputs=pair.inputs, kw_inputs=pair.kw_inputs or {})
    [(name, finding)] = found(pair.check, part, Holder, Outer).items()
    assert name == pair.faulty.__name__ and set(finding.parents) == {"Holder", "Outer"}
    assert "Repeated by what holds it: Outer and Holder." in str(finding)


@pytest.mark.parametrize(
    ("check", "part", "holder", "says"),
    [
        ("non_contiguous_tensors", Case(Viewing, inputs=[(3, 4)]), ViewingToo, "view(-1).sum()"),
        ("grad", Case(faulty.ScaleAveragingGradients, (4,), inputs=[(3, 4)]), HalvingToo, ""),
        ("unused_parameters", Case(faulty.GatedByData, (4,), inputs=[(3, 4)]), IdleToo, "fc."),
    ],
)
def test_a_holders_own_fault_of_the_same_kind_is_reported_too(check, part, holder, says):
    findings = found(check, part, holder)
    assert findings.keys() == {part.factory.__name__, holder.__name__}
    assert says in findings[holder.__name__].message


def test_a_holder_answers_for_a_part_whose_own_case_passes():
    sound = Case(Viewing, inputs=[(3, 4)], only=["forward"])
    holder = Case(Holder, (sound,), inputs=[(3, 4)])
    report = modtests.check(sound, holder, checks=["forward", "non_*"], backends=["cpu"])
    assert [finding.case.partition("(")[0] for finding in report.failures] == ["Holder"]


def test_a_summary_leads_with_the_innermost_and_ends_no_circle_in_nothing():
    def wrong(module, *parts):
        return Finding("failure", "differs", check="grad", parts=parts), {"module": module}

    nested = [
        wrong("Outer", "Holder", "Part"),
        wrong("Holder", "Part"),
        wrong("Part"),
        wrong("Own"),
    ]
    assert group_findings(nested) == [[2, 0, 1], [3]]
    assert group_findings([wrong("A", "B"), wrong("B", "A")]) == [[0], [1]]
