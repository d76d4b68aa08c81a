"""The parent of a shard's pytest processes. It imports once, forks, reaps, and kills.

It runs no code of the suite and never touches a device. When the supervisor's link closes, for
whatever reason, it ends all its descendants, so none outlives a SIGKILL.
"""

import contextlib
import gc
import importlib
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import msgspec
import psutil

from modtests_ci.processes import adopt_orphans, end_group, end_tree
from modtests_ci.run.protocol.messages import SETTINGS_VARIABLE, Exited, Kill, ServerSettings, Start
from modtests_ci.run.protocol.sockets import Link, dial
from modtests_ci.run.protocol.stacks import DUMP_SIGNAL
from modtests_ci.run.pytest_side.shutdown import exit_after

CHILD = "modtests_ci.run.pytest_side.child"

GRACE = 2.0
"""Seconds in which interrupted workers may tear their fixtures down."""

_POLL = 0.02


class ForkServer:
    def __init__(self, settings: ServerSettings) -> None:
        self._cold = settings.cold
        self._link = Link(dial(settings.address, settings.name))
        self._living: dict[int, Start] = {}
        self._pids: dict[str, int] = {}
        self._interpreters: dict[int, subprocess.Popen[bytes]] = {}
        self._alarm, self._bell = socket.socketpair()
        if sys.platform != "win32":
            self._bell.setblocking(False)
            signal.set_wakeup_fd(self._bell.fileno(), warn_on_full_buffer=False)
            signal.signal(signal.SIGCHLD, lambda *_: None)

    def serve(self) -> None:
        patience = _POLL if sys.platform == "win32" else None
        while True:
            ready, _, _ = select.select([self._link.socket, self._alarm], [], [], patience)
            if self._alarm in ready:
                self._alarm.recv(4096)
            self._report_exits()
            if self._link.socket in ready:
                messages = self._link.read()
                if messages is None:
                    return
                for message in messages:
                    if isinstance(message, Start):
                        self._start(message)
                    elif isinstance(message, Kill):
                        self._kill(self._pids[message.name])

    def end_all(self) -> None:
        if sys.platform != "win32":
            for pid in self._living:
                os.kill(pid, signal.SIGINT)
            deadline = time.monotonic() + GRACE
            while self._living and time.monotonic() < deadline:
                time.sleep(_POLL)
                self._report_exits()
        while children := psutil.Process().children():
            for child in children:
                end_tree(child.pid)
            if psutil.wait_procs(children, timeout=1)[1]:
                return  # Stuck in a driver: the kill takes effect when the call returns.

    def _start(self, start: Start) -> None:
        pid = self._spawn(start) if self._cold else self._fork(start)
        self._living[pid], self._pids[start.name] = start, pid

    def _spawn(self, start: Start) -> int:
        process = subprocess.Popen(
            [sys.executable, "-m", CHILD],
            env=os.environ | {SETTINGS_VARIABLE: msgspec.json.encode(start).decode()},
            start_new_session=True,
        )
        self._interpreters[process.pid] = process
        return process.pid

    def _fork(self, start: Start) -> int:
        assert sys.platform != "win32"
        # The only other threads are OpenBLAS's, which it stops for a fork.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pid = os.fork()
        if pid:
            return pid
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            for inherited in (self._link.socket, self._alarm, self._bell):
                inherited.close()
            exit_after(lambda: importlib.import_module(CHILD).live(start))
        finally:
            os._exit(1)

    def _kill(self, pid: int) -> None:
        if pid in self._living:
            _ask_for_stack(pid, Path(self._living[pid].stack_file))
            end_tree(pid)
        else:
            end_group(pid)

    def _report_exits(self) -> None:
        for pid, status in self._reap():
            if process := self._interpreters.pop(pid, None):
                process.returncode = status
            if start := self._living.pop(pid, None):
                self._link.send(Exited(start.name, status))

    def _reap(self) -> Iterator[tuple[int, int]]:
        if sys.platform == "win32":
            for pid, process in list(self._interpreters.items()):
                if (status := process.poll()) is not None:
                    yield pid, status
        else:
            with contextlib.suppress(ChildProcessError):
                while (ended := os.waitpid(-1, os.WNOHANG))[0]:  # Adopted orphans too.
                    yield ended[0], os.waitstatus_to_exitcode(ended[1])


def _ask_for_stack(pid: int, file: Path) -> None:
    """Waits until the file has stopped growing, for a second at most."""
    if DUMP_SIGNAL is None or not file.exists():
        return
    sizes = [file.stat().st_size]
    os.kill(pid, DUMP_SIGNAL)
    while len(sizes) < 10 and (sizes[-1] == sizes[0] or sizes[-1] != sizes[-2]):
        time.sleep(0.1)
        sizes.append(file.stat().st_size)


def _warm_up(modules: tuple[str, ...]) -> None:
    gc.disable()
    importlib.import_module(CHILD).warm_up()
    for module in modules:
        with contextlib.suppress(Exception):  # A worker will meet the error, and report it.
            importlib.import_module(module)
    # A collection in a worker would otherwise walk, and so copy, all that was imported here.
    gc.freeze()
    gc.enable()


def main() -> None:
    settings = msgspec.json.decode(os.environ.pop(SETTINGS_VARIABLE), type=ServerSettings)
    adopt_orphans()
    # A batch system signals every process of a job. The supervisor decides what follows.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    try:
        if not settings.cold:
            _warm_up(settings.preload)
        server = ForkServer(settings)
        try:
            server.serve()
        finally:
            server.end_all()
    finally:
        shutil.rmtree(settings.scratch, ignore_errors=True)  # A killed supervisor cannot.
    os._exit(0)  # Unloading torch takes half a second, and there is nothing to save.


if __name__ == "__main__":
    main()
