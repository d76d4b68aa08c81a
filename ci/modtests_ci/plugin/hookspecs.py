"""What the orchestration asks about a device. `modtests.plugin` answers, with torch."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import pytest

from modtests_ci.backends import Backend


class Reading(NamedTuple):
    """What the devices have done since the last one. `None` is unknown."""

    used: bool | None
    peak: int | None = None
    """The most bytes on any one of them."""
    held: int = 0
    """The bytes of the tensors that are there now, if work on those could go unseen."""


class Meter(Protocol):
    """It starts no device, waits for none, and changes nothing that a suite can see."""

    def is_started(self) -> bool: ...

    def read(self) -> Reading: ...


def together(readings: Sequence[Reading]) -> Reading:
    """Of several devices, or of one stretch of time after another."""
    if used := [each for each in readings if each.used]:
        peaks = [each.peak for each in used if each.peak is not None]
        return Reading(True, max(peaks) if len(peaks) == len(used) else None)
    return Reading(False if all(each.used is False for each in readings) else None)


@pytest.hookspec
def pytest_modtests_require(backend: Backend) -> None:
    """Raise `modtests_ci.errors.UsageError` unless this process can use the backend's device."""


@pytest.hookspec(firstresult=True)
def pytest_modtests_device_count(backend: Backend) -> int | None:
    """How many of the backend's devices this process sees."""


@pytest.hookspec(firstresult=True)
def pytest_modtests_meter(backend: Backend) -> Meter | None:
    """Asked once in each worker; none for a backend on the CPU."""


@pytest.hookspec
def pytest_modtests_seed(seed: int) -> None:
    """Seed the framework's generators, if the suite has imported it."""


@pytest.hookspec
def pytest_modtests_synchronize(backend: Backend) -> None:
    """Wait for the device's queued work. Raise its error, or whenever it no longer answers."""


@pytest.hookspec
def pytest_modtests_avoid_native_threads() -> None:
    """Have the framework call Python code in this thread, where Python 3.11 can trace it."""
