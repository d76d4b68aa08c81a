import pytest

from modtests_ci.plugin.wants import devices_named, devices_wanted

REASONS = {
    "requires 2 GPUs": 2,
    "Need at least 4 CUDA devices": 4,
    "Test requires at least two GPUs to run.": 2,
    "needs 2+ gpus": 2,
    "2 or more visible CUDA devices are required": 2,
    "8-GPU test": 8,
    "needs 2 GPU(s)": 2,
    "test requires multiple hardware accelerators": 2,
    "multi-GPU not supported": 2,
    "multigpu": 2,
    "only one GPU detected": 2,
    "requires more than 1 GPU": 2,
    "requires more than 2 GPUs": 3,
    "Not enough GPUs": 2,
    "Requires: [GPUs>=2]": 2,
    "condition: torch.cuda.device_count() <= 1": 2,
    "fewer than 3 devices detected": 3,
    "": 1,
    "needs a GPU": 1,
    "needs 1 GPU": 1,
    "not enough GPU memory": 1,
    "needs 24 GB of GPU memory": 1,
    "only for CUDA 12 devices": 1,
    "needs sm_80 GPUs": 1,
    "compute capability 8.6 devices only": 1,
    "A100 GPUs only": 1,
    "Requires: [GPUs>=1]": 1,
    "needs 2 CPUs": 1,
    "multiprocessing fails on this device": 1,
}


def test_the_words_of_a_reason_tell_how_many_devices_it_wants():
    assert {reason: devices_named(reason) for reason in REASONS} == REASONS


def device_count():
    return 1


@pytest.mark.skipif(device_count() < 4, reason="no")
def marked(): ...


def in_its_body():
    if device_count() == 1:
        pytest.skip("no")


@pytest.mark.skipif(device_count() == 0, reason="no")
def adapts():
    return device_count() > 1


def test_so_does_a_condition_in_the_source_if_it_leads_to_a_skip():
    functions = marked, in_its_body, adapts, None, [].append
    assert [devices_wanted(each, "no") for each in functions] == [4, 2, 1, 1, 1]
