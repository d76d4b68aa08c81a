import pytest

from modtests.devices.sim import simulate


@pytest.fixture
def sim():
    with simulate() as device:
        yield device
