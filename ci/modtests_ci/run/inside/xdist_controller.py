"""xdist's controller, for workers that come and go as the supervisor decides."""

import contextlib
import queue
import socket
import threading
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest
from xdist.dsession import DSession
from xdist.workermanage import NodeManager, WorkerController

from modtests_ci.run.inside.gateways import gateway_to
from modtests_ci.run.inside.session import Session
from modtests_ci.run.messages import Listening, Lost
from modtests_ci.run.wire import Listener

_LINGER = 2.0
"""Seconds to wait for the link of a dead worker, which a child of it may hold open."""


class Host(DSession):
    """Sets each worker up as xdist does and relays its reports. It schedules nothing."""

    def __init__(
        self, config: pytest.Config, session: Session, supervisor: str, scratch: Path
    ) -> None:
        super().__init__(config)
        self._ours, self._supervisor = session, supervisor
        self._listener = Listener(scratch / "xdist")
        self._stopping = False
        self._all_reports = False

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        config = self.config
        self._session = session
        self._all_reports = _wants_reports(config)
        if not self._all_reports:
            config.option.verbose = -2  # Or the log would count the failures alone.
        # They would change what --last-failed and --new-first collect in the next shard.
        for name in ("lfplugin", "nfplugin"):
            if config.pluginmanager.has_plugin(name):
                config.pluginmanager.unregister(name=name)
        self.nodemanager = NodeManager(config, ["popen"] * self._ours.brief.workers)
        config.hook.pytest_xdist_setupnodes(config=config, specs=self.nodemanager.specs)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> bool:
        for loop in (self._admit_workers, self._hear_supervisor):
            threading.Thread(target=loop, daemon=True).start()
        self._ours.link.send(Listening(self._listener.address, self._ours.ignored_options))
        with contextlib.suppress(queue.Empty):
            while not self._stopping or self._active_nodes:
                event, details = self.queue.get(timeout=_LINGER if self._stopping else None)
                getattr(self, f"worker_{event}")(**details)
        assert self._session is not None
        self._ours.tests_are_over(self._session)
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_getremotemodule(self) -> str:
        return "from modtests_ci.run.inside.worker import work; work(channel)"

    def pytest_configure_node(self, node: WorkerController) -> None:
        node.workerinput["modtests"] = (self._supervisor, self._all_reports)

    def worker_called(self, name: str, connection: socket.socket) -> None:
        assert self.nodemanager is not None
        gateway = gateway_to(name, connection)
        node = WorkerController(self.nodemanager, gateway, self.config, self.queue.put)
        with contextlib.suppress(EOFError, ConnectionError):  # The supervisor sees it die.
            self.config.hook.pytest_xdist_newgateway(gateway=gateway)
            node.setup()
            self._active_nodes.add(node)

    def worker_workerready(self, node: WorkerController, workerinfo: Any) -> None:
        node.workerinfo = workerinfo | {"id": node.gateway.id, "spec": node.gateway.spec}
        self.config.hook.pytest_testnodeready(node=node)

    def worker_collectionfinish(
        self, node: WorkerController, ids: Sequence[str], group_names: object = None
    ) -> None:
        assert self._session is not None
        self._session.testscollected = len(ids)
        self.config.hook.pytest_xdist_node_collection_finished(node=node, ids=ids)

    def worker_workerfinished(self, node: WorkerController) -> None:
        self.worker_errordown(node, None)

    def worker_errordown(self, node: WorkerController, error: object | None) -> None:
        self._active_nodes.discard(node)
        self.config.hook.pytest_testnodedown(node=node, error=error)

    def worker_lost(self, lost: Lost) -> None:
        place = (lost.test, None, lost.test)
        report = pytest.TestReport(lost.test, place, {}, "failed", lost.message, "call")
        self.config.hook.pytest_runtest_logreport(report=report)

    def worker_stop(self) -> None:
        self._stopping = True

    def _admit_workers(self) -> None:
        while True:
            if caller := self._listener.accept():
                self.queue.put(("called", {"name": caller[0], "connection": caller[1]}))

    def _hear_supervisor(self) -> None:
        while isinstance(message := self._ours.link.receive(), Lost):
            self.queue.put(("lost", {"lost": message}))
        self.queue.put(("stop", {}))


def _wants_reports(config: pytest.Config) -> bool:
    """Whether anything here reads the reports of passing tests. They are most of xdist's cost."""
    hook = config.hook
    readers = [each.plugin for each in hook.pytest_runtest_logreport.get_hookimpls()]
    for summary in (hook.pytest_terminal_summary, hook.pytest_sessionfinish):
        readers += [each.plugin for each in summary.get_hookimpls() if _is_conftest(each.plugin)]
    homes = (getattr(each, "__name__", type(each).__module__) for each in readers)
    durations = config.getoption("durations", None) is not None
    return durations or any(not home.startswith(("_pytest.", "modtests")) for home in homes)


def _is_conftest(plugin: object) -> bool:
    return isinstance(plugin, ModuleType) and plugin.__name__.endswith("conftest")
