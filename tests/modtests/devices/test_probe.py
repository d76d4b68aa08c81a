import sys

import pytest

from modtests.devices import probe as probing
from modtests.devices.probe import probe, probe_all
from modtests_ci.backends import Backend


@pytest.fixture
def vendor(project, monkeypatch):
    """A declared backend whose package runs this code."""
    monkeypatch.setenv("PYTHONPATH", str(project.path))

    def declare(name, code):
        project.write(f"{name}_driver.py", code)
        return Backend(name, "cpu", imports=f"{name}_driver")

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


def test_the_caller_does_not_import_torch(project):
    code = """if True:
        import sys
        from modtests.devices.probe import probe_all
        from modtests_ci.backends import BUILT_IN
        cpu, sim = probe_all([BUILT_IN["cpu"], BUILT_IN["sim"]])
        print(cpu.count, sim.count, list(sim.versions), "torch" in sys.modules)
    """
    assert project.call(sys.executable, "-c", code).strip() == "1 2 ['torch'] False"
