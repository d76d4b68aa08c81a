"""A worker's run loop: one test at a time, each answered with its outcome."""

import signal
from os import _exit, getpid  # By name, so that a test may mock those of `os`.
from typing import cast

import pytest

from modtests_ci.plugin.options import requested_backends
from modtests_ci.records.journal import FAILURES
from modtests_ci.run.inside.collecting import FOUND
from modtests_ci.run.inside.health import Synchronizing, is_sticky
from modtests_ci.run.inside.outcomes import Verdict, has_failed, headline, verdicts
from modtests_ci.run.inside.session import Session, as_text, headline_of, traceback_of
from modtests_ci.run.messages import Busy, Failing, Result, Run, Trouble
from modtests_ci.run.stacks import expect_hang

_LATE_FAILURE = "A module, class or session fixture failed in teardown"


class Running:
    def __init__(self, session: Session) -> None:
        self._ours, self._link = session, session.link
        self._pid = getpid()
        self._reports: list[pytest.TestReport] = []
        self._device: Synchronizing | None = None
        self._prepared_for: pytest.Item | None = None
        """The test for which the last one left its wider fixtures standing."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        backend = requested_backends(session.config)[0]
        if backend.name != "cpu":
            self._device = Synchronizing(session.config, backend)
            session.config.pluginmanager.register(self._device)
        found, items = session.stash[FOUND]
        self._link.send(found)
        while isinstance(run := self._link.receive(), Run):
            self._link.send(self._run(session, run, items) if run.test in items else Result([]))
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # An interruption asks for no more than this.
        self._tidy(session, None)
        self._ours.tests_are_over(session)
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._leave_if_forked()
        if has_failed(report) and not any(map(has_failed, self._reports)):
            self._link.send(Failing(as_text(headline(report))))
        self._reports.append(report)

    def _run(self, session: pytest.Session, run: Run, items: dict[str, pytest.Item]) -> Result:
        item = items[run.test]
        self._tidy(session, item)
        self._apply(session.config, run)
        following = None if run.following is None else items.get(run.following, item)
        # pytest would keep the function's own fixtures for a test that follows itself.
        self._prepared_for = cast("pytest.Item", item.parent) if following is item else following
        *earlier, last = self._attempt(item)
        last, unusable = self._examine(last)
        failed = any(outcome in FAILURES for outcome, _ in (*earlier, last))
        retiring = unusable or (failed and run.retire_on_failure)
        if retiring and (error := self._tear_down(session, None)):
            if last[0] in FAILURES or unusable:
                last = _amended(last, "When the worker's other fixtures were torn down", error)
            else:
                self._ours.complain(_LATE_FAILURE, error)
        if reason := session.shouldstop or session.shouldfail:
            self._link.send(Trouble(as_text(f"A plugin stopped the session: {reason}"), fatal=True))
        return Result([(kind, as_text(text)) for kind, text in (*earlier, last)], retiring)

    def _apply(self, config: pytest.Config, run: Run) -> None:
        option = config.option
        if getattr(option, "randomly_seed", None) == option.mt_seed:
            option.randomly_seed = run.seed
        option.mt_seed = run.seed
        if run.mass_failure:
            option.tbstyle = "native"  # The others parse the test's whole file for each failure.

    def _attempt(self, item: pytest.Item) -> list[Verdict]:
        self._reports.clear()
        expect_hang(self._ours.brief.timeout)
        try:
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=self._prepared_for)
        except BaseException as error:  # pytest.exit, KeyboardInterrupt, or a plugin's fault.
            self._leave_if_forked()
            cause = f"The test ended its pytest session: {headline_of(error)}"
            return [("crashed", f"{cause}\n\n{traceback_of(error)}")]
        return verdicts(self._reports)

    def _examine(self, verdict: Verdict) -> tuple[Verdict, bool]:
        """The verdict once the device has finished, and whether this process is beyond use."""
        outcome = verdict[0]
        if self._device is not None:
            try:
                self._device.synchronize()
            except Exception as error:
                if outcome in ("passed", "skipped"):
                    verdict = "error", headline_of(error)
                if outcome != "xfailed":
                    verdict = _amended(verdict, "When the device was synchronised", error)
                return verdict, True
        raised = (each for each in self._reports if hasattr(each.longrepr, "reprcrash"))
        return verdict, outcome == "crashed" or any(is_sticky(headline(each)) for each in raised)

    def _tidy(self, session: pytest.Session, item: pytest.Item | None) -> None:
        """Tears down what was kept for a test that has gone to another worker."""
        if self._prepared_for in (None, item):
            return
        self._link.send(Busy("tearing down module, class or session fixtures"))
        if error := self._tear_down(session, item):
            self._ours.complain(_LATE_FAILURE, error)
        if item is not None:
            self._link.send(Busy(None))

    def _tear_down(self, session: pytest.Session, item: pytest.Item | None) -> BaseException | None:
        self._prepared_for = item
        try:
            session._setupstate.teardown_exact(item)
        except BaseException as error:
            return error
        return None

    def _leave_if_forked(self) -> None:
        """A child that a test forked, and that returned into pytest, must not answer for it."""
        if getpid() != self._pid:
            _exit(1)


def _amended(verdict: Verdict, when: str, error: BaseException) -> Verdict:
    outcome, message = verdict
    return outcome, f"{message}\n\n{when}:\n\n{traceback_of(error)}"
