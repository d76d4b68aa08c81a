"""A worker process: an xdist worker that takes its tests from the supervisor."""

import os
from collections.abc import Generator
from pathlib import Path
from typing import Any, NoReturn

import execnet
import pytest

from modtests_ci.run.inside.collecting import DIST, Collecting
from modtests_ci.run.inside.running import Running
from modtests_ci.run.inside.session import Session, leave
from modtests_ci.run.messages import Brief
from modtests_ci.run.wire import Link, dial


def work(channel: execnet.Channel) -> NoReturn:
    """What the controller has this process execute, in place of `xdist.remote`."""
    workerinput, _, options, _ = channel.receive()
    address, all_reports = workerinput.pop("modtests")
    os.environ["PYTEST_XDIST_TESTRUNUID"] = workerinput["testrunuid"]
    os.environ["PYTEST_XDIST_WORKER"] = workerinput["workerid"]
    os.environ["PYTEST_XDIST_WORKER_COUNT"] = str(workerinput["workercount"])
    link = Link(dial(address, workerinput["workerid"]))
    if isinstance(brief := link.receive(), Brief):
        session = Session(link, brief)
        joining = _Joining(channel, workerinput, options.get("basetemp"), all_reports)
        session.run(joining, Collecting(session), Running(session))
    leave(0)


class _Joining:
    """Makes this pytest a worker in the eyes of xdist and of every plugin."""

    def __init__(
        self,
        channel: execnet.Channel,
        workerinput: dict[str, Any],
        basetemp: str | None,
        all_reports: bool,
    ) -> None:
        self._channel, self._workerinput = channel, workerinput
        self._basetemp, self._all_reports = basetemp, all_reports

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        # Not before pytest has loaded xdist: it warns of a plugin that is already imported.
        from xdist.remote import setup_config

        from modtests_ci.run.inside.xdist_worker import Relay

        asked = config.option.dist
        setup_config(config, self._basetemp)
        config.stash[DIST] = asked
        config.workerinput, config.workeroutput = self._workerinput, {}  # type: ignore[attr-defined]
        config.option.no_summary = True
        Relay(config, self._channel, self._all_reports)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """Only the controller's reporter writes to the log. What tests print under -s does too."""
        if reporter := session.config.pluginmanager.get_plugin("terminalreporter"):
            reporter._tw._file = Path(os.devnull).open("w", encoding="utf-8")  # noqa: SIM115
