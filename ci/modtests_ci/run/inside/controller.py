"""The controller process: the suite's one session, as its hooks and plugins know it."""

from pathlib import Path

import pytest

from modtests_ci.plugin.entry import RUNS_NO_TEST
from modtests_ci.run.inside.session import Session
from modtests_ci.run.messages import CONTROLLER, Brief
from modtests_ci.run.wire import Link, dial


def control(address: str, scratch: Path) -> None:
    link = Link(dial(address, CONTROLLER))
    if isinstance(brief := link.receive(), Brief):
        session = Session(link, brief)
        session.run(_Controlling(session, address, scratch))


class _Controlling:
    def __init__(self, session: Session, address: str, scratch: Path) -> None:
        self._session, self._address, self._scratch = session, address, scratch

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> None:
        # Not before pytest has loaded xdist: it warns of a plugin that is already imported.
        from modtests_ci.run.inside.xdist_controller import Host

        config.stash[RUNS_NO_TEST] = True
        if config.option.dist == "no":
            config.option.dist = "load"
        config.pluginmanager.register(
            Host(config, self._session, self._address, self._scratch), "dsession"
        )
