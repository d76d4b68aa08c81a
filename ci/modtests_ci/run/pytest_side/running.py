"""A worker's run loop: one test at a time, each answered with its outcome."""

import signal
from os import _exit, getpid  # By name, so that a test may mock those of `os`.
from typing import cast

import msgspec
import pytest

from modtests_ci.adapters.coverage_internals import save_coverage
from modtests_ci.plugin.entry import devices_needed
from modtests_ci.plugin.identity import id_of
from modtests_ci.plugin.options import requested_backends
from modtests_ci.plugin.wants import devices_wanted
from modtests_ci.records.finding import finding_of
from modtests_ci.records.journal import Attempt, AttemptOutcome
from modtests_ci.run.protocol.messages import (
    ENDING,
    Assignment,
    Busy,
    Executed,
    Failing,
    Found,
    SessionError,
    Test,
)
from modtests_ci.run.protocol.stacks import expect_hang
from modtests_ci.run.pytest_side.attempts import Attempts, has_failed, headline
from modtests_ci.run.pytest_side.collecting import Collecting, describe
from modtests_ci.run.pytest_side.device_use import DeviceUse
from modtests_ci.run.pytest_side.fixtures import SharedFixtures
from modtests_ci.run.pytest_side.health import Health
from modtests_ci.run.pytest_side.output import Output
from modtests_ci.run.pytest_side.session import Session, headline_of, traceback_of
from modtests_ci.text import escaped


class Running:
    def __init__(self, session: Session) -> None:
        self._ours, self._link = session, session.link
        self._pid = getpid()
        self._collecting, self._attempts = Collecting(self._link.send), Attempts()
        self._output, self._fixtures = Output(), SharedFixtures(session, self._attempts)
        self.plugins = self, self._collecting, self._output, self._fixtures
        self._failing = False
        self._prepared_for: pytest.Item | None = None
        """The test for which the last one left its wider fixtures standing."""

    def pytest_configure(self, config: pytest.Config) -> None:
        config.pluginmanager.register(self._attempts)  # After pytest's, whose fixture it replaces.

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        config, self._backend = session.config, requested_backends(session.config)[0]
        meter = config.hook.pytest_modtests_meter(backend=self._backend)
        self._health = Health(config, self._backend, meter)
        self._use = DeviceUse(meter) if meter else None
        for plugin in filter(None, (self._health, self._use)):
            config.pluginmanager.register(plugin)
        if self._ours.settings.describe:
            tests = describe(session.items, self._ours.dist)
        else:
            tests = [Test(id_of(item)) for item in session.items]
        items = {test.id: item for test, item in zip(tests, session.items, strict=True)}
        skipped, narrowed = self._collecting.skipped_files, self._ours.last_failed_only
        self._link.send(Found(tests, skipped, self._output.paths, last_failed_only=narrowed))
        while isinstance(assignment := self._link.receive(), Assignment):
            self._link.send(
                self._run(session, assignment, items) if assignment.test in items else Executed([])
            )
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # An interruption asks for no more than this.
        self._tidy(session, None)
        self._link.send(Busy(ENDING))
        self._ours.tests_are_over(session)
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._leave_if_forked()
        if has_failed(report) and not self._failing:
            self._failing = True
            self._link.send(Failing(headline(report)))

    def _run(
        self, session: pytest.Session, assignment: Assignment, items: dict[str, pytest.Item]
    ) -> Executed:
        item = items[assignment.test]
        self._tidy(session, item)
        self._apply(session.config, assignment)
        following = None if assignment.following is None else items.get(assignment.following, item)
        # pytest would keep the function's own fixtures for a test that follows itself.
        self._prepared_for = cast("pytest.Item", item.parent) if following is item else following
        self._fixtures.in_test = True
        if self._use:
            self._use.begin()
        *earlier, last = self._attempt(item)
        self._fixtures.in_test = False
        last, self._fixtures.excused = self._examine(last)
        attempts = [*earlier, self._with_want(item, last)]
        if self._use:
            attempts = self._use.finish(item, attempts)
        save_coverage(session.config)
        if reason := session.shouldstop or session.shouldfail:
            self._link.send(
                SessionError(escaped(f"A plugin stopped the session: {reason}"), fatal=True)
            )
        failed = earlier or last.failed
        seconds = self._fixtures.setup_seconds(item) if failed else 0.0
        return Executed(attempts, self._fixtures.excused, seconds, escaped(item.nodeid))

    def _apply(self, config: pytest.Config, assignment: Assignment) -> None:
        option = config.option
        if getattr(option, "randomly_seed", None) == option.mt_seed:
            option.randomly_seed = assignment.seed
        option.mt_seed = assignment.seed
        if assignment.mass_failure:
            option.tbstyle = "native"  # The others parse the test's whole file for each failure.

    def _attempt(self, item: pytest.Item) -> list[Attempt]:
        self._failing = False
        properties = len(item.user_properties)
        expect_hang(self._ours.settings.timeout)
        try:
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=self._prepared_for)
        except BaseException as error:  # pytest.exit, KeyboardInterrupt, or a plugin's fault.
            self._leave_if_forked()
            self._attempts.take()
            return [_failure("crashed", "The test ended its pytest session", error)]
        del item.user_properties[properties:]  # It may run here again.
        return self._attempts.take()

    def _examine(self, attempt: Attempt) -> tuple[Attempt, bool]:
        """The attempt once the device has finished, and whether this process is beyond use."""
        try:
            self._health.synchronize()
        except Exception as error:
            if attempt.outcome in ("passed", "skipped"):
                attempt = Attempt("error", 0.0, headline_of(error), findings=(finding_of(error),))
            if attempt.failed:
                attempt = _amended(attempt, "When the device was synchronised", error)
            return attempt, True
        return attempt, attempt.outcome == "crashed" or self._health.poisoned

    def _with_want(self, item: pytest.Item, attempt: Attempt) -> Attempt:
        if attempt.outcome != "skipped" or self._backend.name == "cpu":
            return attempt
        count = devices_wanted(getattr(item, "function", None), attempt.message)
        is_unmarked = count > devices_needed(item)
        return msgspec.structs.replace(attempt, wants_devices=count) if is_unmarked else attempt

    def _tidy(self, session: pytest.Session, item: pytest.Item | None) -> None:
        if self._prepared_for not in (None, item):
            self._fixtures.tear_down(session, item)

    def _leave_if_forked(self) -> None:
        """A child that a test forked, and that returned into pytest, must not answer for it."""
        if getpid() != self._pid:
            _exit(1)


def _failure(outcome: AttemptOutcome, symptom: str, error: BaseException) -> Attempt:
    finding = msgspec.structs.replace(finding_of(error), symptom=symptom)
    message = f"{symptom}: {headline_of(error)}\n\n{traceback_of(error)}"
    return Attempt(outcome, 0.0, escaped(message), findings=(finding,))


def _amended(attempt: Attempt, when: str, error: BaseException) -> Attempt:
    message = f"{attempt.message}\n\n{when}:\n\n{traceback_of(error)}"
    return msgspec.structs.replace(attempt, message=escaped(message))
