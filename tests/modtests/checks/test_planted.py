"""Each check catches the faults planted for it, and has its section in the manual."""

import contextlib
import re
import shutil
from pathlib import Path

import pytest

from modtests import Trial, check
from modtests.checks import CHECKS, moving
from modtests.devices.access import use
from modtests.engine.wrappers import onnx_runtime
from modtests_ci.backends import BUILT_IN
from tests.modtests.checks.cuda_stand_in import as_cuda
from tests.modtests.checks.planted import PLANTS
from tests.modtests.checks.planted_accelerators import NEED_CUDA

NAMES = {each.name for each in CHECKS}


@pytest.mark.parametrize(
    ("name", "case", "says"),
    [
        pytest.param(name, *plant, id=f"{name}-{number}")
        for name, plants in PLANTS.items()
        for number, plant in enumerate(plants)
    ],
)
@pytest.mark.slow
def test_a_planted_fault_is_caught(name, case, says):
    if name == "onnx" and onnx_runtime.missing():
        pytest.skip("ONNX Runtime is not installed")
    if name == "inductor" and not any(map(shutil.which, ("g++", "clang++", "cl"))):
        pytest.skip("there is no C++ compiler")
    with as_cuda() if name in NEED_CUDA else contextlib.nullcontext():
        report = check(case, checks=name, strict=True)
    assert any(re.search(says, finding.message) for finding in report.failures), report


def test_the_cell_that_asks_for_two_devices_catches_a_lost_index():
    """Only GPUs have that cell, so it is run here on sim by hand."""
    case, says = PLANTS["multiple_device_transfer"][1]
    with use(BUILT_IN["sim"]) as device, pytest.raises(AssertionError, match=says):
        moving.on_second_device.run(Trial(case, device, backend=BUILT_IN["sim"]))


def test_every_check_has_a_planted_fault():
    assert {name for name, plants in PLANTS.items() if plants} == NAMES


def test_every_check_has_a_section_in_the_manual():
    page = (Path(__file__).parents[3] / "docs/reference/checks.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^### `(\w+)`", page, re.MULTILINE)) == NAMES
