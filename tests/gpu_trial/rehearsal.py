"""The trial on sim, killed half-way and finished from its archive. It runs only by name."""

import sys
import time
import zipfile
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
TRIAL = (sys.executable, "-m", "nox", "--no-venv", "-s", "gpu-trial", "--", "--backend", "sim")
OPTIONS = ("--module", "Linear", "--module", "Conv1d", "--module", "LayerNorm", "--workers", 1)
JOURNAL = "matrix/shards/sim-1/results.jsonl"


def packed_results(archive):
    if not archive.exists():
        return 0
    with zipfile.ZipFile(archive) as file:
        return file.read(JOURNAL).count(b'"event":"ran"') if JOURNAL in file.namelist() else 0


def test_a_killed_trial_is_finished_elsewhere_and_runs_no_test_twice(project):
    first, second, archive = (project.path / name for name in ("first", "second", "trial.zip"))
    with (
        (project.path / "output").open("w") as output,
        project.start(
            *TRIAL, *OPTIONS, "--out", first, "--pack", archive, cwd=ROOT, stdout=output
        ) as nox,
    ):
        while not packed_results(archive):
            assert nox.poll() is None
            time.sleep(0.5)
        for process in psutil.Process(nox.pid).children():
            process.kill()
    saved = packed_results(archive)
    with zipfile.ZipFile(archive) as file:
        file.extractall(second)
    assert "## matrix: incomplete" in (second / "trial.md").read_text()

    output = project.call(*TRIAL, *OPTIONS, "--out", second, cwd=ROOT)
    assert "provocations.py" not in output
    assert output.count("cost one test, and none of its 6 neighbours. Plain pytest lost 3") == 2
    assert project.json("second/matrix/plan.json")["failure_budget"] == 0
    tests = project.summary("second/matrix")["tests"]
    assert 0 < saved < len(tests)
    assert {len(test["attempts"]) for test in tests} == {1}
