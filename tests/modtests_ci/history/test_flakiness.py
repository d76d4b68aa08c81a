import itertools

import pytest

from modtests_ci.history import durations, flaky_tests
from modtests_ci.history.timeline import wilson_interval
from modtests_ci.merge import merge
from modtests_ci.records.plan import Revision
from tests.modtests_ci.merge.helpers import (
    attempt,
    case,
    main,
    make_plan,
    notes,
    write_junit,
    write_run,
    write_shard,
)

BRANCH = Revision("pr", branch="feature")


@pytest.fixture
def history(tmp_path):
    return tmp_path / "state/history.db"


@pytest.fixture
def run(tmp_path, history):
    """Merges one run, in which test `t` has the given attempts, and gives the summary."""
    numbers = itertools.count()

    def merged(attempts, revision, backend="cpu", variant="", **options):
        results = attempts if isinstance(attempts, dict) else {"t": attempts}
        revision = main(revision) if isinstance(revision, str) else revision
        plan = make_plan({f"{backend}-1": list(results)}, revision=revision, variant=variant)
        out = write_run(tmp_path / str(next(numbers)), plan, results, **options)
        return merge([out], history=history)

    return merged


def rates(history):
    return [(test.id, test.flaky_runs, test.runs, test.recent) for test in flaky_tests(history)]


def test_flaky_within_a_run(run, history):
    run("p", "c1"), run("Fp", "c2"), run("s", "c3")
    assert rates(history) == [("t", 1, 2, "pks")]


def test_flaky_across_runs_of_the_same_code(run, history):
    run("FFF", "c1"), run("p", "c2")
    assert "failed on this same code before" in notes(run("p", "c1"))
    assert rates(history) == [("t", 1, 3, "Fpp")]


@pytest.mark.parametrize(
    "second",
    [
        {"revision": "c2"},
        {"revision": main("c1", changes="edited")},
        {"revision": "c1", "torch": "2.12"},
        {"revision": "c1", "backend": "cuda"},
        {"revision": "c1", "variant": "py3.13"},
    ],
    ids=lambda second: list(second)[-1],
)
def test_a_failure_and_a_pass_on_different_code_are_not_flaky(run, history, second):
    run("F", "c1"), run("p", **second)
    assert rates(history) == []


def test_runs_of_unknown_code_are_never_the_same_code(run, history):
    run("F", Revision()), run("p", Revision())
    assert rates(history) == []


def test_a_rerun_job_stays_one_run(tmp_path, history):
    plan = make_plan({"cpu-1": ["t"], "cpu-2": ["u"]}, revision=main("c1"))
    write_run(tmp_path / "all", plan, {"t": "FF", "u": "Fp"})
    merge([tmp_path / "all"], history=history)
    write_shard(tmp_path / "all/again", plan, "cpu-1", job_attempt=2)
    merge([tmp_path / "all"], history=history)
    assert rates(history) == [("t", 1, 1, "k"), ("u", 1, 1, "k")]


def test_a_shard_that_is_run_again_in_place_keeps_its_earlier_failure(tmp_path, history):
    plan = make_plan({"cpu-1": ["t"], "cpu-2": ["u"]}, revision=main("c1"))
    merge([write_run(tmp_path / "out", plan, {"t": "F"})], history=history)
    write_shard(tmp_path / "out/shards/cpu-1", plan, "cpu-1")
    merge([tmp_path / "out"], history=history)
    assert rates(history) == [("t", 1, 1, "k")]


def test_junit_files_feed_history_under_the_given_commit(tmp_path, history):
    red = write_junit(tmp_path / "red.xml", case("t", "<failure/>"))
    green = write_junit(tmp_path / "green.xml", case("t"))
    merge([red], history=history, revision=main("c1"))
    merge([green], history=history, revision=main("c2"))
    assert rates(history) == []
    merge([green], history=history, revision=main("c2"), commit="c1")
    assert rates(history) == [("s::c::t", 1, 3, "Fpp")]


def test_empty_entries_before_a_failure_are_no_proof_of_a_pass(tmp_path, history):
    retried = write_junit(tmp_path / "r.xml", case("t"), case("t"), case("t", "<failure/>"))
    merge([retried], history=history, commit="c1")
    assert rates(history) == []


def test_frequent_flips_across_commits_are_only_a_suspicion(run, history):
    for number, mark in enumerate("pFpF"):
        run({"flips": mark, "flakes": "Fp" if number == 0 else "p"}, f"c{number}")
    assert [test.id for test in flaky_tests(history)] == ["flakes"]
    run({"flips": "p"}, "c4")
    listed = [(test.id, test.suspect, test.flaky_runs) for test in flaky_tests(history)]
    assert listed == [("flakes", False, 1), ("flips", True, 0)]
    past = run({"flips": "F"}, "c5").tests[0].track_record
    assert (past.status, past.suspect) == ("new", True)


def test_nothing_is_called_new_without_a_history(run):
    assert run("F", "c1").tests[0].track_record is None


def test_a_failure_is_new_or_already_failing_on_the_default_branch(run):
    run("F", "c0"), run("p", "c1")
    assert run("F", BRANCH).tests[0].track_record.status == "new"
    assert run("F", main("c1", changes="edited")).tests[0].track_record.status == "new"
    assert run("F", "c2").tests[0].track_record.status == "new"
    run("s", "c3"), run("F", "c4"), run("p", Revision("fix", branch="fix"))
    past = run("F", BRANCH).tests[0].track_record
    assert (past.status, past.since, past.recent) == ("already-failing", "c2", "FpFFFsFpF")
    run("p", "c5")
    assert run("F", BRANCH).tests[0].track_record.status == "new"


def test_outside_git_a_repeated_failure_is_not_new(run):
    run("F", main(""))
    past = run("F", main("")).tests[0].track_record
    assert (past.status, past.since) == ("already-failing", "")


def test_a_known_flaky_test_that_fails_every_attempt_fails_the_run(run):
    run("p", "c0")
    assert run("Fp", "c1").tests[0].track_record.status == "new"
    summary = run("FFF", BRANCH)
    past = summary.tests[0].track_record
    assert (summary.verdict, past.status) == ("failed", "known-flaky")
    assert (past.flaky_runs, past.runs, past.interval) == (1, 3, wilson_interval(1, 3))


def test_a_failure_on_code_that_has_passed_is_known_for_a_flake(run):
    run("p", "c1")
    assert run("F", "c1").tests[0].track_record.status == "known-flaky"
    assert run("F", BRANCH).tests[0].track_record.status == "known-flaky"


def test_the_interval_is_honest_about_few_runs():
    assert wilson_interval(1, 1) == pytest.approx((0.2065, 1.0), abs=1e-4)
    assert wilson_interval(10, 100) == pytest.approx((0.0552, 0.1744), abs=1e-4)
    assert wilson_interval(0, 0) == (0.0, 1.0)


def test_flaky_tests_are_ranked_by_what_they_cost(run, history):
    slow = [attempt("T", seconds=300), attempt("p")]
    run({"often": "Fp", "slow": slow}, "c1"), run({"often": "FFp", "slow": "F"}, "c2")
    costs = [(test.id, test.wasted_seconds) for test in flaky_tests(history)]
    assert costs == [("slow", 300), ("often", 3)]


def test_durations_follow_recent_runs_of_that_backend_and_variant(run, history):
    run({"t": [attempt("p", seconds=8)], "lost": ""}, "c1")
    run([attempt("F", seconds=300), attempt("p", seconds=4)], "c2")
    run([attempt("p", seconds=50)], "c2", backend="cuda")
    assert durations(history, "cpu") == {"t": 6}
    assert durations(history, "cuda") == {"t": 50}
    assert durations(history, "cpu", "other") == {}


def test_a_known_flaky_test_that_passes_has_its_history_and_a_mended_one_has_none(run):
    run({"flaky": "Fp", "mended": "FF", "sound": "p"}, "c1")
    flaky, mended, sound = run(dict.fromkeys(["flaky", "mended", "sound"], "p"), "c2").tests
    assert (
        flaky.track_record.status,
        flaky.track_record.recent,
        flaky.track_record.flaky_runs,
    ) == ("known-flaky", "kp", 1)
    assert (mended.track_record, sound.track_record) == (None, None)


def test_a_new_failure_is_its_groups_example(run):
    run({"old": "F", "new": "p"}, "c1")
    summary = run({"old": "F", "new": "F"}, "c2")
    assert [summary.tests[index].id for index in summary.groups[0].members] == ["new", "old"]
