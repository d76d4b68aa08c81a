"""A results folder never speaks for another run, or for other code."""

import shlex
import shutil
import signal
import sys

import pytest

from tests.modtests_ci.run.helpers import counts, eventually, messages, results, start, suite

WAITS = "def test_it(): first_time('began'); wait_for('end'); assert 0"


def git(project, *words):
    project.call("git", "-c", "user.name=a", "-c", "user.email=a@example.com", *words)


def test_a_second_command_is_refused_while_the_first_runs(project):
    suite(project, WAITS)
    with start(project, "run", "--retries", 0) as first:
        try:
            eventually((project.path / "began.flag").exists)
            for second in ("run", "plan", "shard cpu-1"):
                refusal = project.modtests(*second.split(), exit=2)
                assert f"`modtests run --retries 0` (process {first.pid})" in refusal
        finally:
            (project.path / "end.flag").touch()
            first.communicate(timeout=120)
    assert (first.returncode, counts(project)) == (1, {"failed": 1})
    assert not list(project.path.glob("test-results/.*"))


@pytest.mark.parametrize("obstacle", ["device", "conftest", "configuration", "kill"])
def test_a_run_that_cannot_start_leaves_no_green_report_and_keeps_the_old_data(project, obstacle):
    suite(project, "def test_it(): pass")
    project.modtests("run")
    out = project.path / "test-results"
    journal = (out / "shards/cpu-1/results.jsonl").read_bytes()
    if obstacle == "device":
        project.modtests("run", "--backend", "cuda", env={"CUDA_VISIBLE_DEVICES": ""}, exit=2)
    elif obstacle == "conftest":
        project.write("conftest.py", "import no_such_module")
        project.modtests("run", exit=1)
    elif obstacle == "configuration":
        project.write("pyproject.toml", "[tool.modtests]\nshrads = 2")
        assert "Did you mean shards" in project.modtests("run", exit=2)
        (project.path / "pyproject.toml").unlink()
    else:
        suite(project, "first_time('began'); time.sleep(600)", "conftest.py")
        with start(project, "run") as process:
            eventually((project.path / "began.flag").exists)
            process.kill()
        (project.path / "conftest.py").unlink()
    reports = {path.name for path in out.rglob("*") if path.suffix in (".xml", ".md", ".html")}
    if obstacle == "conftest":
        assert project.summary()["verdict"] == "failed"
    else:
        assert not reports and not (out / "summary.json").exists()
    assert not (out / "shards/cpu-1/junit.xml").exists()
    assert (out / "shards/cpu-1/results.jsonl").read_bytes() == journal
    if obstacle == "kill":
        project.modtests("plan")  # The killed run holds the folder no longer.


@pytest.mark.parametrize("command", ["run", "shard cpu-1"])
def test_a_wrong_configuration_leaves_no_green_report_in_the_folder_that_it_names(project, command):
    suite(project, "def test_it(): pass")
    project.modtests("run", "--out", "results")
    project.write("pyproject.toml", "[tool.modtests]\nout = 'results'\nshrads = 2")
    assert "Did you mean shards" in project.modtests(*command.split(), exit=2)
    assert not list(project.path.glob("results/**/junit.xml"))


@pytest.mark.parametrize("change", ["commit", "edit", "edit outside git"])
def test_a_resume_keeps_no_result_of_other_code(project, change):
    project.write("test_it.py", "def test_a(): pass\ndef test_b(): pass")
    if change != "edit outside git":
        for words in ("init -q", "add test_it.py", "commit -qm one"):
            git(project, *words.split())
    project.modtests("run", "--shards", 2)
    assert "has changed" not in project.modtests("shard", "cpu-1", "--resume")
    project.write("test_it.py", "def test_a(): assert 0\ndef test_b(): pass")
    if change == "commit":
        git(project, "commit", "-qam", "two")
    if change != "edit outside git":
        project.modtests("shard", "cpu-2", "--resume")
        project.modtests("merge", exit=3)
    assert "has changed" in project.modtests("shard", "cpu-1", "--resume", "--retries", 0, exit=1)
    project.modtests("merge", exit=1)
    assert not messages(project, "errors")


def test_a_shard_carries_a_part_of_a_large_plan_and_never_passes_for_the_run(project):
    suite(project, "@pytest.mark.parametrize('n', range(600))\ndef test_it(n): pass")
    project.modtests("run", "--shards", 6, "--workers", 1)
    shards = project.path / "test-results/shards"
    listed = [len(each["tests"]) for each in project.json(shards / "cpu-6/plan.json")["shards"]]
    assert listed == [100, 100, 100, 0, 0, 100]
    project.modtests("merge", shards, "--out", "all")
    assert project.summary("all")["counts"]["passed"] == 600
    assert "tests of shard cpu-5" in project.modtests(
        "merge", shards / "cpu-1", "--out", "1", exit=3
    )
    shutil.rmtree(shards / "cpu-3")
    project.modtests("merge", shards, "--out", "most", exit=3)
    assert project.summary("most")["counts"]["missing"] == 100


def test_the_command_of_a_test_with_an_endless_id_works(project):
    suite(project, "@pytest.mark.parametrize('n', 'ab', ids=lambda n: 'x' * 200_000 + n)\n"
          "def test_it(n): assert n == 'a'")  # fmt: skip
    project.modtests("run", "--retries", 0, exit=1)
    (command,) = (test["command"] for test in results(project).values() if "command" in test)
    assert "1 test: 1 failed" in project.modtests(*shlex.split(command)[1:], exit=1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("module", ["click", "modtests_ci.folder"])
def test_an_interrupt_while_modtests_is_imported_ends_it_cleanly(project, module, number):
    script = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
def interrupt(event, args):
    if event == "import" and args[0] == "{module}":
        signal.raise_signal({number})
sys.addaudithook(interrupt)
from modtests.cli import main
main()
"""
    assert project.call(sys.executable, "-c", script, "run", exit=3).strip() == "Interrupted."
