"""A simulated accelerator: real values in host memory, under CUDA's rules on mixing devices."""

import contextlib
from collections.abc import Iterator

import torch

from modtests.devices.presence import DeviceAbsent


@contextlib.contextmanager
def simulate() -> Iterator[torch.device]:
    raise DeviceAbsent("The backend sim is absent: it is being built.")
    yield
