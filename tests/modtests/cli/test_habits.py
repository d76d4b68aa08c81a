"""What a user of pytest types without thinking."""

import shlex

import pytest

from tests.modtests_ci.run.helpers import attempts, counts, outcomes, results, suite

SUITE = """
def test_a_flaky(): assert not first_time("flaky")
def test_b_quarantined(): assert 0

@pytest.mark.parametrize("n", range(10, 30))
def test_c(n): assert n % 2
"""
QUARANTINE = """
[[tool.modtests.quarantine]]
test = "*quarantined"
reason = "known"
until = 2999-01-01
"""


@pytest.mark.parametrize(("options", "failed"), [("-x", 1), ("--shards 3 -- --maxfail=4", 4)])
def test_maxfail_counts_final_failures_and_the_rest_are_missing(project, options, failed):
    suite(project, SUITE)
    project.write("pyproject.toml", QUARANTINE)
    project.modtests("run", "--workers", 1, "--retries", 1, *options.split(), exit=1)
    tests = results(project).values()
    assert [attempts(t) for t in tests if t["outcome"] == "failed"] == [["failed"] * 2] * failed
    assert counts(project)["flaky"] == counts(project)["quarantined"] == 1
    assert {"--maxfail" in test["reason"] for test in tests if not test["attempts"]} == {True}


def test_a_plan_keeps_maxfail_for_its_shards_and_a_resume_may_lift_it(project):
    suite(project, SUITE)
    project.modtests("plan", "--maxfail", 2, "--retries", 0)
    assert "2 failed, 20 missing" in project.modtests("shard", "cpu-1", "--workers", 1, exit=1)
    assert "missing" not in project.modtests("shard", "cpu-1", "--resume", "--maxfail", 0, exit=1)


def test_last_failed_follows_a_run(project):
    suite(project, "def test_a(): assert not first_time('a')\ndef test_b(): pass", "test_a.py")
    suite(project, "def test_c(): wait_for('a'); assert 0\ndef test_d(): assert 0")
    project.modtests("run", "--retries", 1, "--workers", 1, exit=1)
    assert "2 failed" in project.pytest("--lf", exit=1).splitlines()[-1]
    suite(project, "def test_c(): pass\ndef test_d(): assert 0")
    project.modtests("run", "--shards", 2, "--retries", 0, "--lf", exit=1)
    assert outcomes(project) == {"test_c": "passed", "test_d": "failed"}
    project.modtests("rerun", "--test", "test_it.py::test_c")
    project.modtests("run", "--retries", 0, "--", "--lf", exit=1)
    assert outcomes(project) == {"test_d": "failed"}


@pytest.mark.parametrize("options", ["--durations 1", "-- --durations=1"])
def test_durations_lists_the_slowest(project, options):
    suite(project, "def test_quick(): pass\ndef test_slow(): time.sleep(1)")
    output = project.modtests("run", *options.split())
    assert "test_it.py::test_slow" in output and "test_quick" not in output


@pytest.mark.parametrize("words", ["-k 'a or b'", "-m gpu", "--tb=short", "-vv"])
def test_an_option_of_pytest_is_sent_behind_the_dashes(project, words):
    assert f"modtests run -- {words}\n" in project.modtests("run", *shlex.split(words), exit=2)
