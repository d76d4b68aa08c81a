import shlex
import shutil
import tempfile
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modtests_ci.config import Config
from modtests_ci.merge import merge
from modtests_ci.records.journal import Collected, Explained, Explanation, Note, Problem, encode
from modtests_ci.records.plan import PlanError
from modtests_ci.report import write_reports
from tests.modtests_ci.merge.helpers import (
    case,
    errors,
    main,
    make_plan,
    notes,
    outcomes,
    write_junit,
    write_run,
    write_shard,
)

PLAN = make_plan({"cpu-1": ["a", "b"], "cpu-2": ["c", "d"]}, revision=main("c1"))


def test_a_whole_run_is_green(tmp_path):
    summary = merge([write_run(tmp_path, PLAN)])
    assert (summary.verdict, summary.counts.passed, summary.errors) == ("passed", 4, ())
    assert [(t.id, t.shard) for t in summary.tests][1:3] == [("b", "cpu-1"), ("c", "cpu-2")]
    assert [(s.state, s.tests, s.seconds) for s in summary.shards] == [("finished", 2, 1.0)] * 2
    assert (summary.revision.commit, summary.seed, summary.scope) == ("c1", 0, "")


@pytest.mark.parametrize(
    ("attempts", "outcome", "verdict"),
    [
        ("Fp", "flaky", "passed"),
        ("CTp", "flaky", "passed"),
        ("FFF", "failed", "failed"),
        ("pF", "failed", "failed"),
        ("Fs", "failed", "failed"),
        ("E", "failed", "failed"),
        ("T", "failed", "failed"),
        ("s", "skipped", "passed"),
        ("x", "xfailed", "passed"),
    ],
)
def test_attempts_decide_one_outcome(tmp_path, attempts, outcome, verdict):
    summary = merge([write_run(tmp_path, PLAN, {"a": attempts})])
    assert (summary.tests[0].outcome, summary.verdict) == (outcome, verdict)
    assert (len(summary.tests[0].attempts), summary.counts.total) == (len(attempts), 4)


def test_fail_on_flaky_says_why(tmp_path):
    summary = merge([write_run(tmp_path, PLAN, {"a": "Fp"})], fail_on_flaky=True)
    assert summary.verdict == "failed"
    assert "--fail-on-flaky" in errors(summary)


def test_one_shard_twice_and_another_never(tmp_path):
    shutil.copytree(write_shard(tmp_path / "x", PLAN, "cpu-1"), tmp_path / "deep/er/y")
    summary = merge([tmp_path])
    assert outcomes(summary) == {"a": "passed", "b": "passed", "c": "missing", "d": "missing"}
    assert len(summary.tests[0].attempts) == 1
    assert summary.verdict == "incomplete"
    assert [error.shard for error in summary.errors] == ["cpu-2"]


def test_the_fullest_copy_of_an_execution_is_read(tmp_path):
    write_run(tmp_path / "z", PLAN)
    early = shutil.copytree(tmp_path / "z/shards/cpu-1", tmp_path / "a") / "results.jsonl"
    early.write_bytes(b"".join(early.read_bytes().splitlines(keepends=True)[:2]))
    assert merge([tmp_path]).verdict == "passed"


@pytest.mark.parametrize(
    "harm",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"\n", b"\n\0\0\n", 1)),
        lambda path: path.write_bytes(path.read_bytes().replace(b'"format":1', b'"format":2')),
    ],
    ids=["absent", "empty", "cut off", "damaged line", "newer"],
)
def test_a_harmed_journal_is_incomplete_and_the_rest_is_reported(tmp_path, harm):
    harm(write_run(tmp_path, PLAN) / "shards/cpu-2/results.jsonl")
    summary = merge([tmp_path])
    assert summary.verdict == "incomplete"
    assert "cpu-2" in errors(summary)
    assert (outcomes(summary)["a"], summary.counts.total) == ("passed", 4)


def test_records_saved_on_windows_read_the_same(tmp_path):
    expected = merge([write_run(tmp_path, PLAN, {"a": "Fp"})])
    for path in tmp_path.rglob("*.json*"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert merge([tmp_path]) == expected


def test_an_interrupted_shard_is_incomplete_even_with_all_results(tmp_path):
    summary = merge([write_run(tmp_path, PLAN, end="interrupted")])
    assert (summary.verdict, summary.counts.passed) == ("incomplete", 4)
    assert "interrupted" in errors(summary)


def test_a_journal_without_its_plan_is_named(tmp_path):
    (write_shard(tmp_path, PLAN, "cpu-1") / "plan.json").unlink()
    summary = merge([tmp_path])
    assert summary.verdict == "incomplete"
    assert "shard cpu-1 of plan" in errors(summary)


def test_a_plan_that_lost_a_test_is_noticed(tmp_path):
    path = write_run(tmp_path, PLAN) / "plan.json"
    path.write_bytes(path.read_bytes().replace(b'"a",', b""))
    assert "differ" in errors(merge([tmp_path]))


def test_machines_that_plan_alike_may_differ_in_estimates_and_errors(tmp_path):
    slower = tuple(msgspec.structs.replace(shard, seconds=9.0) for shard in PLAN.shards)
    theirs = msgspec.structs.replace(PLAN, shards=slower, errors=(PlanError("cpu", "no scipy"),))
    write_shard(tmp_path / "1", PLAN, "cpu-1")
    write_shard(tmp_path / "2", theirs, "cpu-2")
    summary = merge([tmp_path])
    assert (summary.counts.passed, errors(summary)) == (4, "no scipy")


def test_shards_of_different_plans_are_refused_by_name(tmp_path):
    other = make_plan({"cpu-1": ["a", "c"], "cpu-2": ["b", "d"]})
    write_shard(tmp_path / "first", other, "cpu-1")
    write_shard(tmp_path / "second", PLAN, "cpu-2")
    summary = merge([tmp_path])
    assert (summary.verdict, summary.counts.total, summary.counts.missing) == ("incomplete", 4, 2)
    assert f"Refused cpu-1 in {tmp_path / 'first'}: of a different plan" in errors(summary)


def test_two_whole_runs_of_different_plans_are_not_green(tmp_path):
    write_run(tmp_path / "one", make_plan({"cpu-1": ["a"]}), {"a": "F"})
    write_run(tmp_path / "two", PLAN)
    assert merge([tmp_path]).verdict == "incomplete"


def test_a_workflow_that_is_rerun_whole_may_plan_anew(tmp_path):
    first = make_plan({"cpu-1": ["a", "b", "c", "d"]}, revision=main("c1"))
    write_run(tmp_path / "1", first, {"c": "FF"})
    write_run(tmp_path / "2", PLAN, job_attempt=2)
    summary = merge([tmp_path])
    assert (summary.verdict, outcomes(summary)["c"], summary.counts.total) == ("passed", "flaky", 4)


def test_shards_of_different_commits_are_not_green(tmp_path):
    write_shard(tmp_path / "1", PLAN, "cpu-1")
    write_shard(tmp_path / "2", PLAN, "cpu-2", revision=main("c2"))
    assert "cpu-1 on c1 and cpu-2 on c2" in errors(merge([tmp_path]))


def test_variants_and_backends_planned_apart_make_one_summary(tmp_path):
    write_run(tmp_path / "old", make_plan({"cpu-1": ["a"]}, variant="old"), {"a": "F"})
    write_run(tmp_path / "new", make_plan({"cpu-1": ["a"]}, variant="new"))
    write_run(tmp_path / "gpu", make_plan({"cuda-1": ["a"]}, variant="new"))
    summary = merge([tmp_path])
    assert summary.errors == ()
    assert {(t.backend, t.variant): t.outcome for t in summary.tests} == {
        ("cpu", "old"): "failed",
        ("cpu", "new"): "passed",
        ("cuda", "new"): "passed",
    }
    assert summary.tests[-1].command.endswith(f"--from {tmp_path.as_posix()} --variant old")


def test_a_command_names_its_variant_though_no_other_has_the_test(tmp_path):
    write_run(tmp_path / "1", make_plan({"cpu-1": ["a"]}), {"a": "F"})
    write_run(tmp_path / "2", make_plan({"cpu-1": ["b"]}, variant="new"))
    assert merge([tmp_path]).tests[0].command.endswith(" --variant ''")


def test_a_zip_is_named_as_one(tmp_path):
    (tmp_path / "Report.ZIP").write_bytes(b"PK")
    write_run(tmp_path / "unpacked.zip", PLAN)
    summary = merge(sorted(tmp_path.iterdir()))
    assert (summary.verdict, summary.counts.passed) == ("incomplete", 4)
    assert errors(summary).endswith("Report.ZIP is a zip archive. Unpack it, and name that folder.")


@pytest.mark.parametrize("names", [("a", "b"), ("b", "a")])
def test_the_newest_job_attempt_decides_whatever_its_name_or_clock(tmp_path, names):
    write_shard(tmp_path / names[0], PLAN, "cpu-1", job_attempt=2)
    problem = [Problem("coverage too low")]
    write_shard(tmp_path / names[1], PLAN, "cpu-1", {"a": "FF"}, events=problem, end=None)
    write_shard(tmp_path / "c", PLAN, "cpu-2")
    summary = merge([tmp_path])
    assert (summary.verdict, summary.counts.flaky, summary.counts.passed) == ("passed", 1, 3)
    assert [each.outcome for each in summary.tests[0].attempts] == ["failed", "failed", "passed"]
    assert notes(summary) == "An earlier attempt of cpu-1 failed: coverage too low"


def test_an_older_pass_does_not_stand_in_for_the_newest_attempt(tmp_path):
    write_run(tmp_path / "1", PLAN)
    write_shard(tmp_path / "2", PLAN, "cpu-1", {"a": "s"}, job_attempt=2, end=None)
    write_shard(tmp_path / "3", PLAN, "cpu-2", {"c": "F", "d": "p"}, job_attempt=2)
    expected = {"a": "skipped", "b": "missing", "c": "failed", "d": "passed"}
    assert outcomes(merge([tmp_path])) == expected


@pytest.mark.parametrize("change", [{"torch": "2.12"}, {"revision": main("c1", changes="x")}])
def test_a_failure_on_other_code_makes_nothing_flaky(tmp_path, change):
    write_shard(tmp_path / "before", PLAN, "cpu-1", {"a": "F", "b": "p"}, **change)
    summary = merge([tmp_path / "before", write_run(tmp_path / "after", PLAN)])
    assert summary.counts.passed == 4
    assert "Left out" in notes(summary)


def test_a_test_that_only_runners_collect_is_owed_by_one_shard(tmp_path):
    extra = [Collected(unplanned={"gpu": {"dtype": "float16"}})]
    adopter = PLAN.adopter("gpu", "cpu")
    write_run(tmp_path, PLAN, events=extra)
    assert outcomes(merge([tmp_path]))["gpu"] == "missing"

    results = dict.fromkeys((*adopter.tests, "gpu"), "p")
    write_shard(tmp_path / "shards" / adopter.id, PLAN, adopter.id, results, events=extra)
    summary = merge([tmp_path])
    (adopted,) = (test for test in summary.tests if test.id == "gpu")
    assert (summary.verdict, adopted.shard) == ("passed", adopter.id)
    assert adopted.axes == {"dtype": "float16"}
    assert "1 test that the planner did not: gpu" in notes(summary)


def test_a_test_that_only_the_planner_collects_is_missing_with_that_cause(tmp_path):
    write_run(tmp_path, PLAN)
    write_shard(
        tmp_path / "shards/cpu-1", PLAN, "cpu-1", {"b": "p"}, events=[Collected({}, ("a",))]
    )
    summary = merge([tmp_path])
    assert summary.verdict == "incomplete"
    assert "planner collected it and the runner did not" in summary.tests[0].reason


def test_a_result_for_another_shards_test_is_not_dropped_silently(tmp_path):
    write_run(tmp_path, PLAN)
    write_shard(tmp_path / "shards/cpu-1", PLAN, "cpu-1", {"a": "p", "b": "p", "c": "F"})
    summary = merge([tmp_path])
    assert (summary.verdict, summary.counts.total) == ("incomplete", 4)
    assert "cpu-1 ran c" in errors(summary)


def test_failures_outside_the_tests_fail_the_run(tmp_path):
    plan = make_plan({"cpu-1": ["a"]}, errors=(PlanError("cpu", "cannot import test_x.py"),))
    summary = merge([write_run(tmp_path, plan, events=[Problem("coverage"), Note("no retries")])])
    assert (summary.verdict, errors(summary)) == ("failed", "cannot import test_x.py\ncoverage")
    assert notes(summary) == "cpu-1: no retries"


def test_each_backend_must_really_run_a_test(tmp_path):
    plan = make_plan({"cpu-1": ["a"], "cuda-1": ["g"]})
    summary = merge([write_run(tmp_path, plan, {"g": "s"})])
    assert summary.verdict == "incomplete"
    assert errors(summary).startswith("No test ran on cuda: 1 skipped")


def test_one_shard_alone_says_so_and_may_be_empty_or_skipped(tmp_path):
    plan = make_plan({"cpu-1": ["a"], "cpu-2": ["b"], "cpu-3": []})
    for shard, results in (("cpu-2", {"b": "s"}), ("cpu-3", {})):
        folder = write_shard(tmp_path / shard, plan, shard, results)
        summary = merge([folder], only_shard=shard)
        assert (summary.verdict, summary.scope) == ("passed", f"shard {shard} of 3 alone")
        assert merge([folder]).verdict == "incomplete"
    assert "no shard cpu-9" in errors(merge([folder], only_shard="cpu-9"))


def test_an_empty_shard_that_never_reported_is_a_loss(tmp_path):
    plan = make_plan({"cpu-1": ["a"], "cpu-2": []})
    assert merge([write_shard(tmp_path, plan, "cpu-1")]).verdict == "incomplete"


def test_no_input_is_incomplete(tmp_path):
    for paths in ([], [tmp_path], [tmp_path / "absent"], [tmp_path / "*.xml"]):
        assert merge(paths).verdict == "incomplete"
    run = write_run(tmp_path, PLAN)
    assert merge([run, tmp_path / "absent"]).verdict == "incomplete"
    summary = merge([run], problems=["the cuda plan failed"])
    assert (summary.verdict, errors(summary)) == ("incomplete", "the cuda plan failed")


def test_our_outputs_and_reruns_are_not_read_and_other_junit_is(tmp_path):
    write_run(tmp_path, PLAN)
    write_reports(merge([], problems=["of an older run"]), tmp_path)
    shard = tmp_path / "shards/cpu-1"
    write_reports(merge([shard], only_shard="cpu-1"), shard)
    write_run(tmp_path / ".modtests/reruns/1", make_plan({"cpu-1": ["a"]}))
    summary = merge([tmp_path])
    assert (summary.verdict, summary.counts.total) == ("passed", 4)
    write_junit(tmp_path / "junit.xml", case("other", "<failure/>"))
    assert merge([tmp_path]).counts.failed == 1


def test_a_folder_that_links_to_itself_is_searched_once(tmp_path):
    (write_run(tmp_path, PLAN) / "shards/loop").symlink_to(tmp_path)
    assert merge([tmp_path]).counts.passed == 4


def test_commands_survive_a_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    odd = 't.py::test[it\'s $(a) "b"; `c` ::d]'
    out = write_run(Path("test-results"), make_plan({"cpu-1": [odd, "b"]}), {odd: "F"})
    for paths in ([out], [out.absolute()], [out / "plan.json", out / "shards/cpu-1/results.jsonl"]):
        failed, passed = merge(paths).tests
        assert shlex.split(failed.command) == ["modtests", "rerun", "--test", odd]
        assert passed.command == ""
    assert merge([out], config=Config(out="other")).tests[0].command.endswith("--from test-results")

    write_run(Path("my run"), make_plan({"cpu-1": ["a"], "sim-1": ["a"]}), {"a": "Fp"})
    command = merge(["my run"]).tests[1].command
    assert command == "modtests rerun --test a --from 'my run' --shard sim-1"


def test_an_explanation_after_the_end_reaches_its_test(tmp_path):
    write_run(tmp_path, PLAN, {"a": "Fp"})
    with (tmp_path / "shards/cpu-1/results.jsonl").open("ab") as journal:
        journal.write(encode(Explained("a", Explanation("order", polluter="b"))))
    summary = merge([tmp_path])
    assert (summary.verdict, summary.tests[0].explanation.polluter) == ("passed", "b")


@settings(max_examples=150)
@given(
    suite=st.dictionaries(st.text(), st.sampled_from(["p", "p", "Fp", "s", "x"]), max_size=12),
    shards=st.integers(1, 5),
    data=st.data(),
)
def test_counts_add_up_and_a_loss_is_never_green(suite, shards, data):
    tests = list(suite)
    plan = make_plan({f"cpu-{n + 1}": tests[n::shards] for n in range(shards)})
    with tempfile.TemporaryDirectory() as scratch:
        out = write_run(Path(scratch), plan, suite)
        whole = merge([out])
        assert (whole.verdict == "passed") == any(each != "s" for each in suite.values())

        plans, lost = sorted(out.rglob("plan.json")), False
        for path in data.draw(st.lists(st.sampled_from(sorted(out.rglob("*.json*"))), unique=True)):
            text = path.read_bytes()
            lines = text.splitlines(keepends=True)
            harm = data.draw(st.sampled_from(["delete", "cut", "cut lines"]))
            if harm == "delete":
                path.unlink()
            elif harm == "cut":
                path.write_bytes(text[: data.draw(st.integers(0, len(text) - 2))])
            else:
                path.write_bytes(b"".join(lines[: data.draw(st.integers(0, len(lines) - 1))]))
            if path in plans:
                plans.remove(path)
            # One copy of the plan is enough, so deleting another loses nothing.
            lost |= path.name != "plan.json" or harm != "delete" or not plans
        summary = merge([out])

    total, *parts = msgspec.structs.astuple(summary.counts)
    assert total == sum(parts) == len(summary.tests)
    assert sorted(test.id for test in summary.tests) == (sorted(suite) if plans else [])
    assert summary.verdict != "passed" if lost else summary == whole


@pytest.mark.parametrize(("own_plan", "job_attempt"), [(True, 1), (True, 2), (False, 1)])
def test_one_newer_shard_of_another_plan_is_the_one_refused(tmp_path, own_plan, job_attempt):
    write_run(tmp_path, make_plan({f"cpu-{n}": [f"t{n}"] for n in (1, 2, 3)}), {"t2": "F"})
    if not own_plan:
        (tmp_path / "plan.json").unlink()
    write_shard(tmp_path / "a-stray", make_plan({"cpu-1": ["x"]}), "cpu-1", job_attempt=job_attempt)
    summary = merge([tmp_path])
    assert (summary.verdict, summary.counts.failed, summary.counts.passed) == ("failed", 1, 2)
    (refusal,) = summary.errors
    assert refusal.message.startswith(f"Refused cpu-1 in {tmp_path / 'a-stray'}")


def test_the_runs_own_plan_outweighs_more_shards_of_another(tmp_path):
    write_run(tmp_path, make_plan({"cpu-1": ["mine"]}), {"mine": "F"})
    for shard in PLAN.shards:
        write_shard(tmp_path / "elsewhere" / shard.id, PLAN, shard.id)
    assert outcomes(merge([tmp_path])) == {"mine": "failed"}
