"""Failures cost few workers where a worker is dear, and still make no victims."""

import pytest

from tests.modtests_ci.run.helpers import attempts, counts, messages, results, suite, traces

# Well over half of the scheduler's FREE_SECONDS, so that it can afford only one fresh worker.
DEAR = """
        @pytest.fixture(scope="session", autouse=True)
        def model():
            trace("up")
            time.sleep(2)
"""


def test_30_failures_share_a_few_workers_and_a_flaky_test_stays_flaky(project):
    body = """
        @pytest.mark.parametrize("n", range(300))
        def test_it(n):
            assert n % 10 != 5
            assert n != 200 or not first_time("flaky")
    """
    suite(project, DEAR + body)
    project.modtests("run", "--workers", 2, exit=1)
    assert counts(project) == {"failed": 30, "flaky": 1, "passed": 269}
    assert attempts(results(project)["test_it[155]"]) == ["failed"] * 3
    assert len(traces(project)) <= 10


@pytest.mark.parametrize("retries", [0, 2])
def test_poison_in_a_worker_that_is_kept_costs_one_failure(project, retries):
    body = """
        broken = []

        @pytest.mark.parametrize("n", range(200))
        def test_it(n):
            assert not broken
            assert n not in (3, 6)
            if n == 50:
                broken.append(n)
                raise KeyError
    """
    suite(project, DEAR + body)
    project.modtests("run", "--workers", 1, "--retries", retries, exit=1)
    assert counts(project) == {"failed": 3, "passed": 197}
    assert attempts(results(project)["test_it[51]"]) == ["passed"]
    assert "test_it[51] counts as passed" in messages(project, "notes")


def test_steps_keep_their_state_after_a_failure_and_in_retries(project):
    suite(
        project,
        """
        @pytest.fixture(scope="class")
        def state(): return {}

        class TestFlow:
            def test_create(self, state): state["id"] = 1
            def test_cosmetic(self, state): assert "Colour" == "Color"
            def test_flaky(self, state): assert state["id"] and not first_time("flaky")
            def test_crashes(self, state): os._exit(1)
            def test_read(self, state): assert state["id"] == 1
        """,
    )
    project.modtests("run", "--retries", 1, "--", "--dist", "loadscope", exit=1)
    assert [attempts(test) for test in results(project).values()] == [
        *(["passed"], ["failed"] * 2, ["failed", "passed"], ["crashed"] * 2, ["passed"])
    ]


def test_a_fixture_that_kills_every_worker_stops_the_shard(project):
    suite(
        project,
        """
        @pytest.fixture(scope="session")
        def device(): trace("up"); os._exit(134)

        @pytest.mark.parametrize("n", range(1000))
        def test_it(device, n): pass
        """,
    )
    project.modtests("run", "--workers", 2, exit=1)
    died = len(traces(project))
    assert counts(project) == {"failed": died, "missing": 1000 - died}
    assert died < 15
    assert "os._exit(134)" in results(project)["test_it[100]"]["reason"]


def test_without_retries_no_note_says_that_they_stopped(project):
    suite(project, "@pytest.mark.parametrize('n', range(50))\ndef test_it(n): assert 0")
    project.modtests("run", "--retries", 0, exit=1)
    assert "Mass failure" in messages(project, "notes")
    assert "etries" not in messages(project, "notes")


def test_missing_operators_and_xfails_cost_no_worker_and_other_failures_are_still_retried(project):
    suite(
        project,
        """
        def erf():
            raise RuntimeError("Could not run 'aten::erf' with arguments from the 'X' backend")

        @pytest.fixture
        def broken():
            yield
            raise OSError

        @pytest.mark.parametrize("n", range(45))
        def test_lacks(n): erf()

        @pytest.mark.xfail
        def test_expected(): assert 0

        def test_also_broken(broken): erf()
        def test_flaky(): assert not first_time("flaky")
        """,
    )
    project.modtests("run", "--workers", 1, exit=1)
    *cheap, broken, flaky = results(project).values()
    assert [attempt["worker"] for test in cheap for attempt in test["attempts"]] == ["gw0"] * 46
    assert (attempts(broken), attempts(flaky)) == (["failed"] * 3, ["failed", "passed"])
    assert "Mass failure" not in messages(project, "notes")
    assert len(project.json(".pytest_cache/v/cache/lastfailed")) == 46
