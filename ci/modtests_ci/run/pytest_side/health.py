"""Whether a worker's device is still of use after a test."""

import re
from collections.abc import Generator

import pytest

from modtests_ci.adapters.pytest_internals import error_text
from modtests_ci.backends import Backend
from modtests_ci.plugin.hookspecs import Meter

# CUDA's and HIP's errors that last until the process ends. A suite may use a GPU of its own
# accord under the cpu backend, where nothing synchronises.
_STICKY = re.compile(
    r"(CUDA|HIP) error: .*(illegal memory access|launch timed out|device-side assert triggered"
    r"|hardware stack error|illegal instruction|misaligned address|address space"
    r"|invalid program counter|unspecified launch failure)"
)


class Health:
    def __init__(self, config: pytest.Config, backend: Backend, meter: Meter | None) -> None:
        self._config, self._backend, self._meter = config, backend, meter
        self.poisoned = False
        """Whether a test has met an error that lasts."""

    def synchronize(self) -> None:
        """That would start a device which no test has touched."""
        if self._backend.name != "cpu" and (self._meter is None or self._meter.is_started()):
            self._config.hook.pytest_modtests_synchronize(backend=self._backend)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None]:
        """Makes an error of queued work part of the test that queued it, so xfail covers it."""
        yield
        self.synchronize()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.longrepr and not isinstance(report.longrepr, tuple):  # A tuple is a skip.
            self.poisoned |= _STICKY.search(error_text(report).partition("\n")[0]) is not None
