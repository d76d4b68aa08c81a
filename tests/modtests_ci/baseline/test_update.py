"""From a run to entries, and what those cover."""

import itertools
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modtests_ci.baseline.entries import Baseline, sight
from modtests_ci.baseline.evidence import Evidence
from modtests_ci.baseline.file import render
from modtests_ci.baseline.update import review, update
from modtests_ci.records.finding import Finding, raised_from
from modtests_ci.records.journal import Attempt
from modtests_ci.records.plan import AXES
from tests.modtests_ci.report.helpers import result, summary_of

NOWHERE = Path("no such folder")
WRONG = Finding("failure", "It differs.", check="any", wrong_values=True, echoes=("forward",))


def raising(error, **fields):
    return Finding("failure", raised=raised_from(error), check="any", **fields)


def lacking(operator):
    return raising(RuntimeError(f"Could not run '{operator}' with arguments from the 'X' backend"))


def cell(module, check="forward", dtype="float32", mode="train", found=None, backend="npu"):
    axes = dict(zip(AXES, (module, check, backend, dtype, mode), strict=True))
    return plain(f"t.py::test[{'-'.join(axes.values())}]", found, axes=axes, backend=backend)


def plain(id, found=None, **fields):
    attempt = Attempt("failed", 0, "x", findings=(found,)) if found else Attempt("passed", 0, "")
    return result(id, attempt.outcome, attempts=(attempt,), **fields)


def evidence(tests, old, root=NOWHERE, **run):
    return Evidence(summary_of(*tests, **run), old, root)


def written(tests, old=(), keep=False, **run):
    return update(old, evidence(tests, old, **run), keep).entries


def notes(entries, tests, **run):
    return [note.message for note in review(entries, evidence(tests, entries, **run))]


def covers(entries, test, finding=None):
    finding = finding or test.attempts[-1].findings[0]
    return any(Baseline(entries).known(sight(test.id, test.backend, test.axes, finding)))


def module(name, found=None, dtypes=("float16", "float32")):
    """As in the catalogue, some checks have only one dtype or mode."""
    places = [
        *itertools.product(("forward", "sizes", "layouts"), dtypes, ("train", "eval")),
        *itertools.product(("to",), dtypes, ("train",)),
        *itertools.product(("copies",), dtypes[-1:], ("train",)),
    ]
    return [cell(name, *place, found) for place in places]


def test_thousands_of_cells_take_an_entry_an_operator_and_a_line_a_module():
    tests = [t for n in range(330) for t in module(f"M{n}", lacking(f"aten::op{n % 150}"))]
    entries = written(tests)
    assert (len(tests), len(entries)) == (4_950, 150)
    assert render(entries).count("module =") == 330
    assert all(covers(entries, test) for test in tests[::97])


FAULTS = st.sampled_from([None, None, WRONG, lacking("aten::a"), raising(ValueError("no"))])
RUNS = st.lists(FAULTS, min_size=30, max_size=30).map(
    lambda faults: [
        plain(test.id, fault, axes=test.axes, backend="npu")
        for test, fault in zip([*module("A"), *module("B")], faults, strict=True)
    ]
)


@settings(max_examples=40)
@given(RUNS, RUNS, st.sets(st.integers(0, 29)))
def test_each_test_is_covered_for_just_the_error_of_its_last_run(first, second, chosen):
    old = written(first)
    new = written([second[at] for at in chosen], old, filters=("-k some",))
    whole = written(second, new)
    for at, (before, after) in enumerate(zip(first, second, strict=True)):
        for entries, last in (
            (old, before),
            (new, after if at in chosen else before),
            (whole, after),
        ):
            for fault in WRONG, lacking("aten::a"), raising(ValueError("no")):
                assert covers(entries, last, fault) == (fault in last.attempts[-1].findings)
    assert written(second, whole) == whole
    assert notes(whole, second) == []
    assert written([*module("A"), *module("B")], whole) == []


def test_wrong_values_are_a_cause_in_each_module_and_an_error_is_one_in_all():
    error = raising(ValueError("no"))
    tests = [*module("A", WRONG), *module("B", WRONG), *module("C", error), *module("D", error)]
    assert (
        sorted(entry.error for entry in written(tests)) == ["ValueError: no"] + ["wrong values"] * 2
    )


def test_a_variation_is_covered_wherever_another_seed_finds_it_and_no_further():
    at_a_size = Finding(
        "failure", "With width 513", check="x", wrong_values=True, varies=("sizes",)
    )
    entries = written([cell("A", "sizes", found=at_a_size)])
    assert covers(entries, cell("A", "layouts", "float16", "eval"), at_a_size)
    in_a_layout = Finding("failure", check="x", wrong_values=True, varies=("layouts",))
    assert not covers(entries, cell("A", "layouts"), in_a_layout)
    assert not covers(entries, cell("A", "forward"), WRONG)
    assert not covers(entries, cell("B", "sizes"), at_a_size)
    error = raising(ValueError("no"), varies=("sizes",))
    assert not covers(entries, cell("A", "sizes"), error)

    elsewhere = [cell("A", "sizes"), cell("A", "values", "float16", found=at_a_size)]
    assert written(elsewhere, entries) == entries
    both = written([cell("A", "sizes", found=error)], entries)
    assert len(both) == 2, "the other error may only have come first"
    assert written([cell("A", "sizes")], both) == []


def test_only_the_cell_and_the_search_that_found_a_variation_can_drop_it():
    at_a_size = Finding("failure", check="x", wrong_values=True, varies=("sizes",))
    entries = written([cell("A", "values", found=at_a_size)], seed=7, slow=True)
    assert 'varied = "sizes", seed = 7, slow = true' in render(entries)
    passing = [cell("A", "sizes"), cell("A", "values")]
    for run in ({"seed": 0, "slow": True}, {"seed": 7}):
        assert written(passing, entries, **run) == entries
        (note,) = notes(entries, passing, **run)
        assert note.endswith("run with `--seed 7 --slow`.")
    assert written(passing[:1], entries, seed=7, slow=True, filters=("--check sizes",)) == entries
    assert written(passing, entries, seed=7, slow=True) == []


def test_garbage_covers_what_luck_decides_for_as_long_as_forward_is_wrong():
    unsteady = Finding("failure", "Called again, it differs.", check="x", wrong_values=True)
    forward, again = cell("A", found=WRONG), cell("A", "again", found=unsteady)
    wrong_formula = written([forward, cell("A", "values", found=WRONG)])
    assert not covers(wrong_formula, again)

    garbage = written([forward, again], wrong_formula)
    assert render(written([forward, again])).count("module =") == 1
    assert written([forward, cell("A", "again")], garbage) == garbage
    other = cell("A", "copies", mode="eval")
    assert covers(garbage, other, unsteady)
    assert covers(garbage, other, Finding("failure", check="x", cause="not finite"))
    assert not covers(garbage, other, Finding("failure", check="x", cause="writes its input"))
    assert not covers(garbage, other, raising(ValueError("no")))
    assert not covers(garbage, cell("A", "copies", "float16"), unsteady)
    assert not covers(garbage, cell("B", "copies"), unsteady)

    cured = written([cell("A"), again], garbage)
    assert covers(cured, again)
    assert not covers(cured, forward)
    assert not covers(cured, other, unsteady)


def test_what_no_longer_fails_is_a_note_and_is_dropped_unless_kept():
    old = written([*module("A", WRONG), *module("B", lacking("mm")), *module("C", lacking("mm"))])
    old = [replace(entry, reason="mine") for entry in old]
    run = [*module("A"), *module("B"), *module("C", lacking("mm"))]
    stale, partly = notes(old, run)
    assert '"wrong values" in A on npu no longer fails' in stale
    assert '"missing operator mm" in B on npu' in partly
    (entry,) = written([*run, *module("D", lacking("mm"))], old)
    assert entry.reason == "mine"
    assert {place.module for place in entry.places} == {"C", "D"}
    assert written(run, old, keep=True) == old


@pytest.mark.parametrize("outcome", ["skipped", "missing", "flaky", "xfailed", "failed"])
def test_a_test_that_did_not_show_what_it_does_keeps_its_entry(outcome):
    old = written([plain("t.py::test", raising(KeyError("a")))])
    assert written([result("t.py::test", outcome)], old) == old


@pytest.mark.parametrize(
    ("tests", "run"),
    [
        ([cell("A", backend="cpu")], {}),
        (module("B"), {"filters": ("--module B",)}),
        (module("B"), {"filters": ("-k B",)}),
        (module("B"), {"scope": "shard npu-1 of 2 alone"}),
        (module("B"), {"is_rerun": True}),
        ([plain("other.py::test", backend="npu")], {}),
    ],
)
def test_a_run_that_leaves_tests_out_says_nothing_of_them(tests, run):
    old = written([*module("A", WRONG), plain("t.py::f", raising(KeyError()), backend="npu")])
    assert (written(tests, old, **run), notes(old, tests, **run)) == (old, [])


def test_a_run_of_one_dtype_leaves_the_others_covered():
    old = written(module("A", WRONG))
    new = written(module("A", dtypes=("float32",)), old, filters=("--dtype float32",))
    assert [covers(new, cell("A", dtype=d), WRONG) for d in ("float16", "float32")] == [True, False]


def test_a_whole_run_shows_that_a_module_a_test_or_a_file_is_gone(tmp_path):
    error = raising(KeyError())
    ids = ("t.py::f", "deleted.py::f", "not_collected.py::f", "installed/t.py::f")
    old = written([*module("A", WRONG), *(plain(id, error, backend="npu") for id in ids)])
    (tmp_path / "not_collected.py").touch()
    (entry,) = written(module("B"), old, root=tmp_path)
    assert entry.places == {"not_collected.py::f", "installed/t.py::f"}


def test_a_wildcard_that_the_user_put_in_an_error_is_honoured_and_kept():
    (entry,) = written([plain("t", raising(KeyError("xyz")))])
    edited = [replace(entry, error="KeyError: '<any>'")]
    assert written([plain("t", raising(KeyError("abc")))], edited) == edited
    assert not covers(edited, plain("t", raising(ValueError("abc"))))
