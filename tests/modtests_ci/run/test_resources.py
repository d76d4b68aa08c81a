"""Which devices and how many cores a shard takes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modtests_ci.backends import BUILT_IN
from modtests_ci.errors import UsageError
from modtests_ci.run import resources
from modtests_ci.run.resources import (
    WORKER_MEMORY,
    Resources,
    shared_workers,
    usable_cores,
    usable_memory,
)

CUDA, HIP = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
GIB = 2**30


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


def test_a_containers_limit_bounds_the_memory_and_its_cached_files_do_not(tmp_path):
    (tmp_path / "memory.stat").write_text("anon 300\nfile 600\nshmem 50\n")
    (tmp_path / "memory.max").write_text("max\n")
    assert usable_memory(tmp_path) > 1000
    (tmp_path / "memory.max").write_text("1000\n")
    assert usable_memory(tmp_path) == 650


@pytest.mark.parametrize(
    ("devices", "spare", "cores", "memory", "tests", "workers"),
    [
        (1, 78, 16, 128, 9000, 16),
        (1, 15, 4, 28, 9000, 4),
        (1, 7, 16, 128, 9000, 3),
        (2, 78, 16, 11, 9000, 5),
        (2, 78, 200, 1000, 9000, 32),
        (1, 78, 16, 128, 3, 3),
        (4, 1, 2, 1, 9000, 4),
    ],
)
def test_small_tests_get_workers_by_cores_and_memory(devices, spare, cores, memory, tests, workers):
    assert shared_workers(devices, spare * GIB, cores, memory * GIB, tests) == workers


@given(st.integers(1, 8), st.integers(0, 99 * GIB), st.integers(1, 99), st.integers(0, 99 * GIB))
def test_workers_beyond_one_a_device_always_have_room(devices, spare, cores, memory):
    workers = shared_workers(devices, spare, cores, memory, 9000)
    assert workers >= devices
    if workers > devices:
        assert workers <= min(cores, memory / WORKER_MEMORY)
        assert -(-workers // devices) * WORKER_MEMORY <= spare


@pytest.mark.parametrize(
    ("given", "small", "workers"),
    [
        ({}, True, 8),
        ({}, False, 3),
        ({"workers": 2}, True, 2),
        ({"spare_memory": None}, True, 3),
        ({"left_out": {"1": "It is bad."}}, False, 2),
        ({"left_out": {"1": "It is bad."}, "spare_memory": 5 * GIB}, True, 4),
    ],
)
def test_only_small_tests_share_a_device(monkeypatch, given, small, workers):
    monkeypatch.setattr(resources, "usable_cores", lambda: 8)
    monkeypatch.setattr(resources, "usable_memory", lambda: 64 * GIB)
    monkeypatch.delenv(CUDA, raising=False)
    machine = Resources(BUILT_IN["cuda"], device_count=3, **{"spare_memory": 80 * GIB} | given)
    assert machine.sized_for(9000, small=small).worker_count() == workers
