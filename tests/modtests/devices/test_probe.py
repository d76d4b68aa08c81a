import sys

import psutil
import pytest

from modtests.devices import probe as probing
from modtests.devices.probe import probe, probe_all
from modtests.devices.probe_child import Question, ask
from modtests_ci.backends import BUILT_IN, Backend


@pytest.fixture
def vendor(project, monkeypatch):
    """A declared backend whose package runs this code."""
    monkeypatch.setenv("PYTHONPATH", str(project.path))

    def declare(name, code, **fields):
        project.write(f"{name}_driver.py", code)
        return Backend(name, "cpu", imports=f"{name}_driver", **fields)

    return declare


def test_a_driver_that_prints_or_dies_costs_only_its_own_backend(vendor):
    loud = vendor("loud", "print('{not json', end='')")
    dead = vendor("dead", "import os, sys; print('no firmware', file=sys.stderr); os._exit(7)")
    first, second, third = probe_all([loud, dead, vendor("fine", "")])
    assert (first.present, second.present, third.present) == (True, False, True)
    assert "ended with status 7 (no firmware)" in second.absence


def test_a_driver_that_hangs_is_given_up(vendor, monkeypatch):
    monkeypatch.setattr(probing, "TIMEOUT", 0.5)
    assert (
        "gave no answer in 0.5 s" in probe(vendor("stuck", "import time; time.sleep(600)")).absence
    )


def test_a_later_backend_has_the_whole_time_for_its_import(vendor):
    backends = [vendor("quick", ""), vendor("slow", "import time; time.sleep(2.5)")]
    [reply] = ask([Question(backends)], to_import=120, to_answer=2)
    assert [each.backend for each in reply.found] == ["quick", "slow"]


@pytest.fixture
def cards(vendor, monkeypatch):
    """Three cards. Whatever process sees card b runs `fault`, when its driver counts or loads."""
    monkeypatch.setenv("CARDS", "a,b,c")

    def declare(fault):
        code = f"import os\nif 'b' in os.environ['CARDS']:\n    {fault}"
        return vendor("cards", code, visible_devices="CARDS")

    return declare


def faults(presence):
    return {each.device.id: each.fault for each in presence.tried}


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raise OSError('fallen off the bus')", "raised OSError: fallen off the bus"),
        ("os.kill(os.getpid(), 9)", "killed by SIGKILL"),
    ],
)
def test_a_card_that_spoils_every_process_costs_only_itself(cards, fault, cause):
    found = probe(cards(fault))
    assert (found.present, found.count) == (True, 3)
    assert [id for id, fault in faults(found).items() if fault] == ["b"]
    assert cause in faults(found)["b"]


def test_only_the_devices_that_are_asked_for_are_tried(cards):
    backend = cards("assert os.environ['CARDS'] != 'b', 'bad card'")
    assert faults(probe(backend, ("0", "2"))) == {"a": "", "c": ""}
    assert "absent: on device b, importing cards_driver raised" in probe(backend, ("b",)).absence
    assert "not among" in probe(backend, ("7",)).absence


# All of torch that the probe needs for cuda. It imports in no time, and can hang in a kernel.
TORCH = """
    import os, sys, time, types

    seen = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")
    __version__, version = "2.13.0", types.SimpleNamespace(cuda="13.0", hip=None, xpu=None)
    backends = types.SimpleNamespace(mps=types.SimpleNamespace(is_built=bool))

    class cuda:
        def is_available(): return os.environ["FAULT"] != "hides" or "1" not in seen
        def device_count(): return len(seen)
        def get_device_name(index): return "H100"
        def mem_get_info(index): return 70, 80
        def get_device_properties(index):
            return types.SimpleNamespace(major=9, minor=0, uuid="uuid" + seen[index])

    def why_unusable(backend, index):
        if seen[index] == "1" and os.environ["FAULT"] == "hangs":
            time.sleep(600)
        return ""

    sys.modules["modtests.devices.kernel"] = sys.modules[__name__]
"""


@pytest.fixture
def two_gpus(project, monkeypatch, nvidia_smi):
    project.write("torch.py", TORCH)
    monkeypatch.setenv("PYTHONPATH", str(project.path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    nvidia_smi(
        "echo 580.65, 9.0, GPU-uuid0, Default; echo 580.65, 9.0, GPU-uuid1, Exclusive_Process"
    )

    def probe_with(fault):
        monkeypatch.setenv("FAULT", fault)
        return probe(BUILT_IN["cuda"])

    return probe_with


def test_nvidia_smi_adds_the_driver_and_which_card_cannot_be_shared(two_gpus):
    shared, exclusive = two_gpus("none").tried
    assert (shared.label, shared.device.driver) == ("device 0 (H100, sm_90, GPU-uuid0)", "580.65")
    assert (shared.spare_memory, exclusive.spare_memory) == (70, 0)


@pytest.mark.parametrize(("fault", "cause"), [("hides", "sees no device"), ("hangs", "no answer")])
def test_one_bad_gpu_leaves_the_other(two_gpus, monkeypatch, fault, cause):
    monkeypatch.setattr(probing, "DEVICE_TIMEOUT", 5.0)
    before = psutil.Process().children()
    found = two_gpus(fault)
    assert (found.present, faults(found)["0"]) == (True, "")
    assert cause in faults(found)["1"]
    assert set(psutil.Process().children()) <= set(before)


def test_the_caller_does_not_import_torch(project):
    code = """if True:
        import sys
        from modtests.devices.probe import probe_all
        from modtests_ci.backends import BUILT_IN
        cpu, sim = probe_all([BUILT_IN["cpu"], BUILT_IN["sim"]])
        print(cpu.count, sim.count, list(sim.versions), "torch" in sys.modules)
    """
    assert project.call(sys.executable, "-c", code).strip() == "1 2 ['torch'] False"
