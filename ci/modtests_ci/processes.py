"""Ending the processes that we started, and nothing else."""

import contextlib
import ctypes
import os
import signal
import sys

import psutil

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def end_tree(pid: int) -> None:
    """Kill a child, its descendants, and the process group that it leads or led, if any."""
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        root.suspend()  # So that it starts nothing new while its children are listed.
        for process in (*root.children(recursive=True), root):
            with contextlib.suppress(psutil.Error):
                process.kill()
    end_group(pid)


def end_group(leader: int) -> None:
    """Kill what is left of the process group of a child, which may itself be gone."""
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)


def die_with_parent() -> None:
    """On Linux, have this process killed when the thread that started it ends."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def adopt_orphans() -> None:
    """On Linux, become the parent of every descendant that loses its own."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def describe_exit(status: int) -> str:
    """As in `killed by SIGSEGV (Segmentation fault)`. A negative status is a signal."""
    if status >= 0:
        return f"exited with status {status if status < 256 else hex(status)}"
    names = {int(known): known.name for known in signal.Signals}
    return f"killed by {names.get(-status, f'signal {-status}')} ({signal.strsignal(-status)})"
