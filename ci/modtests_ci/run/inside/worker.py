"""A worker process: an xdist worker that takes its tests from the supervisor."""

import os
from collections.abc import Generator
from typing import Any, NoReturn

import execnet
import pytest

from modtests_ci.run.inside.collecting import DIST, Collecting
from modtests_ci.run.inside.leaving import leave_after
from modtests_ci.run.inside.running import Running
from modtests_ci.run.inside.session import Session
from modtests_ci.run.messages import Brief
from modtests_ci.run.wire import Link, dial


def work(channel: execnet.Channel) -> NoReturn:
    """What the controller has this process execute, in place of `xdist.remote`."""
    leave_after(lambda: _work(channel))  # execnet would wait for more, even after an error.


def _work(channel: execnet.Channel) -> None:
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
        self._muted: object = None

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        # Not before pytest has loaded xdist: it warns of a plugin that is already imported.
        from xdist.remote import setup_config

        from modtests_ci.run.inside.xdist_worker import Relay

        asked = config.option.dist
        setup_config(config, self._basetemp)
        config.stash[DIST] = asked
        config.workerinput, config.workeroutput = self._workerinput, {}  # type: ignore[attr-defined]
        Relay(config, self._channel, self._all_reports)
        return (yield)

    def pytest_plugin_registered(
        self, plugin: object, plugin_name: str, manager: pytest.PytestPluginManager
    ) -> None:
        """Plugins expect a terminal reporter, but only the controller's is to report."""
        if plugin_name == "terminalreporter" and plugin is not self._muted:
            self._muted = manager.unregister(plugin)
            for name in dir(plugin):
                if name.startswith("pytest_"):
                    setattr(plugin, name, None)
            manager.register(plugin, plugin_name)
