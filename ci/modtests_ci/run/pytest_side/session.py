"""What controller and workers share: options that would derail a shard, and its own failures."""

import os
import sys
import traceback
from collections.abc import Generator

import pytest

from modtests_ci.impact.tracing.recorder import recording
from modtests_ci.records.coverage import Coverage
from modtests_ci.run.protocol.messages import Ended, Refused, SessionError, Settings
from modtests_ci.run.protocol.sockets import Link, dial
from modtests_ci.run.protocol.stacks import reclaim_fault_handler, without_machinery
from modtests_ci.text import escaped

# By the name under which pytest stores it: the option, and the value that turns it off.
_IGNORED = {
    "xmlpath": ("--junitxml", None),
    "usepdb": ("--pdb", False),
    "trace": ("--trace", False),
    "stepwise": ("--stepwise", False),
    "stepwise_skip": ("--stepwise-skip", False),
    "stepwise_reset": ("--stepwise-reset", False),
    "looponfail": ("--looponfail", False),
}


class _Untouched(int):
    """An exit status that no hook has assigned."""


class Session:
    """A plugin that takes charge of one `pytest.main`, and tells the supervisor how it went."""

    def __init__(self, address: str, name: str) -> None:
        """`address` is the supervisor's."""
        self.address, self.link = address, Link(dial(address, name))
        if not isinstance(settings := self.link.receive(), Settings):
            raise ConnectionError("The supervisor is gone.")
        self.settings = settings
        self.ignored_options: list[str] = []
        self.coverage: Coverage | None = None
        self._failures_of_tests: int | None = None
        self._failed_by_hook = self._starting = False
        self._session: pytest.Session | None = None
        self.last_failed_only = False
        self.dist = "no"
        """The `--dist` that the user gave, which xdist erases in a worker."""

    def run(self, *plugins: object) -> None:
        sys.argv[1:] = self.settings.arguments
        try:
            with recording(self.settings.map_folder) as recorders:
                pytest.main(self.settings.arguments, plugins=[self, *plugins, *recorders])
        except BaseException as error:
            self.complain("pytest failed outside the tests", error)
        self.link.send(Ended(self._failed_by_hook, self.coverage))

    def complain(self, what: str, error: BaseException) -> None:
        self.link.send(
            SessionError(escaped(f"{what}: {headline_of(error)}\n\n{traceback_of(error)}"))
        )

    def tests_are_over(self, session: pytest.Session) -> None:
        """Whatever adds to the session's failures from here on is no test."""
        self._failures_of_tests = session.testsfailed

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_parse(self) -> Generator[None, pytest.Config, pytest.Config]:
        try:
            return (yield)
        except pytest.UsageError as error:
            self._refuse(error)
            raise
        except Exception as error:
            self.complain("Cannot load conftest.py or a plugin", error.__cause__ or error)
            raise pytest.UsageError(error) from None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None]:
        """pytest-cov reads its options this early."""
        early = early_config.known_args_namespace
        early.dist = "load"
        if self.settings.replaying:
            early.cov_source = []  # A replay must not replace the run's coverage, or fail by it.
        elif self.settings.append_coverage or "PYTEST_XDIST_WORKER" in os.environ:
            early.cov_append = True  # Or it erases what earlier workers have saved.
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        option = config.option
        self.dist = getattr(option, "dist", "no")
        for name, (spelling, off) in _IGNORED.items():
            if getattr(option, name, off):
                setattr(option, name, off)
                self.ignored_options.append(spelling)
        self.last_failed_only = getattr(option, "lf", False)
        option.maxfail, option.lf = 0, False  # The plan has what they decide.
        option.numprocesses, option.tx, option.px, option.color = None, [], [], "no"
        try:
            if option.collectonly or not config.pluginmanager.has_plugin("xdist"):
                raise pytest.UsageError("Workers cannot run with --collect-only or -p no:xdist.")
            return (yield)
        except pytest.UsageError as error:
            self._refuse(error)
            raise

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> Generator[None]:
        self._session = session
        reclaim_fault_handler()
        self._starting = True
        yield
        self._starting = False

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.complain("pytest failed outside the tests", excinfo.value)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.complain("pytest was stopped outside the tests", excinfo.value)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        """A flaky test makes the status a failure too, so ask who set it, not what it is."""
        added = self._failures_of_tests not in (None, session.testsfailed)
        session.exitstatus = _Untouched(session.exitstatus)
        try:
            return (yield)
        except pytest.exit.Exception as error:
            added |= bool(error.returncode)
            raise
        finally:
            assigned = not isinstance(session.exitstatus, _Untouched)
            self._failed_by_hook = added or (assigned and session.exitstatus != 0)

    def _refuse(self, error: pytest.UsageError) -> None:
        message = escaped("\n".join(map(str, error.args)))
        # After a collection error, pytest also objects to each argument that names that file.
        broken = self._session is not None and self._session.testsfailed
        self.link.send(SessionError(message) if broken else Refused(message, self._starting))


def headline_of(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0].removesuffix(": ")


def traceback_of(error: BaseException) -> str:
    return without_machinery("".join(traceback.format_exception(error)))
