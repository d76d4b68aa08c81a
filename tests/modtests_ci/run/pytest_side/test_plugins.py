"""Beside the user's options, hooks and plugins."""

import subprocess
import sys

import pytest

from tests.modtests_ci.run.helpers import (
    attempts,
    counts,
    log,
    messages,
    outcomes,
    results,
    suite,
    traces,
)


def install(project, plugin):
    """For this project alone: in the environment, it would act on every other test too."""
    folder = project.path.with_name("plugins")
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--retries=0", "--target", folder]
    done = subprocess.run([*pip, plugin], capture_output=True, text=True)
    if done.returncode:
        pytest.skip(f"cannot install {plugin}: {done.stderr.strip()[-200:]}")
    project.env["PYTHONPATH"] = str(folder)


def test_every_kind_of_outcome_is_pytests(project):
    suite(
        project,
        r'''
        def helper():
            """
            >>> 1 + 1
            3
            """

        def test_skips(): pytest.skip("not today")

        @pytest.mark.xfail(reason="known")
        def test_xfails(): raise ValueError

        @pytest.mark.xfail
        def test_xpasses(): pass

        @pytest.mark.xfail(strict=True, reason="must fail")
        def test_strict(): pass

        def test_no_fixture(absent): pass
        def test_exits(): sys.exit(0)
        def test_odd_text(): print("x" * 1_000_000); raise ValueError("\ud800\0")
        def test_odd_property(record_property): record_property("it", object()); assert 0

        def test_subtests(subtests):
            for n in range(3):
                with subtests.test(n=n):
                    assert n != 1

        def test_subtest_skips(subtests):
            with subtests.test():
                pytest.skip()

        @pytest.mark.timeout(0.2)
        def test_pytest_timeout(): time.sleep(600)

        class TestCase(unittest.TestCase):
            @classmethod
            def setUpClass(cls): cls.ready = True
            def test_passes(self): self.assertTrue(self.ready)
            def test_subtest(self):
                with self.subTest(size=2): self.assertEqual(1, 2)
            @unittest.expectedFailure
            def test_expected(self): self.fail()
        ''',
    )
    project.modtests("run", "--retries", 0, "--", "--doctest-modules", exit=1)
    got = {name: test["attempts"][0] for name, test in results(project).items()}
    assert {
        name: (a["outcome"], a["message"].partition("\n")[0][:27]) for name, a in got.items()
    } == {
        "test_it.helper": ("failed", "DocTestFailure: an example "),
        "test_skips": ("skipped", "not today"),
        "test_xfails": ("xfailed", "known"),
        "test_xpasses": ("passed", ""),
        "test_strict": ("failed", "[XPASS(strict)] must fail"),
        "test_no_fixture": ("error", "fixture 'absent' not found"),
        "test_exits": ("failed", "SystemExit: 0"),
        "test_odd_text": ("failed", "ValueError: \\ud800\0"),
        "test_odd_property": ("failed", "AssertionError: assert 0"),
        "test_subtests": ("failed", "AssertionError: assert 1 !="),
        "test_subtest_skips": ("passed", ""),
        "test_pytest_timeout": ("failed", "Failed: Timeout (>0.2s) fro"),
        "TestCase::test_passes": ("passed", ""),
        "TestCase::test_subtest": ("failed", "AssertionError: 1 != 2"),
        "TestCase::test_expected": ("xfailed", ""),
    }
    assert "(n=1)" in got["test_subtests"]["message"]
    assert len(got["test_odd_text"]["message"]) < 60_000
    assert not messages(project, "errors")


@pytest.mark.parametrize(
    "addopts",
    [
        "-n auto --dist loadfile -x --junitxml=own.xml -W error -s -v",
        "--maxfail=1 --stepwise --pdb -p no:xdist --color=yes",
        "-n 0 -p no:cacheprovider -p no:terminal -p no:faulthandler",
    ],
)
def test_addopts_do_not_derail_a_shard(project, addopts):
    project.write("pytest.ini", f"[pytest]\naddopts = {addopts}")
    suite(
        project,
        """
        def test_prints(): print("on stdout")
        def test_fails(): assert [1] == [2]
        """,
    )
    project.modtests("run", "--retries", 0, "--workers", 1, exit=1)
    assert outcomes(project) == {"test_fails": "failed", "test_prints": "passed"}
    assert "\x1b" not in results(project)["test_fails"]["attempts"][0]["message"]
    assert not messages(project, "errors")
    assert ("Ignored pytest's" in messages(project, "notes")) == ("-n 0" not in addopts)
    assert ("on stdout" in log(project)) == (" -s" in addopts)
    assert not (project.path / "own.xml").exists()


def test_a_run_that_calls_no_test_is_not_green(project):
    suite(project, "def test_fails(): assert 0")
    project.modtests("run", "--", "--setup-only", exit=3)
    assert "--collect-only" in project.modtests("run", "--", "--collect-only", exit=2)


@pytest.mark.parametrize("uncovered", [False, True])
def test_coverage_counts_retired_workers_and_its_threshold_fails_the_run(project, uncovered):
    project.write(".coveragerc", "[run]\nparallel = true")
    names = "abc" if uncovered else "ab"
    project.write("library.py", "".join(f"def {name}():\n    return 1\n" for name in names))
    suite(
        project,
        """
        import library

        def test_flaky(): assert not (first_time("flaky") and library.a())
        def test_b(): library.b()
        """,
    )
    options = ("--cov=library", "--cov-fail-under=100")
    project.modtests("run", "--workers", 1, "--", *options, exit=int(uncovered))
    assert counts(project) == {"passed": 1, "flaky": 1}
    assert ("Coverage failure: total of 83" in messages(project, "errors")) == uncovered
    assert "library.py" in log(project)


@pytest.mark.parametrize("uncovered", [False, True])
def test_coverage_survives_a_crash_and_is_judged_over_all_shards(project, uncovered):
    project.write("pyproject.toml", "[tool.coverage.report]\nfail_under = 100")
    body = "def {}(x):\n    if x:\n        x = 2\n    return x\n"
    project.write("library.py", "".join(map(body.format, "abcd")))
    suite(
        project,
        f"""
        import library

        @pytest.mark.parametrize("x", [1, 0, "crash"])
        @pytest.mark.parametrize("name", "abcd")
        def test_it(name, x):
            if x == "crash" and first_time(name):
                os._exit(1)
            elif x == 1 or (x == 0 and not ({uncovered} and name == "d")):
                getattr(library, name)(x)
        """,
    )
    project.modtests("plan", "--shards", 2, "--", "--cov=library", "--cov-branch")
    for shard in ("cpu-1", "cpu-2"):
        project.modtests("shard", shard, "--workers", 1)
    project.modtests("merge", exit=int(uncovered))
    assert counts(project) == {"passed": 8, "flaky": 4}
    assert ("total of 96 over all shards" in messages(project, "errors")) == uncovered


def test_a_run_adds_up_the_coverage_of_its_shards(project):
    project.write("library.py", "def a():\n    return 1\ndef b():\n    return 2")
    suite(project, "import library\ndef test_a(): library.a()\ndef test_b(): library.b()")
    project.modtests("run", "--shards", 2, "--", "--cov=library", "--cov-fail-under=100")
    assert {test["shard"] for test in results(project).values()} == {"cpu-1", "cpu-2"}
    assert "100%" in project.call(sys.executable, "-m", "coverage", "report")


@pytest.mark.parametrize(
    ("hook", "error"),
    [
        ("if not IN_WORKER: session.exitstatus = 1", "session hook failed the run"),
        ("if IN_WORKER: raise OSError('leaked')", "OSError: leaked"),
    ],
)
def test_a_session_hook_fails_a_run_whose_only_failure_is_flaky(project, hook, error):
    suite(project, f"def pytest_sessionfinish(session):\n    {hook}", "conftest.py")
    suite(project, "def test_flaky(): assert not first_time('flaky')")
    project.modtests("run", exit=1)
    assert counts(project) == {"flaky": 1}
    assert error in messages(project, "errors")


def test_a_plugin_may_stop_the_session(project):
    suite(
        project,
        """
        def test_stops(request): request.session.shouldstop = "out of time"
        def test_left(): pass
        """,
    )
    project.modtests("run", "--workers", 1, exit=1)
    assert outcomes(project) == {"test_stops": "passed", "test_left": "missing"}
    assert "out of time" in messages(project, "errors")


def test_hooks_of_xdist_and_of_the_controller_see_the_run(project):
    suite(
        project,
        """
        def pytest_configure_node(node): node.workerinput["token"] = 7

        def pytest_terminal_summary(terminalreporter):
            trace(*(len(terminalreporter.stats[kind]) for kind in ("passed", "failed")))
        """,
        "conftest.py",
    )
    suite(
        project,
        """
        class OwnWarning(Warning): pass

        def test_worker(request, worker_id, tmp_path):
            assert request.config.workerinput["token"] == 7
            assert f"popen-{worker_id}" in tmp_path.parts
            warnings.warn(OwnWarning("mind this"))

        def test_crashes(): os._exit(1)
        """,
    )
    project.modtests("run", "--retries", 0, exit=1)
    assert outcomes(project) == {"test_worker": "passed", "test_crashes": "failed"}
    assert traces(project)[-1] == ["1", "1"]
    assert "OwnWarning: mind this" in log(project)


def test_pytest_rerunfailures_erases_no_failure(project):
    install(project, "pytest-rerunfailures")
    suite(
        project,
        """
        def test_flaky(): assert not first_time("flaky")
        def test_fails(): assert 0
        def test_crashes(): os._exit(0)

        def test_subtest(subtests):
            with subtests.test():
                assert not first_time("subtest")
        """,
    )
    project.modtests("run", "--retries", 1, "--", "--reruns", 1, exit=1)
    tests = results(project)
    assert attempts(tests["test_flaky"]) == ["failed", "passed"]
    assert attempts(tests["test_subtest"]) == ["failed", "passed"]
    assert attempts(tests["test_fails"]) == ["failed"] * 4
    assert attempts(tests["test_crashes"]) == ["crashed"] * 2
    assert not messages(project, "errors")


def test_the_flaky_plugin_erases_no_failure(project):
    install(project, "flaky")
    suite(
        project,
        """
        from flaky import flaky

        @flaky(max_runs=3)
        def test_it(): assert not first_time("flaky"), "the evidence"
        """,
    )
    project.modtests("run", "--fail-on-flaky", exit=1)
    (test,) = results(project).values()
    assert (test["outcome"], attempts(test)) == ("flaky", ["failed", "passed"])
    assert "the evidence" in test["attempts"][0]["message"]


def test_pytest_retry_erases_no_failure(project):
    install(project, "pytest-retry")
    suite(
        project,
        """
        @pytest.mark.flaky(retries=1)
        def test_it(): assert not first_time("flaky"), "the evidence"
        """,
    )
    project.modtests("run", "--fail-on-flaky", exit=1)
    (test,) = results(project).values()
    assert (test["outcome"], attempts(test)) == ("flaky", ["failed", "passed"])
    assert "the evidence" in test["attempts"][0]["message"]


def test_pytest_dependency_finds_its_prerequisites_in_shards_retries_and_reruns(project):
    install(project, "pytest-dependency")
    suite(
        project,
        """
        @pytest.mark.dependency(name="build")
        def test_build(): assert not first_time("build")
        """,
        "test_a.py",
    )
    suite(project, "def test_free(): pass", "test_free.py")
    suite(
        project,
        """
        @pytest.mark.dependency(depends=["build"], scope="session")
        def test_link(): pass

        def test_use(request):
            __import__("pytest_dependency").depends(request, ["test_link"])
            assert 2 + 2 == 5
        """,
    )
    project.modtests("run", "--shards", 2, exit=1)
    tests = results(project)
    assert attempts(tests["test_build"]) == ["failed", "passed"]
    assert attempts(tests["test_link"]) == ["skipped", "passed"]
    assert attempts(tests["test_use"]) == ["skipped", "failed", "failed", "failed"]
    assert len({test["shard"] for test in tests.values()}) == 2
    assert "1 test: 1 failed" in project.modtests("rerun", "--failed", exit=1)
    assert "(Pdb)" in project.modtests("rerun", "--failed", "--pdb", input="q\n", exit=1)


def test_pytest_randomly_follows_the_runs_seed(project):
    install(project, "pytest-randomly")
    suite(
        project,
        """
        import random

        @pytest.mark.parametrize("n", sorted(random.sample(range(1000), 10)))
        def test_it(n): trace(n, random.random())
        """,
    )
    for history in ("first.db", "second.db"):
        project.modtests("run", "--workers", 1, "--history", history)
    first, second = traces(project)[:10], traces(project)[10:]
    assert first == second != sorted(first, key=lambda words: int(words[0]))
