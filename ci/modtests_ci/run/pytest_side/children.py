"""Whether this process has had children, whose work on a device no meter of ours can see."""

import contextlib
import os
import re
import sys
from pathlib import Path

import psutil

if sys.platform != "win32":
    import resource

_HELPERS = re.compile(r"multiprocessing\.resource_tracker|torch_shm_manager|compile_worker")
"""Python and torch keep these for the life of a process. They run no test's code."""


class Children:
    def __init__(self) -> None:
        self._reaped = _reaped()
        self._helpers: set[int] = set()

    def begin(self) -> None:
        self._reaped = _reaped()

    def were_there(self) -> bool:
        """Whether one has ended since `begin`, or still lives."""
        return _reaped() != self._reaped or not all(map(self._is_idle, _living()))

    def _is_idle(self, pid: int) -> bool:
        if pid not in self._helpers:
            with contextlib.suppress(psutil.Error):
                if _HELPERS.search(" ".join(psutil.Process(pid).cmdline())):
                    self._helpers.add(pid)
        return pid in self._helpers


def _reaped() -> object:
    """It changes with each child that is waited for; always on Windows, which cannot tell."""
    if sys.platform == "win32":
        return object()
    return resource.getrusage(resource.RUSAGE_CHILDREN)


def _living() -> list[int]:
    """psutil reads every process of the machine, which takes longer than many a test."""
    if sys.platform == "linux":
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return []
        with contextlib.suppress(OSError):
            lists = (task / "children" for task in Path("/proc/self/task").iterdir())
            return [int(pid) for each in lists for pid in each.read_bytes().split()]
    return [child.pid for child in psutil.Process().children()]
