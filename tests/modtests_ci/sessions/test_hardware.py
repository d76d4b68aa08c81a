import pytest

from modtests_ci.backends import BUILT_IN, Backend
from modtests_ci.sessions.hardware import what_is_lacking


@pytest.mark.parametrize(
    ("script", "present"),
    [
        ("echo 580.65.06; echo 580.65.06", True),
        ("echo 'No devices were found'; exit 6", False),
        ("echo 'Failed to initialize NVML'", False),
        ("true", False),
    ],
)
def test_cuda_needs_a_driver_that_lists_a_gpu(nvidia_smi, script, present):
    nvidia_smi(script)
    assert (what_is_lacking(BUILT_IN["cuda"]) is None) is present


def test_mps_needs_apple_silicon(monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    assert "Apple silicon" in what_is_lacking(BUILT_IN["mps"])
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    assert what_is_lacking(BUILT_IN["mps"]) is None


@pytest.mark.parametrize("backend", [BUILT_IN["cpu"], BUILT_IN["sim"], Backend("npu", "npu")])
def test_the_rest_is_left_to_torch(backend):
    assert what_is_lacking(backend) is None


@pytest.mark.parametrize("session", [["cuda"], ["shard", "--", "cuda-2"]])
def test_a_session_without_its_hardware_fails_before_it_installs(nox, nvidia_smi, session):
    nvidia_smi("exit 6")
    output = nox("-s", *session, exit=1)
    assert "This machine cannot run cuda: nvidia-smi" in output
    assert "nox -s sim" in output
    assert "pip install" not in output


def test_a_session_for_which_no_build_fits_fails_before_it_installs(nox, nvidia_smi):
    nvidia_smi("echo 580.65.06, 7.0")
    nox.project.write(
        "noxfile.py",
        """
        from modtests_ci.sessions import add_sessions, wheel_index
        wheel_index.PYTORCH = "file:///nowhere"
        add_sessions()
        """,
    )
    output = nox("-s", "cuda", env={"MODTESTS_TORCH": "2.15.0", "MODTESTS_TORCH_INDEX": ""}, exit=1)
    assert "No build of torch 2.15.0" in output
    assert "pip" not in output
