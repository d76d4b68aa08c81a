"""A pytest file that breaks its device twice, on purpose, between tests that need the device.

Without a GPU the faults are rehearsed: they are others, and leave the process as broken.
"""

import resource

import psutil
import pytest
import torch

import modtests

pytestmark = modtests.matrix()
neighbours = pytest.mark.parametrize("n", range(3))

CHUNK = 2**28
STICKY = "CUDA error: device-side assert triggered (rehearsed)"

hoard: list[torch.Tensor] = []
rehearsed_asserts: list[IndexError] = []


def use(device: torch.device) -> None:
    """Needs a live context, and more memory than a hoard leaves."""
    if rehearsed_asserts:
        raise RuntimeError(STICKY)
    block = torch.empty(2 * CHUNK, dtype=torch.uint8, device=device)
    assert block[:8].fill_(2).sum().item() == 16


class Neighbourhood:
    @neighbours
    def test_before(self, device: torch.device, n: int) -> None:
        use(device)

    def test_culprit(self, device: torch.device) -> None:
        self.provoke(device)

    @neighbours
    def test_after(self, device: torch.device, n: int) -> None:
        use(device)

    def provoke(self, device: torch.device) -> None:
        raise NotImplementedError


class TestAssert(Neighbourhood):
    def provoke(self, device: torch.device) -> None:
        """Reads no result, so on a GPU it is left to the runner to find whose error this is."""
        try:
            torch.ones(3, device=device)[torch.tensor([0, 7], device=device)]
        except IndexError as error:
            rehearsed_asserts.append(error)
            raise RuntimeError(STICKY) from error


class TestMemory(Neighbourhood):
    def provoke(self, device: torch.device) -> None:
        if device.type != "cuda":
            room = psutil.Process().memory_info().vms + 5 * CHUNK // 2
            resource.setrlimit(resource.RLIMIT_AS, (room, room))
        while True:
            hoard.append(torch.empty(CHUNK, dtype=torch.uint8, device=device))
