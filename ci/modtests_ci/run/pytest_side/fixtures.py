"""Fixtures that serve many tests: no one test gives them its seed, or answers for their end."""

import contextlib
import time
from collections.abc import Generator, Iterator

import pytest

from modtests_ci.adapters.pytest_internals import around_shared_teardowns, tear_down
from modtests_ci.run.protocol.messages import Busy
from modtests_ci.run.pytest_side.attempts import Attempts
from modtests_ci.run.pytest_side.session import Session
from modtests_ci.text import escaped


class SharedFixtures:
    def __init__(self, session: Session, attempts: Attempts) -> None:
        self.in_test = False
        self.excused = False
        """Whether the worker is beyond use, and so no teardown can be expected to work."""
        self._ours, self._attempts = session, attempts
        self._seconds: dict[tuple[str, str], float] = {}
        self._doing: list[str | None] = [None]
        around_shared_teardowns(self._tearing_down)

    def setup_seconds(self, item: pytest.Item) -> float:
        """What a fresh worker would spend on this test's fixtures, and on the session's."""
        used = getattr(item, "fixturenames", ())
        spent = self._seconds.items()
        return sum(
            seconds for (scope, name), seconds in spent if scope == "session" or name in used
        )

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        began = time.perf_counter()
        try:
            return (yield)
        finally:
            if request.scope != "function":
                self._seconds[request.scope, str(request.fixturename)] = time.perf_counter() - began

    def tear_down(self, session: pytest.Session, next_item: pytest.Item | None) -> None:
        """Ends what was kept for a test that is not to run here after all."""
        with self._tearing_down("the class, module or session"):
            tear_down(session, next_item)

    @contextlib.contextmanager
    def _tearing_down(self, what: str) -> Iterator[None]:
        """pytest blames whichever test came last, and a retry of that one alone would pass."""
        self._doing.append(escaped(f"tearing down {what}"))
        so_far = self._attempts.so_far() if self.in_test else None
        self._ours.link.send(Busy(self._doing[-1], so_far=so_far))
        try:
            yield
        except (pytest.skip.Exception, pytest.xfail.Exception):
            pass
        except BaseException as error:
            if not self.excused:
                self._ours.complain(f"{what[0].upper()}{what[1:]} failed in teardown", error)
            if self.in_test and isinstance(error, KeyboardInterrupt):
                raise
        finally:
            self._doing.pop()
            self._ours.link.send(Busy(self._doing[-1], so_far=so_far))
