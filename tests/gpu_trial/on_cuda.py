"""What the other tests show on sim or on a stand-in for CUDA, shown on a real GPU."""

import re
import shlex

import pytest
import torch

from modtests import check
from modtests.engine.trials.trial import Trial
from tests.modtests.checks import correct
from tests.modtests.checks.planted import PLANTS
from tests.modtests.checks.planted_accelerators import NEED_CUDA, TWINS, synchronises, then
from tests.modtests.checks.test_accelerators import NOT_WAITING, WAITING, assert_clean
from tests.test_docs import blocks

if not torch.cuda.is_available():
    pytest.skip("there is no CUDA device", allow_module_level=True)

pytestmark = pytest.mark.slow


def on_cuda(case, checks=(), **more):
    return check(case, checks=checks, backends="cuda", **more)


@pytest.mark.parametrize(
    ("name", "case", "says"),
    [
        pytest.param(name, *plant, id=f"{name}-{number}")
        for name, plants in PLANTS.items()
        for number, plant in enumerate(plants)
    ],
)
def test_a_planted_fault_is_caught(name, case, says):
    report = on_cuda(case, name, strict=True)
    assert any(re.search(says, finding.message) for finding in report.failures), report


@pytest.mark.parametrize(("name", "case"), [(n, case) for n in TWINS for case in TWINS[n]])
def test_a_correct_twin_is_clean(name, case):
    assert_clean(on_cuda(case, name))


@pytest.mark.parametrize("kind", correct.CASES)
def test_a_correct_module_has_no_failure(kind):
    report = on_cuda(correct.CASES[kind])
    assert report.ok, report


@pytest.mark.parametrize("name", WAITING | NOT_WAITING)
def test_host_sync_finds_the_same_waits_as_on_sim(name):
    case = then((WAITING | NOT_WAITING)[name], modes="train")
    assert len(on_cuda(case, "host_sync").advisories) == (name in WAITING)


@pytest.mark.parametrize("name", WAITING | NOT_WAITING)
def test_cuda_itself_sees_the_waits_that_host_sync_names(name):
    trial = Trial(then((WAITING | NOT_WAITING)[name]), torch.device("cuda", 0))
    module, inputs = trial.build(), trial.inputs()
    module(*inputs.args)
    torch.cuda.set_sync_debug_mode("error")
    try:
        module(*inputs.args)
        waits = False
    except RuntimeError as error:
        waits = "synchronizing CUDA operation" in str(error)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert waits == (name in WAITING)


def test_a_ruined_capture_leaves_the_process_fit_for_the_next_cell():
    assert on_cuda(then(synchronises), "cuda_graph").advisories
    assert_clean(on_cuda(then(lambda m, h: torch.nn.functional.dropout(h)), NEED_CUDA))


def test_the_manuals_triton_kernel_is_found_wrong_at_129_and_passes_once_mended(project):
    pytest.importorskip("triton")
    [kernel], [command] = (blocks("docs/how-to/functions.md", kind) for kind in ("py", "sh"))
    words = (*shlex.split(command)[2:], "--backend", "cuda")
    project.write("kernel.py", kernel)
    assert "fails at width 129, passes at 128" in project.modtests(*words, exit=1)
    block = "BLOCK=min(triton.next_power_of_2(x.shape[1]), 256)"
    narrow = kernel.replace("BLOCK=128", block).replace("Dim(8)", "Dim(8, max=256)")
    project.write("kernel.py", narrow)
    project.modtests(*words, "--check=side_stream", "--check=cuda_graph", exit=0)
