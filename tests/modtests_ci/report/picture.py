"""Makes docs/report.png from real runs: `python -m tests.modtests_ci.report.picture`.

A scratch repository runs part of the built-in matrix on each of a few commits, with faults planted
in torch.nn, so that the last report has a new failure, an old one and a flaky test.
"""

import socket
import tempfile
from pathlib import Path

from tests.conftest import Project
from tests.modtests_ci.report.browser import launch, open_report

PICTURE = Path(__file__).parents[3] / "docs" / "report.png"

FAULTY = ["Conv1d", "Conv2d", "Softsign", "Linear"]
SOUND = [
    *("AvgPool2d", "BatchNorm1d", "Dropout", "Embedding", "GELU", "GroupNorm", "LayerNorm"),
    *("MaxPool2d", "MSELoss", "PixelShuffle", "ReLU", "RMSNorm", "SiLU", "Softmax"),
]

NO_FAULT = """
    import pathlib
    import pytest
    import torch
    from torch import nn
"""
FLAKE = """
    def pytest_runtest_call(item):
        seen = pathlib.Path("seen")
        if "Linear-forward-cpu-float32-train" in item.name and not seen.exists():
            seen.touch()
            raise TimeoutError("the allocator's lock was not released")
"""
OLD_FAULT = """
    def softsign(self, x):
        if x.dtype == torch.float16 and x.device.type == "cpu":
            x = x.view(-1).view(x.shape)
        return nn.functional.softsign(x)

    nn.Softsign.forward = softsign
"""
NEW_FAULT = """
    def without_bfloat16_kernel(forward):
        def patched(self, x):
            if x.dtype == torch.bfloat16 and x.device.type != "cpu":
                raise NotImplementedError("no convolution kernel for BFloat16")
            return forward(self, x)

        return patched

    for convolution in nn.Conv1d, nn.Conv2d:
        convolution.forward = without_bfloat16_kernel(convolution.forward)
"""
MAIN_BRANCH = [[], [FLAKE], [OLD_FAULT]]


def commit_and_run(project, faults, modules):
    project.write("planted.py", "".join([NO_FAULT, *faults]))
    (project.path / "seen").unlink(missing_ok=True)
    project.call("git", "add", "planted.py")
    identity = ["-c", "user.name=modtests", "-c", "user.email=modtests@example.invalid"]
    project.call("git", *identity, "commit", "--allow-empty", "--message", "Plant faults")
    options = ["--builtin", "--backend=cpu", "--backend=sim", "--retries=1", "--dtype=*float*"]
    options += [f"--module={module}" for module in modules]
    print(project.modtests("run", *options, "--", "-p", "planted", exit=None))


def photograph(report):
    with launch() as browser, browser.new_page(viewport={"width": 1400, "height": 920}) as page:
        open_report(page, report)
        text = page.locator("body").inner_text()
        assert str(report.parents[1]) not in text
        assert socket.gethostname() not in text.split()
        page.screenshot(path=PICTURE)


def run_every_commit(folder):
    project = Project(folder, env={"PYTHONPATH": str(folder)})
    project.call("git", "init", "--initial-branch=main")
    for faults in MAIN_BRANCH:
        commit_and_run(project, faults, FAULTY)
    project.call("git", "switch", "--create", "faster-conv")
    commit_and_run(project, [FLAKE, OLD_FAULT, NEW_FAULT], FAULTY + SOUND)
    return folder / "test-results" / "report.html"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        photograph(run_every_commit(Path(scratch)))
