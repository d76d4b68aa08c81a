"""Which devices and how many cores a shard takes."""

import pytest

from modtests_ci.backends import BUILT_IN
from modtests_ci.errors import UsageError
from modtests_ci.run import resources
from modtests_ci.run.resources import Resources, usable_cores

CUDA, HIP = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"


def entries(backend, environ, devices, count):
    asked = tuple(devices.split(",")) if devices else ()
    return ",".join(Resources(BUILT_IN[backend], None, asked, count).mask_entries(environ))


@pytest.mark.parametrize(
    ("backend", "environ", "devices", "count", "expected"),
    [
        ("cuda", {}, "", 3, "0,1,2"),
        ("cuda", {}, "2,0,2", 3, "2,0"),
        ("cuda", {}, "GPU-aa", 3, "GPU-aa"),
        ("cuda", {CUDA: "6, 4"}, "", 2, "6,4"),
        ("cuda", {CUDA: "1,0"}, "0", 2, "1"),
        ("cuda", {CUDA: "4,6"}, "6", 2, "6"),
        ("cuda", {CUDA: "0,-1,2"}, "", 1, "0"),
        ("cuda", {CUDA: "GPU-aa,GPU-bb"}, "1", 2, "GPU-bb"),
        ("cuda", {CUDA: "MIG-GPU-aa/1/0"}, "", 1, "MIG-GPU-aa/1/0"),
        ("rocm", {CUDA: "2,3"}, "", 2, "2,3"),
        ("rocm", {CUDA: "2,3", HIP: "5"}, "", 1, "5"),
        ("rocm", {"ROCR_VISIBLE_DEVICES": "4,5"}, "", 2, "0,1"),
        ("xpu", {"ZE_AFFINITY_MASK": "0.0,0.1"}, "", 2, "0.0,0.1"),
        ("cpu", {CUDA: "0,1"}, "", 1, ""),
    ],
)
def test_workers_stay_within_the_runners_mask(backend, environ, devices, count, expected):
    assert entries(backend, environ, devices, count) == expected


@pytest.mark.parametrize(
    ("backend", "environ", "devices", "words"),
    [
        ("cuda", {}, "2", "positions from 0 to 1"),
        ("cuda", {CUDA: "4,6"}, "5", f"{CUDA}=4,6"),
        ("cuda", {CUDA: "GPU-aa,GPU-bb"}, "GPU-cc", "not among"),
        ("cuda", {CUDA: ""}, "", "hides every cuda device"),
        ("mps", {}, "0", "no variable hides the others"),
    ],
)
def test_a_device_outside_the_mask_is_refused(backend, environ, devices, words):
    with pytest.raises(UsageError, match=words):
        entries(backend, environ, devices, 2)


@pytest.mark.parametrize(
    ("backend", "devices", "workers", "threads"),
    [("cpu", (), 8, "1"), ("cuda", (), 4, "2"), ("cuda", ("0", "2"), 2, "4"), ("mps", (), 1, "8")],
)
def test_workers_share_the_cores(monkeypatch, backend, devices, workers, threads):
    monkeypatch.setattr(resources, "usable_cores", lambda: 8)
    monkeypatch.delenv(CUDA, raising=False)
    machine = Resources(BUILT_IN[backend], devices=devices, device_count=4)
    assert machine.worker_count() == workers
    assert set(machine.thread_limits({}).values()) == {threads}
    assert set(machine.thread_limits({"OMP_NUM_THREADS": "3"}).values()) == {"3"}


def test_a_containers_quota_limits_the_cores(tmp_path):
    quota = tmp_path / "cpu.max"
    unlimited = usable_cores(quota)
    quota.write_text("max 100000\n")
    assert usable_cores(quota) == unlimited
    quota.write_text("50000 100000\n")
    assert usable_cores(quota) == 1
