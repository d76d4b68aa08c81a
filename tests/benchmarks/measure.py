"""What every benchmark shares. A topic is a module here with `run(bench) -> Iterable[Figure]`."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

MODTESTS = (sys.executable, "-m", "modtests")
PYTEST = (sys.executable, "-m", "pytest")
REPEATS = 3


@dataclass(frozen=True)
class Bench:
    scratch: Path
    """An empty folder for this topic."""
    scale: float = 1.0
    """Below 1, a quick trial at a fraction of each size."""
    pytorch_tests: Path | None = None
    """PyTorch's test_modules.py, the peer of the matrix."""

    def size(self, full):
        return max(1, round(full * self.scale))


@dataclass(frozen=True)
class Figure:
    what: str
    unit: str
    ours: float
    peer: float | None = None
    peer_name: str = ""
    target: str = ""
    """In words, as in `at most a third`."""
    met: bool | None = None


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    """User and system seconds of the process and of the descendants that were waited for."""
    megabytes: float
    """The peak resident size of the largest of those."""
    output: str


def measure(command, cwd, *, env=None, exits=(0,)):
    """Run a command to its end. An unexpected exit status voids the measurement."""
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            [str(word) for word in command],
            cwd=cwd,
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read().decode(errors="replace")
    if process.returncode not in exits:
        raise RuntimeError(f"{command} exited {process.returncode}:\n{output[-40_000:]}")
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e6, output)


def best(*trials, key=lambda cost: cost.wall):
    """The best of each. They take turns, so that a machine's changing speed favours none."""
    rounds = [[trial() for trial in trials] for _ in range(REPEATS)]
    return [min(costs, key=key) for costs in zip(*rounds, strict=True)]
