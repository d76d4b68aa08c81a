"""The controller process: the suite's one session, as its hooks and plugins know it."""

import os
import threading
from pathlib import Path
from types import ModuleType

import pytest

from modtests_ci.adapters.coverage_internals import read_coverage, take_threshold
from modtests_ci.adapters.pytest_internals import is_built_in, set_last_failed, take_last_failed
from modtests_ci.plugin.entry import RUNS_NO_TEST
from modtests_ci.run.protocol.messages import Listening, Lost, Stop
from modtests_ci.run.protocol.sockets import Listener
from modtests_ci.run.pytest_side.session import Session


class Controlling:
    def __init__(self, session: Session, scratch: Path) -> None:
        self._ours, self._listener = session, Listener(scratch / f"xdist{os.getpid()}")
        self._scratch = scratch
        self._threshold = 0.0
        self._last_failed: tuple[str, ...] | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> None:
        from modtests_ci.adapters.xdist_internals import Controller

        config.stash[RUNS_NO_TEST] = True
        if config.option.dist == "no":
            config.option.dist = "load"
        code = "from modtests_ci.run.pytest_side.worker import work; "
        code += f"work(channel, {self._ours.address!r})"
        self._xdist = Controller(config, self._ours.settings.workers, code)

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        """Plugins know a controller by this. Any earlier, and xdist would start the workers."""
        config.option.numprocesses = self._ours.settings.workers

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self._xdist.all_reports = _wants_reports(session.config)
        if not self._xdist.all_reports:
            session.config.option.verbose = -2  # Or the log would count the failures alone.
        if self._ours.settings.one_of_many:
            self._threshold = take_threshold(session.config)
        last_failed = take_last_failed(session.config)
        for loop in (self._admit_workers, self._hear_supervisor):
            threading.Thread(target=loop, daemon=True).start()
        self._ours.link.send(
            Listening(self._listener.address, self._ours.ignored_options, last_failed)
        )
        self._xdist.serve()
        if self._last_failed is not None:
            set_last_failed(session.config, self._last_failed)
        self._ours.tests_are_over(session)
        return True

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._ours.coverage = read_coverage(session.config, self._threshold, self._scratch)

    def _admit_workers(self) -> None:
        while True:
            if caller := self._listener.accept():
                self._xdist.admit(*caller)

    def _hear_supervisor(self) -> None:
        while isinstance(word := self._ours.link.receive(), Lost):
            place = (word.test, None, word.test)
            self._xdist.report(
                pytest.TestReport(word.test, place, {}, "failed", word.message, "call")
            )
        self._last_failed = word.last_failed if isinstance(word, Stop) else None
        self._xdist.stop()


def _wants_reports(config: pytest.Config) -> bool:
    """Whether anything here reads the reports of passing tests. They are most of xdist's cost."""
    hook = config.hook
    readers = [each.plugin for each in hook.pytest_runtest_logreport.get_hookimpls()]
    for summary in (hook.pytest_terminal_summary, hook.pytest_sessionfinish):
        readers += [each.plugin for each in summary.get_hookimpls() if _is_conftest(each.plugin)]
    others = [each for each in readers if not is_built_in(each)]
    homes = (getattr(each, "__name__", type(each).__module__) for each in others)
    durations = config.getoption("durations", None) is not None
    return durations or any(not home.startswith("modtests") for home in homes)


def _is_conftest(plugin: object) -> bool:
    return isinstance(plugin, ModuleType) and plugin.__name__.endswith("conftest")
