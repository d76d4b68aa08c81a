"""`modtests compare`, on folders as the runner and earlier releases write them."""

import itertools
import json
import shutil
from pathlib import Path

import msgspec
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from modtests.cli.compare import compare as command
from modtests_ci.comparison.compare import compare
from modtests_ci.comparison.snapshot import snapshot_of
from modtests_ci.errors import UsageError
from modtests_ci.merge import merge
from modtests_ci.records.changes import KINDS, Extent, Setting
from modtests_ci.records.finding import Finding, Raised
from modtests_ci.records.journal import Collected
from modtests_ci.records.plan import PlanError, Selection
from modtests_ci.records.summary import Result
from modtests_ci.report import write_reports
from tests.modtests_ci.merge.helpers import attempt, case, make_plan, write_junit, write_run

SAMPLES = Path(__file__).parents[1] / "formats/1"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Writes a run with these results, and its reports."""
    monkeypatch.chdir(tmp_path)
    numbers = itertools.count()

    def written(results, backend="cpu", events=(), reports=True, **fields):
        plan = make_plan({f"{backend}-1": list(results)}, **fields)
        out = write_run(tmp_path / str(next(numbers)), plan, results, events=events)
        if reports:
            write_reports(merge([out]), out)
        return out

    return written


def call(*words):
    result = CliRunner().invoke(
        command, [*map(str, words)], standalone_mode=False, catch_exceptions=False
    )
    return result.return_value, result


def lists(*words):
    status, result = call(*words, "--json")
    found = json.loads(result.stdout)
    assert list(found)[: len(KINDS)] == list(KINDS)
    return status, {kind: ids for kind, ids in found.items() if ids}


def text(*words):
    return call(*words)[1].stdout


def failure(message):
    return [attempt("F", message)]


def raising(*errors, line="t.py:1: f()", **fields):
    raised = [Raised((name,), text) for name, _, text in (e.partition(": ") for e in errors)]
    findings = tuple(Finding("failure", raised=(each,), line=line, **fields) for each in raised)
    return [attempt("F", errors[0], findings=findings)]


@pytest.mark.parametrize(
    ("before", "now", "kind"),
    [
        *[(before, "F", "broken") for before in ("p", "Fp", "s", "x")],
        *[("p", now, "broken") for now in "ECT"],
        *[(before, "p", "fixed") for before in "Fx"],
        *[(before, now, "newly_skipped") for before in "pF" for now in "sx"],
        *[(before, now, "missing") for before, now in (("F", ""), ("", "F"), ("p", ""), ("", "p"))],
        *[(*pair, None) for pair in (("p", "Fp"), ("Fp", "p"), ("F", "Fp"), "sp", "sx", "FF")],
    ],
)
def test_each_change_of_outcome(folder, before, now, kind):
    status, found = lists(folder({"t": before, "u": "p"}), folder({"t": now, "u": "p"}))
    assert found == ({kind: ["t"]} if kind else {})
    assert status == {"broken": 1, "missing": 3}.get(kind, 0)


def test_gone_and_added_in_every_format(folder):
    old, new = folder({"t": "p", "a<b>|": "p"}), folder({"t": "p", "new": "F"})
    assert lists(old, new) == (0, {"gone": ["a<b>|"], "added": ["new"]})
    assert "From old to new: 1 gone, 1 added (1 failing)." in text(old, new)
    assert "### Gone\n\n`a<b>|` on cpu" in text(old, new, "--markdown")
    assert "no change in 2 tests" in text(old, old)


@pytest.mark.parametrize(
    ("before", "now", "is_other"),
    [
        (failure("ValueError: 3 at 0x7f12"), failure("ValueError: 41 at 0x7fff"), False),
        (failure("OSError: no /tmp/a-1/x.pt"), failure("OSError: no /var/b/x.pt"), False),
        (failure("assert 'a' == 'b'"), failure("assert 'c' == 'b'"), False),
        (failure("ValueError: too big"), failure("TypeError: too big"), True),
        (failure("ValueError: too big"), failure("ValueError: no grad"), True),
        (failure("ValueError: too big"), [attempt("T", "Timeout after 3 s")], True),
        ([attempt("T", "Timeout after 9 s")], [attempt("T", "Timeout after 3 s")], False),
        (raising("KeyError: a"), raising("KeyError: a", line="t.py:90: f()"), False),
        (raising("AssertionError"), raising("AssertionError", line="t.py:1: g()"), True),
        (raising("KeyError: a", "OSError: b"), raising("OSError: b"), False),
        (raising("OSError: b"), raising("OSError: b", "KeyError: a"), True),
        # The first release wrote no findings, and worded a cell's message otherwise.
        (failure("KeyError: a"), raising("KeyError: a"), False),
        (failure("KeyError: a"), raising("OSError: b"), True),
        (failure("Linear(4) on (3, 4): KeyError"), raising("KeyError: a", check="grad"), False),
    ],
)
def test_another_error_is_told_from_another_wording(folder, before, now, is_other):
    found = lists(folder({"t": before}), folder({"t": now}))
    assert found == (0, {"changed_cause": ["t"]} if is_other else {})


@pytest.mark.parametrize(
    "narrowing",
    [
        {"filters": ("-k t",)},
        {"backend_filters": {"cpu": ("tests/a.py",)}},
        {"selection": Selection(("-k", "t"))},  # The first release recorded no filters.
        {"selection": Selection(("tests/a.py",))},
        {"selection": Selection(dtypes=("float32",))},
        {"selection": Selection(builtin=True)},
    ],
)
def test_what_a_narrowed_run_lacks_is_not_gone_unless_both_are_narrowed_alike(folder, narrowing):
    whole, part = folder({"t": "p", "u": "p"}), folder({"t": "p"}, **narrowing)
    assert lists(whole, part) == lists(part, whole) == (0, {})
    assert "1 test of the old run that the new one was not asked for" in text(whole, part)
    assert lists(folder({"t": "p", "u": "p"}, **narrowing), part) == (0, {"gone": ["u"]})


@pytest.mark.parametrize("option", ["slow", "builtin"])
def test_the_option_that_left_tests_out_is_named(folder, option):
    wider = folder({"t": "p", "u": "p"}, selection=Selection(**{option: True}))
    assert f"was not asked for (without --{option})." in text(wider, folder({"t": "p"}))


def test_the_same_arguments_select_alike_in_every_release(folder):
    selection = Selection(("-k", "t"))
    old = folder({"t": "p", "tt": "p"}, selection=selection)
    new = folder({"t": "p", "t3": "p"}, selection=selection, backend_filters={"cpu": ("-k t",)})
    assert lists(old, new) == (0, {"gone": ["tt"], "added": ["t3"]})


def test_slow_checks_and_last_failures_are_not_gone(folder):
    slow = folder({"t": "p", "u": "p"}, selection=Selection(slow=True))
    assert lists(slow, folder({"t": "p"})) == (0, {})
    failed = {"filters": ("--lf",)}
    assert lists(folder({"t": "F", "u": "F"}, **failed), folder({"t": "F"}, **failed)) == (0, {})


def test_tests_that_could_not_be_collected_are_missing(folder):
    old = folder({"a.py::t": "p", "b.py::t": "F"})
    new = folder({"a.py::t": "p"}, errors=(PlanError("cpu", "Cannot collect b.py: oops"),))
    assert lists(old, new) == lists(new, old) == (3, {"missing": ["b.py::t"]})
    assert "In the new run: Cannot collect b.py: oops" in text(old, new)


def test_a_file_that_skips_itself_has_newly_skipped_tests(folder, tmp_path):
    skipped = [Collected(skipped_files={"b.py": "no onnx"})]
    old, new = folder({"a.py::t": "p", "b.py::t": "p"}), folder({"a.py::t": "p"}, events=skipped)
    assert (lists(old, new), lists(new, old)) == ((0, {"newly_skipped": ["b.py::t"]}), (0, {}))
    assert "now skipped (no onnx)" in text(old, new)
    suite = {"suite": "name='pytest'"}
    old = write_junit(tmp_path / "old.xml", case("t"), case("t", classname="b.Class"), **suite)
    new = write_junit(tmp_path / "new.xml", case("t"), case("b", "<skipped/>", ""), **suite)
    assert lists(old, new) == (0, {"newly_skipped": ["b.Class::t"]})
    error = "<error message='collection failure'/>"
    new = write_junit(tmp_path / "new.xml", case("b", error, ""), **suite)
    assert lists(old, new) == (3, {"added": ["b"], "missing": ["c::t", "b.Class::t"]})


@pytest.mark.parametrize(
    ("on_cpu", "on_other"),
    [
        ("t.py::test[Linear-cpu_gpu_parity-cpu-f32]", "t.py::test[Linear-cpu_gpu_parity-rocm-f32]"),
        ("t.py::test[cpu]", "t.py::test[cuda:0]"),
        ("t.py::TestAddCPU::test_add_cpu_float32", "t.py::TestAddCUDA::test_add_cuda_float32"),
        ("t.py::test_plain", "t.py::test_plain"),
    ],
)
def test_two_backends_are_matched_whatever_their_ids(folder, on_cpu, on_other):
    old, new = folder({on_cpu: "p"}), folder({on_other: "F"}, backend="rocm")
    assert lists(old, new) == (1, {"broken": [on_other]})


def test_a_device_within_a_word_or_an_error_is_no_difference(folder):
    old = folder({"test_simple": "p", "t[cpu]": failure("KeyError: not on cpu")})
    new = folder({"test_cpuple": "p", "t[sim]": failure("KeyError: not on sim")}, backend="sim")
    assert lists(old, new) == (0, {"gone": ["test_simple"], "added": ["test_cpuple"]})


def test_backends_and_variants_are_paired_or_chosen(folder, tmp_path):
    plan = make_plan({"cpu-1": ["t[cpu]"], "sim-1": ["t[sim]"]})
    both = write_run(tmp_path / "both", plan, {"t[sim]": "F"})
    assert lists(both, both) == (0, {})
    assert lists(both, both, "--backend=cpu", "--backend=SIM") == (1, {"broken": ["t[sim]"]})
    newer = folder({"t[cpu]": "F"}, variant="torch2.14")
    assert lists(both, newer) == (1, {"broken": ["t[cpu]"]})
    assert "only the old run has it: sim" in text(both, newer)
    with pytest.raises(UsageError, match="has cpu and sim, and the new one cuda"):
        call(both, folder({"t[cuda]": "p"}, backend="cuda"))
    with pytest.raises(UsageError, match=r"no backend 'sin'\. Did you mean sim"):
        call(both, both, "--backend=sin")


def only(*names):
    def harm(out):
        for path in out.iterdir():
            if path.name not in names:
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    return harm


def nest(out):
    only("summary.json")(out)
    (out / "artifact").mkdir()
    (out / "summary.json").rename(out / "artifact/summary.json")


def cut_summary(out):
    (out / "summary.json").write_bytes((out / "summary.json").read_bytes()[:100])


def resave(out):
    path = out / "summary.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()), indent=1), "utf-8-sig", None, "\r\n")


def as_first_release(out):
    summary = json.loads((out / "summary.json").read_bytes())
    del summary["settings"]
    (out / "summary.json").write_text(json.dumps(summary))


@pytest.mark.parametrize(
    "harms",
    [
        [only("summary.json")],
        [only("shards")],
        [only("junit.xml")],
        [nest],
        [cut_summary],
        [cut_summary, only("summary.json", "junit.xml")],
        [resave, only("summary.json")],
        [as_first_release],
        [as_first_release, only("summary.json")],
    ],
)
def test_any_part_of_a_folder_that_has_the_results_will_do(folder, harms):
    old, new = folder({"t": "p", "u": "p"}), folder({"t": "F", "v": "p"})
    for harm, out in itertools.product(harms, (old, new)):
        harm(out)
    before = sorted(new.rglob("*"))
    assert lists(old, new) == (1, {"broken": ["t"], "gone": ["u"], "added": ["v"]})
    assert sorted(new.rglob("*")) == before


def test_a_lost_or_cut_shard_is_neither_fixed_nor_gone(folder, tmp_path):
    plan = make_plan({"cpu-1": ["t"], "cpu-2": ["u"], "cpu-3": ["v"]})
    old = write_run(tmp_path / "old", plan, {"u": "F", "v": "F"})
    new = write_run(tmp_path / "new", plan)
    shutil.rmtree(new / "shards/cpu-2")
    (new / "shards/cpu-3/results.jsonl").write_text("{")
    assert lists(old, new) == lists(old, new / "shards/cpu-1") == (3, {"missing": ["u", "v"]})
    write_reports(merge([new], only_shard="cpu-1"), tmp_path / "alone")
    assert lists(old, tmp_path / "alone")[1] == {}


def test_the_first_release_s_folder(folder):
    status, found = lists(SAMPLES, SAMPLES)
    assert (status, list(found)) == (3, ["missing"])
    new = folder({"test_net.py::test_forward[Linear]": "F", "test_net.py::test_grad[Linear]": "p"})
    status, found = lists(SAMPLES, new)
    assert (status, *map(len, found.values())) == (1, 1, 1, 6)


def test_what_holds_no_results_is_refused(folder, tmp_path):
    good, cut = folder({"t": "p"}), folder({"t": "p"})
    cut_summary(cut), only("summary.json")(cut)
    newer = folder({"t": "p"})
    (newer / "summary.json").write_text('{"format": 9}')
    (tmp_path / "empty").mkdir(), (tmp_path / "a.zip").touch()
    for path, words in {
        "absent": "There is nothing at",
        "empty": "Found no test",
        "a.zip": "Unpack it",
        cut: "summary.json is damaged",
        newer: "has format 9",
    }.items():
        with pytest.raises(UsageError, match=words):
            call(good, path)


OUTCOMES = st.sampled_from(["passed", "failed", "flaky", "skipped", "xfailed", "missing"])
RUNS = st.dictionaries(st.sampled_from("abcdef"), OUTCOMES)
EXTENTS = st.builds(Extent, filters=st.sampled_from([(), ("-k a",), None]), lost=st.booleans())


@given(RUNS, RUNS, EXTENTS, EXTENTS)
def test_no_test_stands_twice_or_drops_out_of_the_count(before, now, old_extent, new_extent):
    old, new = (
        snapshot_of(
            Setting("cpu", "", extent=extent),
            [Result(test, "cpu", "", "", outcome, {}, ()) for test, outcome in run.items()],
        )
        for run, extent in ((before, old_extent), (now, new_extent))
    )
    changes = msgspec.structs.asdict(compare(old, new))
    listed = [change.id for kind in (*KINDS, "missing") for change in changes[kind]]
    assert len(listed) == len(set(listed))
    one_sided = before.keys() ^ now.keys()
    assert len(one_sided & set(listed)) + sum(changes["unselected"]) == len(one_sided)
    assert all(now[change.id] == "passed" for change in changes["fixed"])
