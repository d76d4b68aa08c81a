"""A cure is printed where it fits, and nowhere else."""

import itertools
import threading
from dataclasses import replace

import pytest
import torch
from torch import nn

from modtests import Case, check
from tests.modtests.checks.sound import ROWS, around, called, of


class Holds(nn.Tanh):
    def __init__(self, make):
        super().__init__()
        self.held = make()


class Misprints(nn.Tanh):
    def extra_repr(self):
        return 1 / 0


def hooked():
    layer = nn.Linear(4, 2)
    layer.register_full_backward_hook(lambda _, given, __: (2 * given[0],))
    return layer


def drifts(x, counter=itertools.count()):  # noqa: B008
    return x + next(counter)


def appends(x, seen):
    seen.append(x)
    return x + 0


LAYOUT = "non_contiguous_tensors"
FITS = {
    "view": (of(lambda x: x.view(-1), ROWS), LAYOUT, "reshape()", "contiguous()"),
    "strides": (of(lambda x: x.as_strided((4,), (1,)), ROWS), LAYOUT, "contiguous()", "reshape()"),
    "a slight miss": (
        of(lambda x: x * (1 if x.is_contiguous() else 1 + 2e-11), ROWS),
        LAYOUT,
        "declare a tolerance",
        "contiguous()",
    ),
    "-1": (of(lambda x: x.reshape(len(x), -1), ROWS), "empty_batch", "in place of -1", "reduction"),
    "a reduction": (of(lambda x: x - x.max(), ROWS), "empty_batch", "reduction", "-1"),
    "an index": (of(lambda x: x - x[0], ROWS), "empty_batch", "Return early", "-1"),
    "a hook": (around(hooked(), called, ROWS), "grad", "a hook", "Correct"),
    "a kink": (of(lambda x: (x - 1).relu(), torch.ones(ROWS)), "grad", "a kink", "hook"),
    "global state": (of(drifts, ROWS), "grad", "global state", "hook"),
    "state in eval": (of(drifts, ROWS), "deterministic_in_eval", "outside the module", "training"),
    "a list": (of(appends, ROWS, []), "inputs_untouched", "an item", "+="),
    "two dtypes": (of(lambda x: x @ torch.ones(4), ROWS), "forward", "dtype=x.dtype", "device"),
    "an index's dtype": (of(lambda x: x.gather(1, x), ROWS), "forward", "at that line", "x.dtype"),
    "a keyword": (of(lambda x: x.relu(dtype=1), ROWS), "forward", "at that line", "x.dtype"),
    "a lock": (Case(Holds, (threading.Lock,), inputs=[ROWS]), "copies", "__getstate__", "lambda"),
    "printing": (Case(Misprints, inputs=[ROWS]), "repr", "at that line", "__init__"),
}


@pytest.mark.parametrize("kind", FITS)
def test_the_cure_fits_the_fault(kind):
    case, name, fitting, unfitting = FITS[kind]
    report = check(replace(case, dtypes=torch.float64), checks=name, backends="cpu")
    [cure] = [finding.cure for finding in (*report.failures, *report.advisories)]
    assert fitting in cure and unfitting not in cure


def test_an_infinity_that_ordinary_inputs_give_too_is_no_overflow():
    def bucketed(x):
        buckets = torch.arange(4.0, device=x.device).log().clamp(min=0).to(x.dtype)
        return (x * x).sqrt() + buckets

    [advisory] = check(of(bucketed, ROWS), checks="half_overflow", backends="cpu").advisories
    assert "overflows in mul()" in advisory.message and "x * x" in advisory.line


def test_a_line_is_not_that_of_another_packages_wrapper():
    def mistaken(x):
        return x @ x

    names = {"__name__": "hub.layers", "__package__": "hub", "function": mistaken}
    exec("def forward(self, x): return function(x)", names)
    wrapper = type("Wrapper", (nn.Module,), {"forward": names["forward"]})()
    case = around(wrapper, called, ROWS, dtypes=torch.float32)
    [failure] = check(case, checks="forward", backends="cpu").failures
    assert "x @ x" in failure.line
