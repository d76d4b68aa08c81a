"""What it costs to record each test's use of the device, beside the rest of such a test."""

import time
import timeit
import types
from pathlib import Path

from tests.benchmarks.measure import MODTESTS, Figure, measure

SUITE = """
import pytest, torch

@pytest.mark.parametrize("n", range({}))
def test_it(n):
    x = torch.ones(8, device="lazy" if n % 2 else "cpu")
    assert (x + x).sum().item() == 16
"""
TARGET = "at most 0.2 ms"


def microseconds(work):
    return min(timeit.repeat(work, timer=time.process_time, number=2000, repeat=5)) / 2000 * 1e6


def cost_of_a_test(bench):
    """All processes together, from two runs that differ only in their number of tests."""
    (bench.scratch / "pyproject.toml").write_text('[tool.modtests.backends.sim]\nenv = { A = "1" }')
    sizes, costs = (2, 2 + bench.size(4000)), []
    for size in sizes:
        (bench.scratch / "test_it.py").write_text(SUITE.format(size))
        command = [*MODTESTS, "run", "--backend=sim", "--workers=1", "--require-device"]
        costs.append(measure(command, bench.scratch).cpu)
    return (costs[1] - costs[0]) / (sizes[1] - sizes[0]) * 1e6


def run(bench):
    whole = cost_of_a_test(bench)

    import torch

    from modtests.devices.meters import meter_for
    from modtests.devices.sim import simulate
    from modtests.devices.sim.usage import Lease
    from modtests_ci.backends import BUILT_IN, Backend
    from modtests_ci.records.journal import Attempt
    from modtests_ci.run.pytest_side.device_use import DeviceUse
    from tests.modtests.devices.allocator_stand_in import Allocator

    item = types.SimpleNamespace(path=Path(), fixturenames=["n"])

    def recording(backend, work):
        use = DeviceUse(meter_for(backend))

        def test():
            use.begin()
            work()
            use.finish(item, [Attempt("passed", 0.0, "")])

        return microseconds(test) - microseconds(work)

    cuda, gpu = Allocator(setattr), Backend("gpu", "cuda")
    for what, backend, work in [
        ("on sim", BUILT_IN["sim"], lambda: None),
        ("that allocates, on a stand-in for CUDA's allocator", gpu, lambda: cuda.tensor(512)),
        ("that does not, on the same", gpu, lambda: None),
    ]:
        ours = recording(backend, work)
        peer = "the least test, in a whole run on sim"
        yield Figure(f"Recording a test {what}, CPU", "µs", ours, whole, peer, TARGET, ours <= 200)
    with simulate() as device:
        x = torch.ones(8, device=device)
        ours, peer = microseconds(lambda: Lease(0, 32)), microseconds(lambda: x + x)
        yield Figure("Counting a new tensor on sim, CPU", "µs", ours, peer, "adding two there")
