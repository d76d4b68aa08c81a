"""How workers start, and how the tests are shared among them."""

import sys
from collections import Counter

import pytest

from modtests_ci.run.resources import usable_cores
from tests.modtests_ci.run.helpers import counts, messages, results, suite, traces

NO_THREAD_LIMITS = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "")
SAY_WHAT_IS_LOADED = "if IN_WORKER: trace('torch' in sys.modules, 'numpy' in sys.modules)"


@pytest.mark.skipif(sys.platform != "linux", reason="workers start cold elsewhere")
def test_a_forked_worker_has_torch_and_its_share_of_the_cores(project):
    suite(project, SAY_WHAT_IS_LOADED, "conftest.py")
    suite(
        project,
        f"""
        import torch

        @pytest.mark.parametrize("n", range(2))
        def test_it(n):
            assert torch.get_num_threads() == {max(1, usable_cores() // 2)}
            assert torch.ones(500, 500).matmul(torch.ones(500, 500)).mean() == 500
        """,
    )
    project.modtests("run", "--workers", 2, env=NO_THREAD_LIMITS)
    assert traces(project) == [["True", "True"]] * 2


@pytest.mark.parametrize(
    ("options", "conftest", "loaded"),
    [
        ([], "", sys.platform == "linux"),
        (["--cold"], "", False),
        ([], "os.environ['OPENBLAS_VERBOSE'] = '0'", False),
    ],
    ids=["warm", "cold", "sets-a-variable-first"],
)
def test_only_what_the_suite_imports_is_preloaded(project, options, conftest, loaded):
    suite(project, f"{conftest}\n{SAY_WHAT_IS_LOADED}", "conftest.py")
    suite(project, "import numpy\ndef test_it(): pass")
    project.modtests("run", *options)
    assert traces(project) == [["False", str(loaded)]]


def test_a_test_may_treat_its_process_as_its_own(project):
    suite(
        project,
        """
        import multiprocessing, socket, threading
        from concurrent.futures import ProcessPoolExecutor

        def test_main_thread(): assert threading.current_thread() is threading.main_thread()
        def test_mocks_its_pid(monkeypatch): monkeypatch.setattr(os, "getpid", lambda: 1)

        def test_mocks_sockets_and_fails(monkeypatch):
            monkeypatch.setattr(socket.socket, "sendall", None)
            assert 0

        def test_spawns():
            child = multiprocessing.get_context("spawn").Process(target=os._exit, args=(3,))
            child.start(), child.join()
            assert child.exitcode == 3

        def test_leaves_a_pool():
            global pool
            pool = ProcessPoolExecutor(1)
            assert pool.submit(abs, -1).result() == 1
        """,
    )
    project.modtests("run", "--workers", 1, "--retries", 0, exit=1)
    got = [test["attempts"][0]["outcome"] for test in results(project).values()]
    assert got == ["passed", "passed", "failed", "passed", "passed"]
    assert not messages(project, "errors") + messages(project, "notes")


def test_no_test_waits_behind_a_busy_worker(project):
    suite(
        project,
        """
        @pytest.mark.parametrize("n", range(12))
        def test_it(n):
            trace(n)
            if first_time("blocker"):
                while len((HERE / "trace").read_text().split()) < 12:
                    time.sleep(0.01)
        """,
    )
    project.modtests("run", "--workers", 2, "--timeout", 60, "--retries", 0)
    workers = Counter(test["attempts"][0]["worker"] for test in results(project).values())
    assert sorted(workers.values()) == [1, 11]


def test_the_longest_test_of_the_last_run_starts_first(project):
    suite(
        project,
        """
        @pytest.mark.parametrize("seconds", [0, 0.001, 2])
        def test_it(seconds):
            trace(seconds)
            time.sleep(seconds * first_time(seconds))
        """,
    )
    project.modtests("run", "--workers", 1)
    project.modtests("run", "--workers", 1)
    order = [word for (word,) in traces(project)]
    assert (order[:3], order[3]) == (["0", "0.001", "2"], "2")


def test_wide_fixtures_stay_up_and_groups_stay_together(project):
    for name in "abc":
        suite(
            project,
            """
            @pytest.fixture(scope="module", autouse=True)
            def model():
                trace("up")
                yield
                trace("down")

            @pytest.mark.parametrize("n", range(100))
            def test_it(n): time.sleep(0.002)

            @pytest.mark.xdist_group("port")
            def test_grouped(): trace("group", os.getpid())
            """,
            f"test_{name}.py",
        )
    project.modtests("run", "--workers", 2)
    assert counts(project) == {"passed": 303}
    seen = Counter(map(tuple, traces(project)))
    assert seen.pop(("up",)) == seen.pop(("down",)) < 25
    assert list(seen.values()) == [3]


def test_dist_loadfile_keeps_a_file_on_one_worker_though_another_is_free(project):
    suite(project, "def pytest_testnodedown(): first_time('other-left')", "conftest.py")
    suite(project, "def test_a(): wait_for('other-left')\ndef test_b(): pass")
    project.modtests("run", "--workers", 2, "--", "--dist", "loadfile")
    assert len({test["attempts"][0]["worker"] for test in results(project).values()}) == 1


def test_a_teardown_that_fails_after_the_next_test_was_taken_away_fails_the_run(project):
    suite(
        project,
        """
        @pytest.fixture(scope="module")
        def leaky():
            yield
            raise OSError("the leak")

        def test_first(leaky): wait_for("second")
        def test_second(): first_time("second")
        """,
    )
    suite(project, "if os.environ.get('PYTEST_XDIST_WORKER') == 'gw1': wait_for('began')\n"
          "def pytest_runtest_setup(): first_time('began')", "conftest.py")  # fmt: skip
    project.modtests("run", "--workers", 2, exit=1)
    assert counts(project) == {"passed": 2}
    assert "'leaky' of test_it.py failed in teardown: OSError: the leak" in messages(
        project, "errors"
    )


def test_a_long_temporary_folder_is_no_obstacle_and_is_left_clean(project, tmp_path):
    deep = tmp_path / ("deep" * 30)
    deep.mkdir()
    suite(project, "def test_it(): pass")
    project.modtests("run", env={"TMPDIR": str(deep)})
    assert not list(deep.glob("modtests-*"))
