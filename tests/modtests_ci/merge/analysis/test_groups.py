import itertools

import pytest

from modtests_ci.merge.analysis.groups import group_failures
from modtests_ci.records.summary import Result
from tests.modtests_ci.merge.helpers import attempt

MODULES = ("Conv1d", "Conv2d", "Conv3d", "Linear", "ReLU")


def matrix(error_of):
    """`error_of` gets a cell's axis values, and gives its error if it fails."""
    results = []
    for cell in itertools.product(
        ("cpu", "cuda"), MODULES, ("forward", "grad"), ("float32", "bfloat16"), ("train", "eval")
    ):
        axes = dict(zip(("device", "module", "check", "dtype", "mode"), cell, strict=True))
        error = error_of(set(cell), axes)
        results.append(result("-".join(cell), error and str(error), cell[0], axes))
    return results


def result(id, error=None, backend="cpu", axes=None):
    outcome, attempts = ("failed", attempt("F", error)) if error else ("passed", attempt("p"))
    return Result(id, backend, "", "", outcome, axes or {}, (attempts,))


def titles(results):
    return [group.title for group in group_failures(results)]


@pytest.mark.parametrize(
    ("fails", "title"),
    [
        (
            lambda c, axes: {"cuda", "bfloat16"} <= c and "Conv" in axes["module"],
            "12 failures: every bfloat16 cell of Conv1d, Conv2d and Conv3d on cuda; cpu passes",
        ),
        (lambda c, _: "bfloat16" in c, "40 failures: every bfloat16 cell; float32 passes"),
        (lambda c, _: {"ReLU", "grad"} <= c, "8 failures: every grad cell of ReLU"),
        (
            lambda c, _: {"Linear", "eval"} <= c,
            "8 failures: every cell of Linear in eval mode; train passes",
        ),
        (lambda c, _: "ReLU" not in c, "64 failures: every cell but for ReLU"),
        (lambda c, _: True, "80 failures: every cell"),
        (
            lambda c, _: {"ReLU", "grad"} <= c or {"Linear", "forward"} <= c,
            "16 failures: every forward cell of Linear, and every grad cell of ReLU",
        ),
        (
            lambda c, _: "ReLU" in c and len(c & {"cuda", "grad", "bfloat16", "eval"}) % 2,
            "8 failures: 8 of the 16 cells of ReLU",
        ),
    ],
)
def test_a_group_is_described_by_the_fewest_axis_values(fails, title):
    assert titles(matrix(fails)) == [title]


def test_another_backend_is_not_said_to_pass_when_it_fails_otherwise():
    def error_of(cell, _):
        return "ReLU" in cell and ("OutOfMemoryError" if "cuda" in cell else "TypeError")

    assert titles(matrix(error_of)) == [
        "8 failures: every cell of ReLU on cpu",
        "8 failures: every cell of ReLU on cuda",
    ]


def test_errors_that_name_their_own_cell_are_one_cause():
    def error_of(cell, axes):
        arguments = "3, kernel_size=(1, 2)" if "Conv2d" in cell else "8"
        return "grad" in cell and f"{axes['module']}({arguments}) is off in {axes['dtype']}"

    (group,) = group_failures(matrix(error_of))
    assert (group.title, group.cause) == (
        "40 failures: every grad cell",
        "<module> is off in <dtype>",
    )


def test_what_a_check_was_doing_when_it_met_the_error_makes_no_new_cause():
    def error_of(cell, axes):
        doing = "Called after .to(): " if "grad" in cell else ""
        call = f"{axes['module']}(4) on {'(2, 4)' if 'eval' in cell else 'zeros'}"
        return "cuda" in cell and f"AssertionError: {call}: {doing}NotImplementedError: no kernel"

    (group,) = group_failures(matrix(error_of))
    assert (group.title, group.cause) == (
        "40 failures: every cell on cuda; cpu passes",
        "NotImplementedError: no kernel",
    )


def test_the_inputs_of_a_cell_make_no_new_cause():
    def error_of(cell, axes):
        return f"{axes['module']}() on {'(2, 4), (3,)' if 'eval' in cell else 'zeros'}: it is off"

    assert titles(matrix(error_of)) == ["80 failures: every cell"]


def test_several_checks_are_named_after_the_cells():
    results = [
        result(check, check in ("to", "grad") and "Boom", axes={"module": "ReLU", "check": check})
        for check in ("grad", "to", "repr")
    ]
    assert titles(results) == ["2 failures: every cell in the checks grad and to"]


def test_five_hundred_failures_of_one_cause_are_one_group():
    results = [result("other", "KeyError: 'x'"), result("fine")]
    results += [result(f"t{n}", f"OSError: {n} at {hex(n * 977)}\nline {n}") for n in range(500)]
    large, small = group_failures(results)
    assert (large.title, small.title) == (
        "500 failures: OSError: N at N",
        "1 failure: KeyError: 'x'",
    )
    assert [results[index].id for index in large.members] == list(large.tests)


def test_tests_without_axes_are_told_apart_by_backend():
    results = [result("a"), result("b"), result("a", "Boom", "cuda"), result("b", None, "cuda")]
    assert titles(results) == ["1 failure: 1 of the 2 tests on cuda; cpu passes"]
