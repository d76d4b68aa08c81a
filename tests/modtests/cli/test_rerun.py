"""`rerun` and `explain`, on results that were recorded under another path."""

import json
import shlex
import shutil
from collections import defaultdict

import pytest

from modtests_ci.records.plan import PlanError
from tests.conftest import Project
from tests.modtests_ci.merge.helpers import make_plan, write_run

SUITE = """
    import os, random, pytest
    STATE = {"clean": True}

    @pytest.fixture(autouse=True)
    def log(request):
        with open("log", "a") as file:
            print(os.getpid(), request.node.name, random.random(), sep="\\t", file=file)

    @pytest.mark.parametrize("n", range(4))
    def test_before(n): pass
    def test_polluter(): STATE["clean"] = False
    @pytest.mark.parametrize("n", range(2))
    def test_between(n): pass
    def test_victim(): assert STATE["clean"]
    @pytest.mark.parametrize("text", ["a::b [c] 'd' \\"e\\" $HOME"])
    def test_broken(text): assert not text
    def test_after(): pass
"""
BROKEN = "test_it.py::test_broken[a::b [c] 'd' \"e\" $HOME]"


def processes(project):
    """What each process ran, with the first random number of each test."""
    orders = defaultdict(list)
    for line in (project.path / "log").read_text().splitlines():
        pid, *rest = line.split("\t")
        orders[pid].append(tuple(rest))
    return list(orders.values())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def project(project):
    """Some hundred workers start in this file, and need none of the other installed plugins."""
    project.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    return project


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    runner = Project(tmp_path_factory.mktemp("runner"))
    file = runner.write("test_it.py", SUITE)
    runner.modtests(
        "run", "--workers", "1", "--seed", "7", "--commit", "c0ffee", "--", file, exit=1
    )
    return runner


@pytest.fixture
def laptop(project, recorded):
    project.write("test_it.py", SUITE)
    shutil.copytree(recorded.path / "test-results", project.path / "down loads")
    return project


def test_a_shard_is_replayed_in_each_workers_order_with_its_seed(laptop, recorded):
    before = contents(laptop.path / "down loads")
    output = laptop.modtests("rerun", "--from", "down loads", "--shard", "cpu-1", exit=1)
    assert "The commit differs: recorded c0ffee" in output
    assert all(order in processes(recorded) for order in processes(laptop))
    assert laptop.outcomes().keys() == recorded.outcomes().keys()
    assert laptop.outcomes()["test_it.py::test_victim"] != "passed"
    assert contents(laptop.path / "down loads") == before


def test_the_command_of_a_failure_reproduces_it_and_leaves_the_run_alone(laptop):
    (laptop.path / "down loads").rename(laptop.path / "test-results")
    before = contents(laptop.path / "test-results")
    (command,) = [test["command"] for test in laptop.summary()["tests"] if test["id"] == BROKEN]
    laptop.modtests(*shlex.split(command)[1:], exit=1)
    (again,) = laptop.summary(".modtests/reruns/1")["tests"]
    assert (again["id"], again["outcome"]) == (BROKEN, "failed")
    laptop.modtests(*shlex.split(again["command"])[1:], exit=1)
    assert laptop.outcomes(".modtests/reruns/2") == {BROKEN: "failed"}
    assert contents(laptop.path / "test-results") == before


def test_failed_tests_are_repeated_in_fresh_processes(laptop):
    args = ("--from", "down loads/shards/cpu-1", "--failed", "--repeat=3", "--seed=3")
    laptop.modtests("rerun", *args, exit=1)
    assert laptop.outcomes() == {BROKEN: "failed"}
    assert [len(order) for order in processes(laptop)] == [1, 1, 1]
    summary = laptop.summary()
    assert summary["seed"] == 3 and summary["tests"][0]["command"].endswith(" --seed 3")


def test_a_failure_that_does_not_show_points_to_explain(laptop):
    output = laptop.modtests("rerun", "--from", "down loads", "--test", "test_it.py::test_victim")
    assert "modtests explain test_it.py::test_victim --from 'down loads'" in output
    assert "Unless you have fixed it" in output


def test_a_test_that_is_gone_is_not_green(laptop):
    laptop.write("test_it.py", "def test_other(): pass")
    laptop.modtests("rerun", "--from", "down loads", "--failed", exit=3)
    assert laptop.outcomes() == {BROKEN: "missing"}
    assert "cannot be run here" in laptop.modtests("explain", BROKEN, "--from=down loads", exit=2)


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("none", 0, "--test replays a flaky one: a."),
        ("emptied", 3, "results.jsonl is damaged"),
        ("absent", 3, "No result is here for 1 test of cpu-2: --shard cpu-2"),
        ("collection", 3, "Outside the tests: Cannot collect it"),
    ],
)
def test_nothing_to_replay_is_green_only_if_the_run_was(project, fault, status, words):
    errors = (PlanError("cpu", "Cannot collect it"),) if fault == "collection" else ()
    plan = make_plan({"cpu-1": ["a"], "cpu-2": ["b"]}, errors=errors)
    shard = write_run(project.path / "test-results", plan, {"a": "Fp"}) / "shards/cpu-2"
    if fault == "emptied":
        (shard / "results.jsonl").write_text("")
    if fault == "absent":
        shutil.rmtree(shard)
    assert words in project.modtests("rerun", "--failed", exit=status)


def test_runs_with_different_seeds_are_not_replayed_under_one(project):
    project.write("pyproject.toml", "[tool.modtests.backends.npu]\ndevice = 'cpu'")
    for seed, shard in enumerate(["cpu-1", "npu-1"]):
        write_run(project.path / "all" / shard, make_plan({shard: ["a"]}, seed=seed), {"a": "F"})
    output = project.modtests("rerun", "--from", "all", "--failed", exit=2)
    assert "cpu-1 and npu-1 were planned with different seeds" in output


def test_an_id_is_understood_in_an_ascii_locale(project):
    project.write("test_it.py", "def test_é(): assert 0")
    write_run(project.path / "reçu", make_plan({"cpu-1": ["test_it.py::test_é"]}))
    ascii = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    args = ("--from", "reçu", "--test", "test_it.py::test_é", "--out", "à voir")
    project.modtests("rerun", *args, env=ascii, exit=1)
    assert project.summary("à voir")["tests"][0]["command"].endswith("--from 'à voir'")


def test_a_mistyped_id_gets_the_nearest(laptop):
    output = laptop.modtests("rerun", "--from", "down loads", "--test", "test_victim", exit=2)
    assert "test_it.py::test_victim" in output


def test_pdb_stops_in_the_failing_frame(laptop):
    args = ("rerun", "--from", "down loads", "--failed", "--pdb")
    assert "A::B [C]" in laptop.modtests(*args, input="p text.upper()\nc\n", exit=1)


def test_a_cell_is_replayed_on_another_backend(project):
    project.write("pyproject.toml", "[tool.modtests.backends.npu]\ndevice = 'cpu'")
    project.write(
        "test_it.py",
        """
        import pytest
        def pytest_generate_tests(metafunc):
            (name,) = metafunc.config.option.mt_backend
            metafunc.parametrize("cell", [
                pytest.param(n, id=f"{name}-{n}", marks=pytest.mark.mt_axes(device=name))
                for n in ("input", "cpu_gpu_parity")
            ])
        def test_cell(cell): assert cell == "input"
        """,
    )
    project.modtests("run", "--backend", "npu", "--retries", "0", exit=1)
    project.modtests("rerun", "--failed", "--backend", "cpu", exit=1)
    assert project.outcomes(".modtests/reruns/1") == {
        "test_it.py::test_cell[cpu-cpu_gpu_parity]": "failed"
    }


def explain(project, test, *args):
    return json.loads(project.modtests("explain", test, "--json", *args).splitlines()[-1])


def test_the_polluter_is_bisected_from_the_recorded_order(laptop):
    found = explain(laptop, "test_it.py::test_victim", "--from", "down loads")
    assert (found["cause"], found["polluter"]) == ("order", "test_it.py::test_polluter")


def test_explain_keeps_to_its_budget(laptop):
    found = explain(laptop, BROKEN, "--from", "down loads", "--budget", "0")
    assert (found["cause"], len(processes(laptop))) == ("deterministic", 2)


def test_the_seeds_that_explain_names_do_what_it_says(project):
    project.write("test_it.py", "import random\ndef test_it(): assert random.random() < 0.5")
    project.modtests("run", "--retries", "0", exit=None)
    found = explain(project, "test_it.py::test_it")
    assert found["cause"] == "seed"
    for seed, status in ((found["failing_seed"], 1), (found["passing_seed"], 0)):
        project.modtests("rerun", "--test", "test_it.py::test_it", "--seed", seed, exit=status)


def test_a_run_explains_its_flaky_tests(project):
    project.write(
        "test_it.py",
        """
        def test_every_other_time():
            with open("count", "a") as file:
                file.write("x")
                assert file.tell() % 2 == 0
        """,
    )
    project.modtests("run", "--explain")
    (test,) = project.summary()["tests"]
    assert (test["explanation"]["cause"], test["explanation"]["rate"]) == ("random", 0.5)
    assert "random" in (project.path / "test-results/summary.md").read_text()
