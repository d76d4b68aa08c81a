"""Starts and kills pytest processes, through fork servers.

There is one for each visibility mask, so that the mask is in place before anything is imported.
"""

import contextlib
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import psutil

from modtests_ci.processes import describe_exit, end_tree
from modtests_ci.run.protocol.messages import SETTINGS_VARIABLE, Kill, ServerSettings, Start
from modtests_ci.run.protocol.sockets import Hub

CAN_FORK = sys.platform == "linux"
"""macOS's system libraries do not survive a fork, and Windows has none."""

WARM_UP_SECONDS = 600.0
"""For importing pytest and torch, from however slow a disk."""

STOPPED_SECONDS = 10.0

_CLOSING_SECONDS = 3.5


@dataclass(slots=True)
class _Server:
    process: subprocess.Popen[bytes]
    began: float | None = None
    stopped_since: float | None = None
    ready: bool = False
    backlog: list[Start] = field(default_factory=list)


class Spawner:
    def __init__(
        self,
        hub: Hub,
        settings: ServerSettings,
        environ: Mapping[str, str],
        variable: str | None,
        log: Path,
    ) -> None:
        """`variable` is the backend's visibility variable."""
        self._hub, self._settings, self._log = hub, settings, log
        self._environ, self._variable = environ, variable
        self._by_mask: dict[str, str] = {}
        self._servers: dict[str, _Server] = {}
        self._parents: dict[str, str] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._servers

    def prepare(self, mask: str) -> str:
        """The name of the server for this mask, which is started if there is none."""
        if mask not in self._by_mask:
            name = self._by_mask[mask] = f"server{len(self._by_mask)}"
            settings = msgspec.json.encode(msgspec.structs.replace(self._settings, name=name))
            masked = {self._variable: mask} if self._variable else {}
            with self._log.open("ab") as log:
                process = subprocess.Popen(
                    [sys.executable, "-m", "modtests_ci.run.pytest_side.fork_server"],
                    env={**self._environ, **masked, SETTINGS_VARIABLE: settings.decode()},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    # Out of reach of Ctrl-C, and of a kill that is aimed at our process group.
                    start_new_session=True,
                    creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
                )
            self._servers[name] = _Server(process)
        return self._by_mask[mask]

    def start(self, start: Start, mask: str) -> None:
        name = self._parents[start.name] = self.prepare(mask)
        if self._servers[name].ready:
            self._hub.send(name, start)
        else:
            self._servers[name].backlog.append(start)

    def welcome(self, name: str) -> None:
        """That server has warmed up."""
        server = self._servers[name]
        server.ready = True
        for start in server.backlog:
            self._hub.send(name, start)

    def has_started(self, child: str) -> bool:
        return child in self._parents and self._servers[self._parents[child]].ready

    def kill(self, child: str) -> None:
        self._hub.send(self._parents[child], Kill(child))

    def fault(self, now: float) -> str | None:
        """What is wrong with a server, if anything."""
        for server in self._servers.values():
            if (status := server.process.poll()) is not None:
                return f"The process that starts the workers is gone: {describe_exit(status)}."
            server.began = server.began or now
            stopped = psutil.Process(server.process.pid).status() == psutil.STATUS_STOPPED
            server.stopped_since = (server.stopped_since or now) if stopped else None
            if now > (server.stopped_since or now) + STOPPED_SECONDS:
                return (
                    f"The process that starts the workers ({server.process.pid}) was stopped, as "
                    f"by SIGSTOP, and not continued within {STOPPED_SECONDS:g} s."
                )
            if not server.ready and now > server.began + WARM_UP_SECONDS:
                return "The process that starts the workers hung in its imports. Try --cold."
        return None

    def close(self) -> None:
        """Waits for them to end their children, which they do once the hub is closed."""
        deadline = time.monotonic() + _CLOSING_SECONDS
        for server in self._servers.values():
            patience = (
                max(0.0, deadline - time.monotonic())
                if server.ready and not server.stopped_since
                else 0
            )
            try:
                server.process.wait(patience)
            except subprocess.TimeoutExpired:
                end_tree(server.process.pid)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    server.process.wait(0.5)
