"""The Python stack of a process that crashed or hung: written by it, read by the supervisor."""

import faulthandler
import os
import re
import signal
import sys
from pathlib import Path
from typing import NoReturn

from modtests_ci.records.finding import source_line

# Suites use SIGUSR1 and SIGUSR2 themselves, so prefer a signal that has no name of its own.
DUMP_SIGNAL: int | None = getattr(signal, "SIGRTMAX", getattr(signal, "SIGUSR2", None))

_MACHINERY = re.compile(
    r'File ".*[/\\](_pytest|pluggy|execnet|xdist|modtests_ci)[/\\]|File "<(frozen|remote)'
)

_descriptor = -1


def write_stacks_to(path: str) -> None:
    """From now on a fatal signal, `DUMP_SIGNAL` or `os._exit` leaves the stack in that file."""
    global _descriptor
    _descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    reclaim_fault_handler()
    if sys.platform != "win32" and DUMP_SIGNAL is not None:
        faulthandler.register(DUMP_SIGNAL, _descriptor)
        os.register_at_fork(after_in_child=faulthandler.disable)
    getpid, pid, leave = os.getpid, os.getpid(), os._exit

    def _exit(status: int) -> NoReturn:
        if getpid() == pid:
            faulthandler.dump_traceback(_descriptor, all_threads=False)
        leave(status)

    _exit.__module__, _exit.__qualname__ = "os", "_exit"  # So that it can still be pickled.
    os._exit = _exit


def reclaim_fault_handler() -> None:
    """pytest points it at standard error, where the stacks of all workers would mix."""
    faulthandler.enable(_descriptor)


def expect_hang(seconds: float) -> None:
    """Windows has no signal with which to ask for the stack, so it is written unasked."""
    if DUMP_SIGNAL is None:
        faulthandler.dump_traceback_later(seconds, file=_descriptor)


def without_machinery(traceback: str) -> str:
    """A traceback as Python prints it, less the frames of pytest and the runner."""
    entries = re.split(r"^(?!    )", traceback, flags=re.MULTILINE)
    return "".join(entry for entry in entries if not _MACHINERY.match(entry, pos=2))


def innermost_line(path: Path) -> str:
    """Where the thread that crashed was; empty if it left no stack."""
    stack = read_stack(path).rpartition("Current thread")[2]
    frame = re.search(r'^  File "(.*)", line (\d+)', stack, re.MULTILINE)
    return source_line(frame[1], int(frame[2])) if frame else ""


def read_stack(path: Path) -> str:
    """Without the frames of pytest and the runner, and the threads that have no others."""
    if not path.exists():
        return ""
    threads = path.read_text(encoding="utf-8", errors="replace").split("\n\n")
    kept = []
    for thread in (each for each in threads if "in _thread_receiver" not in each):
        lines = [line for line in thread.splitlines() if not _MACHINERY.search(line)]
        if thread.startswith("Fatal") or any(line.startswith("  File ") for line in lines):
            kept.append("\n".join(lines))
    return "\n\n".join(kept)
