"""xdist's controller and worker plugins, for workers that someone else starts and feeds.

Import this only once pytest has loaded xdist: it warns of a plugin that is already imported.
"""

import contextlib
import queue
import socket
import warnings
from collections.abc import Sequence
from typing import Any

import execnet
import pytest
from xdist.dsession import DSession
from xdist.remote import WorkerInteractor, setup_config
from xdist.workermanage import NodeManager, WorkerController

from modtests_ci.adapters.execnet_internals import gateway_to

_ALL_REPORTS = "modtests_all_reports"

_LINGER = 2.0
"""Seconds to wait for the link of a dead worker, which a child of it may hold open."""


class Controller(DSession):
    """Sets each worker up as xdist does and relays its reports. It schedules nothing.

    `admit`, `report` and `stop` may be called from any thread.
    """

    def __init__(self, config: pytest.Config, workers: int, worker_code: str) -> None:
        """Each worker executes `worker_code` in place of `xdist.remote`."""
        super().__init__(config)
        self.all_reports = False
        """Whether the workers are to send the reports of passing tests too."""
        self._workers, self._worker_code, self._stopping = workers, worker_code, False
        config.pluginmanager.register(self, "dsession")

    def admit(self, name: str, connection: socket.socket) -> None:
        self.queue.put(("called", {"name": name, "connection": connection}))

    def report(self, report: pytest.TestReport) -> None:
        self.queue.put(("report", {"report": report}))

    def stop(self) -> None:
        self.queue.put(("stop", {}))

    def serve(self) -> None:
        """Returns after `stop`, once the workers have gone."""
        with contextlib.suppress(queue.Empty):
            while not self._stopping or self._active_nodes:
                event, details = self.queue.get(timeout=_LINGER if self._stopping else None)
                getattr(self, f"worker_{event}")(**details)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        self.nodemanager = NodeManager(self.config, ["popen"] * self._workers)
        self.config.hook.pytest_xdist_setupnodes(config=self.config, specs=self.nodemanager.specs)

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_getremotemodule(self) -> str:
        return self._worker_code

    def pytest_configure_node(self, node: WorkerController) -> None:
        node.workerinput[_ALL_REPORTS] = self.all_reports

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

    def worker_report(self, report: pytest.TestReport) -> None:
        self.config.hook.pytest_runtest_logreport(report=report)

    def worker_stop(self) -> None:
        self._stopping = True


class Relay(WorkerInteractor):
    """Tells the controller of failures and warnings, and of the rest only if it listens."""

    def __init__(self, config: pytest.Config, channel: execnet.Channel, basetemp: str) -> None:
        """Makes this pytest a worker in the eyes of xdist and of every plugin."""
        setup_config(config, basetemp)
        self._everything = config.workerinput[_ALL_REPORTS]  # type: ignore[attr-defined]
        self._warned: set[tuple[str, str, int]] = set()
        super().__init__(config, channel)

    def sendevent(self, name: str, **kwargs: object) -> None:
        # The journal has every result, so a report that cannot be sent must not end the worker.
        with contextlib.suppress(execnet.DumpError, OSError):
            self.channel.send((name, kwargs))

    @pytest.hookimpl
    def pytest_internalerror(self, excrepr: object) -> None:
        """The supervisor is told instead."""

    @pytest.hookimpl
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if (
            self._everything
            or self.config.hook.pytest_xdist_node_collection_finished.get_hookimpls()
        ):
            super().pytest_collection_finish(session)

    @pytest.hookimpl
    def pytest_runtest_logstart(self, nodeid: str, location: tuple[str, int | None, str]) -> None:
        if self._everything:
            super().pytest_runtest_logstart(nodeid, location)

    @pytest.hookimpl
    def pytest_runtest_logfinish(self, nodeid: str, location: tuple[str, int | None, str]) -> None:
        if self._everything:
            super().pytest_runtest_logfinish(nodeid, location)

    @pytest.hookimpl
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._everything or report.failed:
            data = self.config.hook.pytest_report_to_serializable(config=self.config, report=report)
            origin = {"worker_id": self.workerid, "testrun_uid": self.testrunuid}
            self.sendevent("testreport", data=data | origin)

    @pytest.hookimpl
    def pytest_warning_recorded(
        self,
        warning_message: warnings.WarningMessage,
        when: str,
        nodeid: str,
        location: tuple[str, int, str] | None,
    ) -> None:
        category = warning_message.category
        text, file, line = (
            str(warning_message.message),
            warning_message.filename,
            warning_message.lineno,
        )
        if (text, file, line) in self._warned:
            return
        self._warned.add((text, file, line))
        # The controller would import the category's module, which only a worker may be able to.
        if category.__module__ not in ("builtins", "pytest"):
            text, category = f"{category.__name__}: {text}", Warning
        plain = warnings.WarningMessage(text, category, file, line)
        super().pytest_warning_recorded(plain, when, nodeid, location)
