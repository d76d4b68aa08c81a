"""xdist's worker plugin, less its run loop and the messages that nobody reads."""

import contextlib
import warnings

import execnet
import pytest
from xdist.remote import WorkerInteractor


class Relay(WorkerInteractor):
    """Tells the controller of failures and warnings, and of the rest only if it listens."""

    def __init__(self, config: pytest.Config, channel: execnet.Channel, everything: bool) -> None:
        self._everything = everything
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
