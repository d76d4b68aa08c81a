"""What the orchestration asks about a device. `modtests.plugin` answers, with torch."""

import pytest

from modtests_ci.backends import Backend


@pytest.hookspec
def pytest_modtests_require(backend: Backend) -> None:
    """Raise `modtests_ci.errors.UsageError` unless this process can use the backend's device."""


@pytest.hookspec(firstresult=True)
def pytest_modtests_device_count(backend: Backend) -> int | None:
    """How many of the backend's devices this process sees."""


@pytest.hookspec
def pytest_modtests_seed(seed: int) -> None:
    """Seed the framework's generators, if the suite has imported it."""


@pytest.hookspec
def pytest_modtests_synchronize(backend: Backend) -> None:
    """Wait for the device's queued work. Raise its error, or whenever it no longer answers."""
