"""Each way in which a provoked fault can cost more than its test, or show nothing."""

import pytest

from gpu_trial.judgement import PROVOCATIONS, objections
from modtests_ci.records.journal import Attempt
from modtests_ci.records.summary import Result

ASSERT, MEMORY = PROVOCATIONS
ERROR = "AcceleratorError: CUDA error: device-side assert triggered"


def result(name, started, *outcomes, error=ERROR):
    attempts = [Attempt(o, 0.0, error * (o != "passed"), started=started) for o in outcomes]
    outcome = outcomes[-1] if outcomes else "missing"
    return Result(f"f.py::T::test_{name}", "cuda", "", "cuda-1", outcome, {}, tuple(attempts))


CULPRIT, NEIGHBOUR = result("culprit", 1, "failed", "failed"), result("after", 2, "passed")


def test_a_fault_that_cost_one_test_meets_no_objection():
    assert objections(ASSERT, [CULPRIT, NEIGHBOUR], False, 3) == []
    hungry = result("culprit", 1, "failed", error="torch.OutOfMemoryError: CUDA out of memory.")
    assert objections(MEMORY, [hungry, NEIGHBOUR], False, 3) == []


@pytest.mark.parametrize(
    ("tests", "said"),
    [
        ([result("culprit", 1, "passed"), NEIGHBOUR], "the culprit did not fail"),
        ([NEIGHBOUR], "the culprit did not fail"),
        ([result("culprit", 1, "failed", error="NameError"), NEIGHBOUR], "error: NameError"),
        ([CULPRIT, result("after", 2, "failed", "passed")], "1 neighbour did not pass at once"),
        ([CULPRIT, NEIGHBOUR, result("before", 0)], "1 neighbour did not pass at once"),
        ([CULPRIT, result("after", 2, "skipped")], "1 neighbour did not pass at once"),
        ([CULPRIT, result("before", 0, "passed")], "no neighbour ran after the culprit"),
    ],
)
def test_any_other_result_meets_one(tests, said):
    (objection,) = objections(ASSERT, tests, False, 3)
    assert said in objection


def test_a_forgiven_victim_is_still_a_cost_and_a_harmless_fault_shows_nothing():
    forgiven, harmless = objections(ASSERT, [CULPRIT, NEIGHBOUR], True, 0)
    assert "forgiven" in forgiven
    assert "shows nothing" in harmless
