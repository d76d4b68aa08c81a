import functools
import gc
import types

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from modtests.devices import meters
from modtests.devices.sim import simulate
from modtests_ci.backends import BUILT_IN, Backend
from modtests_ci.plugin.hookspecs import Reading
from tests.modtests.devices.allocator_stand_in import Allocator

GPU = Backend("gpu", "cuda")
NPU = Backend("npu", "npu")


def allocator(patches, devices=1):
    return Allocator(functools.partial(patches.setattr, raising=False), devices)


def seen(meter):
    return meter.read()[:2]


def test_a_device_that_has_not_started_is_not_asked(monkeypatch):
    cuda = allocator(monkeypatch)
    meter = meters.meter_for(GPU)
    assert (meter.is_started(), meter.read(), cuda.resets) == (False, Reading(False), 0)
    cuda.tensor(512)
    assert (meter.is_started(), seen(meter)) == (True, (True, 512))


STEPS = st.lists(
    st.tuples(
        st.sampled_from(["make", "make", "free", "reset", "general reset", "totals", "test ends"]),
        st.integers(0, 1),
        st.integers(1, 8),
    ),
    max_size=30,
)


def play(steps, is_metered):
    """All that the suite reads; and for each test what the meter says, beside the truth."""
    with pytest.MonkeyPatch.context() as patches:
        cuda, blocks, suite, tests = allocator(patches, 2), ([], []), [], []
        meter = is_metered and meters.meter_for(GPU)
        patches.setattr(torch.cuda, "_initialized", True)
        peaks, used = [0, 0], set()
        for step, device, size in [*steps, ("test ends", 0, 0)]:
            if step == "make":
                blocks[device].append(cuda.tensor(512 * size, device))
                peaks[device] = max(peaks[device], torch.cuda.memory_allocated(device))
                used.add(device)
            elif step == "free":
                del blocks[device][-1:]
            elif step == "reset":
                torch.cuda.reset_peak_memory_stats(device)
            elif step == "general reset":
                torch.accelerator.reset_peak_memory_stats(device)
            elif step == "totals" and not any(blocks):
                torch.cuda.reset_accumulated_memory_stats(device)
            elif step == "test ends" and meter:
                truth = bool(used), max((peaks[each] for each in used), default=None)
                tests.append((seen(meter), truth))
                peaks, used = [*map(torch.cuda.memory_allocated, (0, 1))], set()
            suite.append((torch.cuda.memory_stats(device), torch.accelerator.memory_stats(device)))
    return suite, tests


@settings(max_examples=40)
@given(STEPS)
def test_each_test_gets_its_own_peak_and_the_suite_reads_what_it_would_without_a_meter(steps):
    suite, tests = play(steps, is_metered=True)
    assert suite == play(steps, is_metered=False)[0]
    assert [said for said, _ in tests] == [truth for _, truth in tests]


def test_a_small_peak_after_a_large_one_is_the_tests_own_and_not_the_suites(monkeypatch):
    cuda = allocator(monkeypatch)
    meter = meters.meter_for(GPU)
    for size in 4096, 512:
        cuda.tensor(size)
        assert (seen(meter), torch.cuda.max_memory_allocated()) == ((True, size), 4096)
    cuda.tensor(2048)
    torch.cuda.reset_peak_memory_stats()
    assert (seen(meter), torch.cuda.max_memory_allocated()) == ((True, 2048), 0)


def test_an_allocator_that_counts_nothing_leaves_it_unknown(monkeypatch):
    cuda = allocator(monkeypatch)
    meter = meters.meter_for(GPU)
    cuda.tensor(1)
    assert [meter.read().used, meter.read().used] == [True, False]
    monkeypatch.setenv("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")
    assert meter.read().used is None
    monkeypatch.delenv("PYTORCH_NO_CUDA_MEMORY_CACHING")
    cuda._stats.clear()
    assert meter.read().used is None


@pytest.mark.parametrize(
    ("offers", "answers"),
    [
        ("memory_stats", [(True, 4096), (True, None), (False, None)]),
        ("memory_allocated max_memory_allocated", [(True, 4096), (None, None), (None, None)]),
        ("", [(None, None)] * 3),
    ],
)
def test_a_declared_backend_is_never_reset_and_says_what_it_can(monkeypatch, offers, answers):
    cuda = allocator(monkeypatch)
    names = {name: getattr(torch.cuda, name) for name in (*offers.split(), "is_available")}
    monkeypatch.setattr(torch, "npu", types.SimpleNamespace(**names), raising=False)
    meter, said = meters.meter_for(NPU), []
    for sizes in [4096], [512], []:
        [*map(cuda.tensor, sizes)]
        said.append(seen(meter))
    assert (said, cuda.resets) == (answers, 0)


def test_an_mps_without_statistics_shows_only_memory_that_stays(monkeypatch):
    monkeypatch.setattr(meters, "count_devices", lambda _: 1)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.mps, "current_allocated_memory", iter([0, 64, 64]).__next__)
    meter = meters.meter_for(BUILT_IN["mps"])
    assert [meter.read().used for _ in range(3)] == [None, True, None]


def test_sim_sees_each_operation_and_counts_shared_memory_once():
    meter = meters.meter_for(BUILT_IN["sim"])
    with simulate() as device:
        gc.collect()
        meter.read()
        base = meter.read().peak
        torch.ones(1000).sum()
        assert meter.read().used is False
        kept = torch.ones(1000, device=device)
        views = kept[:5], kept.view(10, 100), kept.detach()
        assert seen(meter) == (True, base + 4000)
        torch.ones(500, device=device)
        assert seen(meter) == (True, base + 6000)
        views[0].add_(1)
        assert seen(meter) == (True, base + 4000)
        kept.resize_(2000)
        del kept, views
        assert [meter.read().peak, meter.read().peak] == [base + 12_000, base]
