"""The supervisor's side of the launchers.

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
from msgspec import Struct

from modtests_ci.processes import describe_exit, end_tree
from modtests_ci.run.messages import Kill, Start
from modtests_ci.run.wire import Hub

ORDERS_VARIABLE = "MODTESTS_ORDERS"

CAN_FORK = sys.platform == "linux"
"""macOS's system libraries do not survive a fork, and Windows has none."""

WARM_UP_SECONDS = 600.0
"""For importing pytest and torch, from however slow a disk."""

_CLOSING_SECONDS = 3.5


class Orders(Struct, frozen=True):
    address: str
    scratch: str
    cold: bool
    preload: tuple[str, ...]
    name: str = ""


@dataclass(slots=True)
class _Launcher:
    process: subprocess.Popen[bytes]
    began: float
    ready: bool = False
    backlog: list[Start] = field(default_factory=list)


class Launchers:
    def __init__(
        self, hub: Hub, orders: Orders, environ: Mapping[str, str], variable: str | None, log: Path
    ) -> None:
        """`variable` is the backend's visibility variable."""
        self._hub, self._orders, self._log = hub, orders, log
        self._environ, self._variable = environ, variable
        self._by_mask: dict[str, str] = {}
        self._launchers: dict[str, _Launcher] = {}
        self._parents: dict[str, str] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._launchers

    def prepare(self, mask: str) -> str:
        """The name of the launcher for this mask, which is started if there is none."""
        if mask not in self._by_mask:
            name = self._by_mask[mask] = f"launcher{len(self._by_mask)}"
            orders = msgspec.json.encode(msgspec.structs.replace(self._orders, name=name))
            masked = {self._variable: mask} if self._variable else {}
            with self._log.open("ab") as log:
                process = subprocess.Popen(
                    [sys.executable, "-m", "modtests_ci.run.launcher"],
                    env={**self._environ, **masked, ORDERS_VARIABLE: orders.decode()},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    # Out of reach of Ctrl-C, and of a kill that is aimed at our process group.
                    start_new_session=True,
                    creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
                )
            self._launchers[name] = _Launcher(process, time.monotonic())
        return self._by_mask[mask]

    def start(self, start: Start, mask: str) -> None:
        name = self._parents[start.name] = self.prepare(mask)
        if self._launchers[name].ready:
            self._hub.send(name, start)
        else:
            self._launchers[name].backlog.append(start)

    def welcome(self, name: str) -> None:
        """That launcher has warmed up."""
        launcher = self._launchers[name]
        launcher.ready = True
        for start in launcher.backlog:
            self._hub.send(name, start)

    def has_started(self, child: str) -> bool:
        return child in self._parents and self._launchers[self._parents[child]].ready

    def kill(self, child: str) -> None:
        self._hub.send(self._parents[child], Kill(child))

    def fault(self) -> str | None:
        """What is wrong with a launcher, if anything."""
        for launcher in self._launchers.values():
            if (status := launcher.process.poll()) is not None:
                return f"The process that starts the workers is gone: {describe_exit(status)}."
            if not launcher.ready and time.monotonic() > launcher.began + WARM_UP_SECONDS:
                return "The process that starts the workers hung in its imports. Try --cold."
        return None

    def close(self) -> None:
        """Waits for them to end their children, which they do once the hub is closed."""
        deadline = time.monotonic() + _CLOSING_SECONDS
        for launcher in self._launchers.values():
            patience = max(0.0, deadline - time.monotonic()) if launcher.ready else 0
            try:
                launcher.process.wait(patience)
            except subprocess.TimeoutExpired:
                end_tree(launcher.process.pid)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    launcher.process.wait(0.5)
