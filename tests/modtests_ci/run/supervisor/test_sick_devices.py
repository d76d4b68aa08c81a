"""A sick device, rehearsed with real processes on a declared backend whose device is the CPU."""

import pytest

from tests.modtests_ci.run.helpers import (
    FAKE_GPUS,
    PRELUDE,
    attempts,
    counts,
    messages,
    results,
    suite,
)

CONFTEST = """
from modtests_ci.errors import UsageError

def is_sick(way):
    sick = way == os.environ["WAY"] and os.environ["FAKE_DEVICES"].startswith("bad") and (
        os.environ.get("ONSET", "") == "" or Path("sick.flag").exists()
    )
    if sick and not first_time("symptom"):
        first_time("second-symptom")
    return sick

if is_sick("conftest"):
    os._exit(3)

def pytest_modtests_require():
    assert "PYTEST_XDIST_WORKER" in os.environ, "only a worker may touch the device"
    if is_sick("absent"):
        raise UsageError("It has fallen off the bus.")

def pytest_pycollect_makemodule():
    os.environ["IMPORT"] = "raise" * is_sick("import") + "die" * is_sick("fatal-import")

def pytest_modtests_synchronize():
    if is_sick("synchronize"):
        raise RuntimeError("ECC error")

@pytest.fixture(scope="session")
def context():
    yield
    assert not is_sick("wrong")

@pytest.fixture(autouse=True)
def kernel(context):
    if is_sick("crash"):
        os._exit(134)
    if is_sick("sticky"):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")
    time.sleep(600 * is_sick("hang"))
    assert not is_sick("wrong")
    # The tests take no time, so a healthy worker could end them all before a sick one starts.
    if awaited := os.environ.get("AWAITED"):
        wait_for(awaited)
"""

TOTAL = 40
TESTS = """
        if os.environ.get("IMPORT") == "die":
            os._exit(3)
        assert os.environ.get("IMPORT") != "raise"

        @pytest.mark.parametrize("n", range(40))
        def test_it(n):
            if n == 5:
                first_time("sick")
"""


@pytest.fixture
def run(project):
    project.write("pyproject.toml", FAKE_GPUS)
    project.write("conftest.py", PRELUDE + CONFTEST)
    suite(project, TESTS)

    def run(way, *args, mask="bad,good", exit=0, **env):
        env |= {"FAKE_DEVICES": mask, "WAY": way}
        return project.modtests("run", "--backend", "fake", *args, env=env, exit=exit)

    return run


@pytest.mark.parametrize(
    ("way", "options", "awaited", "said"),
    [
        ("crash", "--workers 4", "symptom", "Worker crashed"),
        ("sticky", "--retries 0 --workers 1", "", "illegal memory access"),
        ("synchronize", "--retries 0 --workers 1", "", "ECC error"),
        ("hang", "--retries 0 --workers 1 --timeout 2", "", "Timeout"),
        ("wrong", "--retries 0 --workers 1", "", "AssertionError"),
        ("absent", "", "second-symptom", "no worker can start on it: It has fallen off the bus"),
    ],
)
def test_a_sick_device_is_named_and_costs_no_test(project, run, way, options, awaited, said):
    output = run(way, *options.split(), AWAITED=awaited)
    assert counts(project) == {"passed": TOTAL}
    assert {tuple(attempts(test)) for test in results(project).values()} == {("passed",)}
    (note,) = messages(project, "notes").split("Took device ")[1:]
    assert note.startswith("bad of ")
    assert said in note
    assert "Took device bad" in output


@pytest.mark.parametrize(
    ("way", "said"),
    [
        ("conftest", "no worker can start on it"),
        ("import", "Cannot collect test_it.py"),
        ("fatal-import", "importing test_it.py"),
    ],
)
def test_a_device_that_fails_an_import_costs_no_test_of_a_plan_from_elsewhere(
    project, run, way, said
):
    project.env |= {"FAKE_DEVICES": "bad,good", "WAY": way}
    project.modtests("plan", "--backend", "fake", env={"WAY": "none"})
    project.modtests("shard", "fake-1", "--workers", 1)
    project.modtests("merge")
    assert counts(project) == {"passed": TOTAL}
    assert "Took device bad" in messages(project, "notes")
    assert said in messages(project, "notes")


def test_a_fixture_that_fails_by_itself_is_not_excused_with_the_device(project, run):
    text = """
        @pytest.fixture(scope="session")
        def leaky():
            yield
            raise OSError("It leaks on every device.")

        def test_leaky(leaky): pass

        @pytest.mark.parametrize("n", range(2))
        def test_long_enough_to_be_a_control(n): time.sleep(0.3)
    """
    suite(project, text, "test_first.py")
    output = run("wrong", "--workers", 1, "--retries", 0, ONSET="late", exit=1)
    assert "Took device bad" in output
    assert counts(project) == {"passed": TOTAL + 3}
    assert "It leaks on every device" in messages(project, "errors")


def test_a_test_that_crashes_everywhere_stays_red_while_a_device_turns_sick(project, run):
    suite(project, TESTS + "            if n == 6:\n                os._exit(1)")
    run("crash", "--workers", 1, "--retries", 1, mask="bad,good,fine", ONSET="late", exit=1)
    assert counts(project) == {"passed": TOTAL - 1, "failed": 1}
    tried = results(project)["test_it[6]"]["attempts"]
    assert {attempt["device"] for attempt in tried} == {"good", "fine"}
    assert messages(project, "notes").count("Took device") == 1


def test_a_file_that_kills_the_workers_of_every_device_takes_none_out(project, run):
    suite(project, "if IN_WORKER: os._exit(3)\ndef test_lost(): pass", "test_fatal.py")
    run("none", "--workers", 1, exit=1)
    assert counts(project) == {"passed": TOTAL, "missing": 1}
    assert "importing test_fatal.py" in messages(project, "errors")
    assert "Took device" not in messages(project, "notes")


def test_without_a_healthy_device_a_run_fails_if_a_test_did(project, run):
    run("crash", mask="bad0,bad1", exit=1)
    assert counts(project)["failed"] < 15
    assert "no device seems healthy: on device bad0 and device bad1" in messages(project, "notes")


def test_without_a_device_on_which_a_worker_starts_a_run_is_incomplete(project, run):
    assert "Traceback" not in run("absent", mask="bad0,bad1", exit=3)
    assert counts(project) == {"missing": TOTAL}
    assert results(project)["test_it[0]"]["reason"].startswith("No device is healthy")
    assert messages(project, "notes").count("fallen off the bus") == 2
