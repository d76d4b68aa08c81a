"""A sample of the matrix on a real second backend, torch's lazy device, from its table alone."""

import shutil
import sys
from pathlib import Path

import pytest
import torch

SOUND = ("Dropout", "BatchNorm1d", "Linear", "LayerNorm")
CHECKS = ("forward", "cpu_gpu_parity", "errors", "save_load", "meta_init", "behaviour")


@pytest.fixture
def lazy(project):
    shutil.copytree(Path(__file__).parent / "lazy", project.path, dirs_exist_ok=True)
    return project


def red(project, *modules, checks=CHECKS):
    filters = [f"--module={name}" for name in modules] + [f"--check={name}" for name in checks]
    project.modtests("run", *filters, "--dtype=float32", "--workers=1", "--retries=0", exit=1)
    return [test for test in project.summary()["tests"] if test["outcome"] == "failed"]


def test_its_real_faults_are_red_and_nothing_else(lazy):
    failed = red(lazy, *SOUND, "PixelShuffle", "GRUCell")
    assert {test["axes"]["module"] for test in failed} == {"PixelShuffle", "GRUCell", "LayerNorm"}
    for test in failed:
        module, lacking = test["axes"]["module"], test.get("missing_operators", [])
        assert lacking == (["aten::as_strided"] if module == "GRUCell" else [])
        assert ("The backend lacks this kernel" in str(test)) == bool(lacking)
        # Its layer_norm checks no shape before a value is read, and this test reads none.
        assert module != "LayerNorm" or "shape_that_does_not_fit" in test["id"]
    summary = lazy.summary()
    assert summary["counts"]["passed"] > 40
    # It refuses a bad shape in words of its own, which is no failure.
    [worded] = [each for each in summary["advisories"] if "divisible" in each["cause"]]
    assert "PixelShuffle-errors" in worded["tests"][0]

    script = lazy.modtests("repro", "GRUCell-forward-lazy-float32-train")
    assert "has a script for" not in script
    assert "aten::as_strided" in lazy.call(sys.executable, lazy.write("s.py", script), exit=1)
    assert "`step`" in lazy.modtests("repro", "PixelShuffle-forward-lazy-float32-train", exit=None)


def test_without_its_step_sound_modules_are_red(lazy):
    table = lazy.path / "pyproject.toml"
    table.write_text(table.read_text().replace("step =", "# step ="))
    failed = red(lazy, "Dropout", "BatchNorm1d", checks=["forward", "behaviour", "memory_growth"])
    assert "Dropout" in {test["axes"]["module"] for test in failed}
    # To ask a lazy tensor for its storage would crash the worker.
    assert {outcome for id, outcome in lazy.outcomes().items() if "memory_" in id} == {"skipped"}


def test_each_fault_in_the_manual_shows_without_modtests(project):
    root = Path(__file__).parents[2]
    output = project.call(sys.executable, "-m", "tests.backends.lazy.faults", cwd=root)
    assert "differs pixel_shuffle" in output
    sound = [line.split()[1] for line in output.splitlines() if line.startswith("same ")]
    # The manual's list is from torch 2.13. One of its faults is not in 2.11, 2.12 or 2.14.
    assert sound == ([] if torch.__version__.startswith("2.13.") else ["group_norm_in_float16"])
