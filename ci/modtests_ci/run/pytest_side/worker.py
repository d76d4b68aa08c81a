"""A worker process: an xdist worker that takes its tests from the supervisor."""

from collections.abc import Generator
from typing import Any, NoReturn

import execnet
import pytest

from modtests_ci.adapters.execnet_internals import greeting
from modtests_ci.run.pytest_side.running import Running
from modtests_ci.run.pytest_side.session import Session
from modtests_ci.run.pytest_side.shutdown import exit_after


def work(channel: execnet.Channel, supervisor: str) -> NoReturn:
    """What the controller has this process execute. execnet would then wait for more."""
    exit_after(lambda: _work(channel, supervisor))


def _work(channel: execnet.Channel, supervisor: str) -> None:
    workerinput, basetemp = greeting(channel)
    session = Session(supervisor, workerinput["workerid"])
    session.run(_Joining(channel, workerinput, basetemp), *Running(session).plugins)


class _Joining:
    def __init__(self, channel: execnet.Channel, workerinput: dict[str, Any], temp: str) -> None:
        self._channel, self._workerinput, self._basetemp = channel, workerinput, temp
        self._muted: object = None

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        from modtests_ci.adapters.xdist_internals import Relay

        config.workerinput, config.workeroutput = self._workerinput, {}  # type: ignore[attr-defined]
        Relay(config, self._channel, self._basetemp)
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
