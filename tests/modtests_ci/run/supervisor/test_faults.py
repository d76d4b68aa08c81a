"""One bad test costs one test."""

import sys

import pytest

from modtests_ci.records.plan import FAILURE_BUDGET
from tests.modtests_ci.run.helpers import (
    attempts,
    counts,
    is_gone,
    log,
    messages,
    outcomes,
    results,
    suite,
    traces,
)

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="plants POSIX signals")


@pytest.mark.parametrize("start", [[], ["--cold"]], ids=["warm", "cold"])
def test_each_way_to_die_is_that_tests_crash(project, start):
    suite(
        project,
        """
        def test_segfault(): ctypes.string_at(0)
        def test_abort(): os.write(2, b"double free or corruption"); os.abort()
        def test_killed(): os.kill(os.getpid(), signal.SIGKILL)
        def test_exit_0(): os._exit(0)
        def test_pytest_exit(): pytest.exit("enough", returncode=0)
        def test_interrupt(): raise KeyboardInterrupt
        def test_closes_every_file(): os.closerange(3, 1000)
        def test_fine(): pass

        @pytest.mark.xfail(reason="covers no crash")
        def test_expected(): os._exit(1)
        """,
    )
    project.modtests("run", "--retries", 0, *start, exit=1)
    tests = results(project)
    assert tests.pop("test_fine")["outcome"] == "passed"
    assert [attempts(test) for test in tests.values()] == [["crashed"]] * 8
    message = {name: test["attempts"][0]["message"] for name, test in tests.items()}
    for name, cause in [
        ("test_segfault", "SIGSEGV"),
        ("test_abort", "SIGABRT"),
        ("test_exit_0", "status 0"),
        ("test_pytest_exit", "enough"),
        ("test_interrupt", "KeyboardInterrupt"),
    ]:
        assert cause in message[name].partition("\n")[0]
        assert f"in {name}" in message[name], "the stack is missing"
        assert "pluggy" not in message[name]
    assert "SIGKILL" in message["test_killed"]
    assert sys.platform != "linux" or "double free" in message["test_abort"]
    assert "SIGSEGV" in log(project)
    assert not messages(project, "errors")


def test_20_of_100_tests_crash_once(project):
    suite(
        project,
        """
        @pytest.mark.parametrize("n", range(100))
        def test_it(n):
            if n % 5 == 0 and first_time(n):
                os._exit(1)
        """,
    )
    project.modtests("run", "--workers", 2)
    assert counts(project) == {"passed": 80, "flaky": 20}


def test_a_hang_is_a_timeout_with_its_stack_and_ends_its_children(project):
    suite(
        project,
        """
        def test_holds_the_gil():
            sleep = [sys.executable, "-S", "-c", "import time; time.sleep(600)"]
            trace(subprocess.Popen(sleep).pid, subprocess.Popen(sleep, start_new_session=True).pid)
            ctypes.PyDLL(None).sleep(600)

        def test_the_children_are_gone_at_once():
            import psutil
            children = [int(pid) for pid in (HERE / "trace").read_text().split()]
            while any(map(psutil.pid_exists, children)):
                time.sleep(0.01)

        @pytest.fixture
        def stuck():
            yield
            time.sleep(600)

        def test_fails_then_hangs(stuck): raise ValueError("first this")
        def test_fine(): pass
        """,
    )
    project.modtests("run", "--timeout", 3, "--retries", 0, "--workers", 1, exit=1)
    tests = results(project)
    assert counts(project) == {"failed": 2, "passed": 2}
    (gil,), (fixture,) = (
        tests[name]["attempts"] for name in ("test_holds_the_gil", "test_fails_then_hangs")
    )
    assert gil["outcome"] == fixture["outcome"] == "timeout"
    assert "in test_holds_the_gil" in gil["message"]
    assert "in stuck" in fixture["message"]
    assert "ValueError: first this" in fixture["message"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands orphans to an ancestor")
def test_forks_neither_hide_a_crash_nor_answer_for_a_test_nor_outlive_the_shard(project):
    suite(
        project,
        """
        def test_leaves_a_daemon():
            if os.fork() == 0:
                os.setsid()
                trace(os.getpid())
                first_time("daemon")
                time.sleep(600)
            wait_for("daemon")
            os._exit(3)

        def test_child_returns_into_pytest():
            if pid := os.fork():
                os.waitpid(pid, 0)
                raise ValueError("the parent's verdict")

        def test_leaves_a_thread():
            import threading
            threading.Thread(target=time.sleep, args=(600,), daemon=False).start()
        """,
    )
    project.modtests("run", "--retries", 0, exit=1)
    assert [attempts(test) for test in results(project).values()] == [
        ["crashed"],
        ["failed"],
        ["passed"],
    ]
    assert is_gone(traces(project)[0][0])


def test_a_failure_that_breaks_a_global_makes_no_victims(project):
    suite(
        project,
        """
        state = {"broken": False}

        @pytest.fixture(scope="session", autouse=True)
        def resource():
            trace("up", os.getpid())
            yield
            trace("down", os.getpid())

        @pytest.mark.parametrize("n", range(200))
        def test_it(n):
            assert not state["broken"]
            state["broken"] = n == 7
            assert n != 7
        """,
    )
    project.modtests("run", "--workers", 1, exit=1)
    assert counts(project) == {"failed": 1, "passed": 199}
    ups, downs = ([pid for word, pid in traces(project) if word == w] for w in ("up", "down"))
    assert ups == downs, "a retired worker skipped its teardown"
    assert len(set(ups)) == len(ups) == 4


def test_a_retry_is_the_first_test_of_a_fresh_worker_with_the_same_seed(project):
    suite(
        project,
        """
        import random
        ran = []

        def test_before(): ran.append(1)

        def test_flaky():
            trace(os.getpid(), len(ran), random.random())
            assert not first_time("flaky"), "the evidence"

        def test_after(): ran.append(1)

        @pytest.fixture
        def leaky():
            yield
            raise OSError("in teardown too")

        def test_twice_over(leaky): raise ValueError("in the body")
        """,
    )
    project.modtests("run", "--workers", 1, "--retries", 1, exit=1)
    (pid, earlier, draw), (retry_pid, retry_earlier, retry_draw) = traces(project)
    assert (earlier, retry_earlier, draw) == ("1", "0", retry_draw)
    assert pid != retry_pid
    flaky, twice = results(project)["test_flaky"], results(project)["test_twice_over"]
    assert (flaky["outcome"], attempts(flaky)) == ("flaky", ["failed", "passed"])
    assert flaky["attempts"][0]["message"].startswith("AssertionError: the evidence")
    assert attempts(twice) == ["failed", "failed"]
    assert twice["attempts"][0]["message"].startswith("ValueError: in the body")
    assert "OSError: in teardown too" in twice["attempts"][0]["message"]


def test_past_the_budget_retries_stop_and_only_broken_workers_are_replaced(project):
    suite(
        project,
        """
        state = {"poisoned": False}

        @pytest.mark.parametrize("n", range(300))
        def test_it(n): raise ValueError(n)

        def test_dies(): os._exit(1)

        def test_poisons():
            state["poisoned"] = True
            raise RuntimeError("CUDA error: device-side assert triggered")

        def test_fine(): assert not state["poisoned"]
        """,
    )
    project.modtests("run", "--workers", 1, exit=1)
    tests = results(project)
    assert counts(project) == {"failed": 302, "passed": 1}
    assert sum(len(test["attempts"]) > 1 for test in tests.values()) <= 4
    assert len({test["attempts"][0]["worker"] for test in tests.values()}) <= FAILURE_BUDGET + 4
    assert "raise ValueError(n)" in tests["test_it[299]"]["attempts"][0]["message"]
    assert f"more than {FAILURE_BUDGET} tests failed" in messages(project, "notes")


def test_a_file_that_kills_the_workers_on_import_is_named_and_the_rest_run(project):
    suite(project, "if IN_WORKER: os._exit(1)\ndef test_lost(): pass", "test_fatal.py")
    suite(project, "def test_fine(): pass")
    project.modtests("run", exit=1)
    assert outcomes(project) == {"test_lost": "missing", "test_fine": "passed"}
    assert "importing test_fatal.py: exited with status 1" in messages(project, "errors")


def test_workers_that_never_start_are_not_replaced_for_ever(project):
    suite(project, "if IN_WORKER: trace('start'); os._exit(0)", "conftest.py")
    suite(project, "def test_lost(): pass")
    project.modtests("run", exit=1)
    assert outcomes(project) == {"test_lost": "missing"}
    assert "conftest.py" in messages(project, "errors")
    assert len(traces(project)) == 2


def test_a_collection_error_is_reported_once_and_the_rest_run(project):
    project.write("test_broken.py", "import no_such_module")
    project.write("test_optional.py", "import pytest; pytest.importorskip('no_such_extra')")
    suite(project, "def test_a(): pass\ndef test_b(): pass")
    project.modtests("run", exit=1)
    assert counts(project) == {"passed": 2}
    (error,) = project.summary()["errors"]
    assert "no_such_module" in error["message"]
    assert "test_optional.py (could not import 'no_such_extra'" in messages(project, "notes")
    assert "no_such_module" in project.modtests("shard", "cpu-1", "--workers", 1, exit=1)


def test_a_crash_after_the_last_test_fails_the_run(project):
    suite(project, "import atexit\ndef test_it(): atexit.register(ctypes.string_at, 0)")
    project.modtests("run", exit=1)
    assert counts(project) == {"passed": 1}
    assert "exit handlers: killed by SIGSEGV" in messages(project, "errors")


def test_a_conftest_that_cannot_be_imported_fails_the_run(project):
    project.write("conftest.py", "import no_such_module")
    project.modtests("run", exit=1)
    assert "no_such_module" in messages(project, "errors")


@pytest.mark.parametrize("victim", ["server", "controller"])
def test_the_death_of_a_helper_process_is_never_green(project, victim):
    suite(
        project,
        "if not IN_WORKER: (HERE / 'controller').write_text(str(os.getpid()))",
        "conftest.py",
    )
    suite(
        project,
        f"""
        def test_fine(): pass

        def test_kills():
            trace(os.getpid())
            pids = dict(server=os.getppid(), controller=int((HERE / "controller").read_text()))
            os.kill(pids["{victim}"], signal.SIGKILL)
            time.sleep(600)
        """,
    )
    project.modtests("run", "--workers", 1, exit=1)
    assert outcomes(project) == {"test_fine": "passed", "test_kills": "missing"}
    assert "SIGKILL" in messages(project, "errors")
    assert sys.platform != "linux" or is_gone(traces(project)[0][0])
