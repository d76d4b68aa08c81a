"""GPUs, rehearsed on a declared backend whose device is the CPU."""

import pytest

from tests.modtests_ci.run.helpers import (
    FAKE_GPUS,
    attempts,
    counts,
    messages,
    outcomes,
    results,
    suite,
    traces,
)


@pytest.fixture
def run(project):
    project.write("pyproject.toml", FAKE_GPUS)

    def run(*args, mask, exit=0):
        env = {"FAKE_DEVICES": mask}
        return project.modtests("run", "--backend", "fake", *args, env=env, exit=exit)

    return run


def test_each_worker_sees_one_device_of_the_mask_and_so_does_its_replacement(project, run):
    suite(
        project,
        """
        SEEN_AT_IMPORT = os.environ["FAKE_DEVICES"]

        @pytest.mark.parametrize("n", range(8))
        def test_it(n):
            trace(n, SEEN_AT_IMPORT)
            # Each device stays in use until the other has had a replacement.
            if first_time(SEEN_AT_IMPORT):
                os._exit(1)
            first_time("again-" + SEEN_AT_IMPORT)
            wait_for("again-GPU-aa"), wait_for("again-MIG-cc")
        """,
    )
    run("--devices", "0,2", "--retries", 0, mask="GPU-aa,GPU-bb,MIG-cc", exit=1)
    assert counts(project) == {"failed": 2, "passed": 6}
    recorded = {name: test["attempts"][0] for name, test in results(project).items()}
    assert {f"test_it[{n}]": seen for n, seen in traces(project)} == {
        name: attempt["device"] for name, attempt in recorded.items()
    }
    assert {attempt["device"] for attempt in recorded.values()} == {"GPU-aa", "MIG-cc"}
    assert all(attempt["host"] for attempt in recorded.values())


def test_a_retry_moves_to_another_device(project, run):
    suite(project, "def test_it(): assert os.environ['FAKE_DEVICES'] != '4'")
    run("--workers", 1, mask="4,5")
    tried = results(project)["test_it"]["attempts"]
    assert [(each["device"], each["outcome"]) for each in tried] == [
        ("4", "failed"),
        ("5", "passed"),
    ]


def test_an_out_of_memory_failure_is_retried_with_the_device_to_itself(project, run):
    suite(
        project,
        """
        import psutil

        def test_hungry():
            if first_time("hungry"):
                wait_for("neighbour")
                raise RuntimeError("CUDA out of memory. Tried to allocate 20.00 GiB")
            assert not psutil.pid_exists(int((HERE / "trace").read_text()))

        def test_neighbour():
            trace(os.getpid())
            first_time("neighbour")
            time.sleep(3)
        """,
    )
    run("--workers", 2, "--retries", 1, mask="0")
    assert outcomes(project) == {"test_hungry": "flaky", "test_neighbour": "passed"}


@pytest.mark.parametrize(("mask", "outcome"), [("3,5,7", "passed"), ("3", "skipped")])
def test_a_test_gets_two_devices_or_a_visible_skip(project, run, mask, outcome):
    suite(
        project,
        """
        @pytest.mark.mt_devices(2)
        def test_pair(): assert os.environ["FAKE_DEVICES"] in ("3,5", "3,7", "5,7")

        def test_single(): assert "," not in os.environ["FAKE_DEVICES"]
        """,
    )
    run(mask=mask)
    assert outcomes(project) == {"test_pair": outcome, "test_single": "passed"}
    (attempt,) = results(project)["test_pair"]["attempts"]
    assert attempt["message"] == ("needs 2 fake devices, and has 1" if mask == "3" else "")


def test_an_asynchronous_error_lands_on_its_own_test_and_poisons_no_other(project, run):
    project.write(
        "conftest.py",
        """
        import os

        def pytest_modtests_synchronize():
            if "POISONED" in os.environ:
                raise RuntimeError("the kernel's error")
        """,
    )
    suite(
        project,
        """
        @pytest.fixture
        def late():
            yield
            os.environ["POISONED"] = "1"

        def test_queues_an_error(): os.environ["POISONED"] = "1"
        def test_after_it(): pass
        def test_in_teardown(late): pass
        def test_after_that(): pass

        @pytest.mark.xfail(reason="no kernel yet", raises=RuntimeError, strict=True)
        def test_expected(): os.environ["POISONED"] = "1"

        def test_after_all(): pass
        """,
    )
    run("--workers", 1, "--retries", 0, mask="0", exit=1)
    tests = results(project)
    assert [attempts(test)[0] for test in tests.values()] == [
        *("failed", "passed", "error", "passed", "xfailed", "passed")
    ]
    for name in ("test_queues_an_error", "test_in_teardown"):
        assert tests[name]["attempts"][0]["message"].startswith("RuntimeError: the kernel's error")
    assert not messages(project, "errors")
