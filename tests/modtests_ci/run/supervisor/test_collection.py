"""What the runner collects is held against what was planned."""

from tests.modtests_ci.run.helpers import counts, messages, outcomes, results, suite, traces


def test_a_runner_only_test_runs_in_one_shard_and_a_planner_only_test_is_missing(project):
    suite(
        project,
        """
        @pytest.mark.mt_axes(dtype="float16")
        @pytest.mark.parametrize("n", range(10) if IN_WORKER else [0, 1, "planned"])
        def test_it(n): trace(n)
        """,
    )
    project.modtests("run", "--shards", 3, "--workers", 1, exit=3)
    assert sorted(traces(project)) == [[str(n)] for n in range(10)]
    assert counts(project) == {"passed": 10, "missing": 1}
    tests = results(project)
    assert "collect" in tests["test_it[planned]"]["reason"]
    assert tests["test_it[9]"]["axes"] == {"dtype": "float16"}


def test_tests_are_chosen_by_id_in_whatever_order_each_worker_collects(project):
    project.write(
        "conftest.py",
        """
        import random

        def pytest_collection_modifyitems(items):
            random.SystemRandom().shuffle(items)
        """,
    )
    suite(
        project,
        r"""
        ODD = {"a::b", "two words", "[x]", "it's", '"q"', "-k", "é\n", "x" * 100_000}

        @pytest.mark.parametrize("name", ODD | {str(n) for n in range(40)})
        def test_it(name): trace(name.encode().hex()[:20])
        """,
    )
    project.modtests("run", "--shards", 2, "--workers", 2)
    assert counts(project) == {"passed": 48}
    assert len({word for (word,) in traces(project)}) == len(traces(project)) == 48


def test_workers_that_collect_differently_are_never_green(project):
    suite(
        project,
        """
        later = (HERE / "failed.flag").exists()

        def test_flaky(): assert not first_time("failed")

        @pytest.mark.parametrize("n", ["late" if later else "early"])
        def test_it(n): pass
        """,
    )
    project.modtests("run", "--workers", 1, exit=3)
    assert outcomes(project) == {
        "test_flaky": "flaky",
        "test_it[early]": "missing",
        "test_it[late]": "missing",
    }
    assert "did not all collect the same tests" in messages(project, "notes")


def test_two_tests_that_share_an_id_on_the_runner_alone_are_never_green(project):
    suite(
        project, "def pytest_collection_modifyitems(items): items *= 1 + IN_WORKER", "conftest.py"
    )
    suite(project, "def test_it(): pass")
    project.modtests("run", exit=1)
    assert "2 tests with the id test_it.py::test_it" in messages(project, "errors")
