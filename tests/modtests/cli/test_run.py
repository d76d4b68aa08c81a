"""Plan, shard and merge, through the real commands."""

import os
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest

TEN = "import pytest\n@pytest.mark.parametrize('n', range(10))\ndef test_n(n): pass"
LOGGED = """
    import pytest
    @pytest.mark.parametrize("word", {words})
    def test_word(word, request):
        with open("ran", "a") as log:
            print(request.node.nodeid, file=log)
"""


def ran(project):
    return (project.path / "ran").read_text().splitlines()


def test_three_shards_end_in_one_summary_and_feed_the_next_plan(project):
    project.write("test_it.py", TEN)
    project.modtests("run", "--shards", "3", "--workers", "1")
    summary = project.summary()
    assert (summary["verdict"], summary["counts"]["passed"]) == ("passed", 10)
    assert {test["shard"] for test in summary["tests"]} == {"cpu-1", "cpu-2", "cpu-3"}
    for name in ("junit.xml", "summary.md", "report.html", "shards/cpu-3/junit.xml"):
        assert (project.path / "test-results" / name).stat().st_size
    project.modtests("plan")
    assert len(project.json("test-results/plan.json")["shards"][0]["estimates"]) == 10


def test_parameters_from_a_set_of_strings_run_once_each(project):
    project.write("test_it.py", LOGGED.format(words="list({f'w{n}' for n in range(100)})[:70]"))
    project.modtests("plan", "--shards", "2", env={"PYTHONHASHSEED": "1"})
    for number in (1, 2):
        project.modtests("shard", f"cpu-{number}", env={"PYTHONHASHSEED": str(number + 1)})
    project.modtests("merge")
    assert sorted(ran(project)) == sorted(project.outcomes())
    assert len(ran(project)) == 70


def test_machines_agree_whatever_their_history_cores_and_order_of_paths(project):
    for name in "ab":
        project.write(f"test_{name}.py", LOGGED.format(words="range(5)"))
    first = ("--shard", "1/2", "--workers", "1", "--out", "one", "--", "test_a.py", "test_b.py")
    second = ("--shard", "2/2", "--workers", "2", "--out", "two", "--", "test_b.py", "test_a.py")
    project.modtests("run", *first)
    assert "alone" in project.modtests("run", *second)
    assert len(ran(project)) == len(set(ran(project))) == 10
    project.modtests("merge", "one", "two")
    assert project.summary()["counts"]["passed"] == 10
    project.modtests("merge", "one", exit=3)
    assert project.summary()["counts"]["missing"] == 5


def test_more_shards_than_tests_is_green(project):
    project.write("test_it.py", "def test_it(): pass")
    project.modtests("run", "--shards", "2")
    project.modtests("run", "--shard", "2/2")


def test_a_suite_may_turn_the_loading_of_plugins_off(project):
    project.write("test_it.py", TEN)
    project.write("pytest.ini", "[pytest]\naddopts = --disable-plugin-autoload -W error")
    project.modtests("run", "--workers", "1")
    assert project.summary()["counts"]["passed"] == 10


def test_no_test_is_not_green(project):
    project.modtests("run", exit=3)
    assert "--builtin" in project.modtests("plan", exit=3)


def test_a_file_that_kills_its_importer_fails_the_run_and_the_rest_runs(project):
    project.write("test_bad.py", "import os; os._exit(1)")
    project.write("test_it.py", TEN)
    project.modtests("run", exit=1)
    summary = project.summary()
    (error,) = summary["errors"]
    assert "test_bad.py" in error["message"]
    assert summary["counts"]["passed"] == 10


def test_a_new_run_drops_the_old_one_and_keeps_what_is_not_ours(project):
    project.write("test_it.py", TEN)
    project.modtests("run", "--shards", "2", "--workers", "1")
    theirs = [
        project.write("test-results/shards/cpu-2/notes.txt", "mine"),
        project.write("test-results/shards/train/results.jsonl", '{"loss": 0.1}'),
        project.write("test-results/other.xml", "<testsuite><testcase name='x'/></testsuite>"),
    ]
    project.write("test_it.py", "def test_new(): pass")
    project.modtests("run")
    assert project.outcomes() == {"test_it.py::test_new": "passed"}
    assert all(path.exists() for path in theirs)


def test_another_programs_file_in_the_place_of_a_report_is_kept(project):
    project.write("test_it.py", TEN)
    out = project.path / "test-results"
    project.pytest("--junitxml", out / "junit.xml")
    theirs = (out / "junit.xml").read_bytes()
    assert "junit.xml.1.orig" in project.modtests("merge")
    assert project.summary()["counts"]["passed"] == 10
    project.write("test-results/report.html", "<title>Coverage</title>")
    project.write("test-results/plan.json", '{"format_version": "1.2"}')
    project.modtests("run")
    project.modtests("merge")
    assert project.summary()["counts"]["total"] == 10
    assert {path.name: path.read_bytes() for path in out.glob("*.orig")} == {
        "junit.xml.1.orig": theirs,
        "plan.json.1.orig": b'{"format_version": "1.2"}',
        "report.html.1.orig": b"<title>Coverage</title>",
    }


def test_merging_a_folder_again_loses_no_failure_and_doubles_no_test(project):
    suite = "<testsuite><testcase name='{}'>{}</testcase></testsuite>"
    project.write("test-results/junit.xml", suite.format("a", "<failure/>"))
    project.write("test-results/other.xml", suite.format("b", ""))
    for paths in ([], [], ["test-results/*.xml"]):
        project.modtests("merge", *paths, exit=1)
        assert project.summary()["counts"]["total"] == 2
    project.write("test-results/junit.xml", suite.format("a", ""))
    for _ in range(2):
        project.modtests("merge")
        assert project.outcomes() == {"a": "passed", "b": "passed"}


def test_a_shard_is_merged_on_another_machine_under_any_path(project, tmp_path):
    project.write("test_it.py", TEN)
    project.modtests("plan", "--shards", "2", "--out", "résultats d'essai")
    project.modtests("shard", "cpu-2", "--out", "résultats d'essai")
    shutil.copytree(project.path / "résultats d'essai/shards/cpu-2", tmp_path / "far/away")
    assert "cpu-1" in project.modtests("merge", "away", cwd=tmp_path / "far", exit=3)


def test_an_interrupt_during_planning_leaves_an_incomplete_summary(project):
    project.write("test_it.py", "import time; open('importing', 'w'); time.sleep(600)")
    with project.start(sys.executable, "-m", "modtests", "run") as process:
        while not (project.path / "importing").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
        output, _ = process.communicate(timeout=60)
    assert (process.returncode, project.summary()["verdict"]) == (3, "incomplete"), output


def test_a_reader_that_leaves_changes_neither_the_files_nor_the_status(project):
    project.write("test_it.py", TEN)
    reader, writer = os.pipe()
    os.close(reader)
    project.modtests("run", "--workers", "1", stdout=writer)
    os.close(writer)
    assert project.summary()["counts"]["passed"] == 10


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_log_on_a_full_disk_is_a_usage_error(project):
    with Path("/dev/full").open("w") as full:
        project.modtests("flaky", stdout=full, exit=2)


def test_a_report_that_was_not_written_is_not_announced(project):
    project.write("junit.xml", "<testsuite><testcase name='x'/></testsuite>")
    (project.path / "test-results/report.html").mkdir(parents=True)
    output = project.modtests("merge", "junit.xml", exit=2)
    assert "1 passed" in output and "Cannot write" in output and "Report:" not in output


def test_the_configuration_gives_defaults_and_the_command_line_wins(project):
    project.write("test_it.py", TEN)
    project.write(
        "pyproject.toml",
        """
        [tool.modtests]
        backend = ["cpu", "CUDA"]
        shards = 2
        seed = 5
        out = "results"
        backends.cuda.shards = 3
        """,
    )
    project.modtests("plan")
    plan = project.json("results/plan.json")
    assert [s["id"] for s in plan["shards"]] == ["cpu-1", "cpu-2", "cuda-1", "cuda-2", "cuda-3"]
    assert plan["seed"] == 5
    project.modtests("plan", "--backend", "cuda", "--shards", "1")
    assert [shard["id"] for shard in project.json("results/plan.json")["shards"]] == ["cuda-1"]


def test_a_damaged_history_is_named_and_left_alone(project):
    project.write("test_it.py", TEN)
    history = project.write(".modtests/history.db", "not a database" * 100)
    assert "history.db" in project.modtests("run")
    assert history.read_text() == "not a database" * 100


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("rnu", "Did you mean run"),
        ("run --backend cdua", "Did you mean cuda"),
        ("run --shard 0/4", "shards count from 1"),
        ("run --shard 1/4 --shards 3", "Leave out --shards"),
        ("run --shards 2 --target-minutes 5", "not both"),
        ("run --timeout nan", "finite"),
        ("run --variant a/b", "artifact"),
        ("run --module Linear", "No test has the module 'Linear'"),
        ("run --out test_it.py/results", "another --out"),
        ("run --devices 0", "--devices"),
        ("plan --commit caf\udce9", "UTF-8"),
        ("shard cpu-1", "`modtests plan` writes it"),
        ("rerun", "--shard ID, --failed or --test ID"),
        ("rerun --failed --from nowhere", "nowhere"),
    ],
)
def test_wrong_usage_names_cause_and_cure(project, args, words):
    project.write("test_it.py", TEN)
    output = project.modtests(*args.split(), exit=2)
    assert words in output
    assert "Traceback" not in output


def test_a_newer_plan_is_refused_by_name(project):
    project.write("test-results/plan.json", '{"format": 2, "anything": []}')
    assert "plan.json has format 2" in project.modtests("shard", "cpu-1", exit=2)


def test_an_absent_backend_is_never_green(project):
    project.write("test_it.py", TEN)
    output = project.modtests("run", "--backend", "cuda", env={"CUDA_VISIBLE_DEVICES": ""}, exit=2)
    assert "cuda is absent" in output


def test_doctor_shows_each_backend(project):
    project.write("pyproject.toml", "[tool.modtests.backends.npu]\ndevice='npu'\nimport='no_npu'")
    lines = project.modtests(
        "doctor", env={"COLUMNS": "300", "PYTHONIOENCODING": "ascii"}
    ).splitlines()
    states = {line.split()[0]: line for line in lines if line}
    assert "present" in states["cpu"]
    assert "present" in states["sim"]
    assert "No module named 'no_npu'" in states["npu"]
    assert "torch" in lines[0]
