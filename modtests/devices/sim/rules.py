"""CUDA's rules on which devices may meet in one operation."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from modtests.devices.sim.memory import CPU, DEVICE_TYPE

__tracebackhide__ = True

_CROSSES_DEVICES = {"copy_", "_to_copy", "fill_", "bernoulli_", "is_set_to"}
_MAY_BE_ON_CPU = {
    "index": {"indices"},
    "_index_put_impl_": {"indices"},
    "_ctc_loss": {"input_lengths", "target_lengths"},
    "_ctc_loss_backward": {"input_lengths", "target_lengths"},
}


class Operand(NamedTuple):
    argument: str
    device: torch.device
    is_scalar: bool
    """A 0-dim tensor that is only read: from the CPU, it travels with the kernel's launch."""


def common_device(operation: str, operands: Sequence[Operand]) -> torch.device:
    """The device on which the operation runs. Raises where CUDA would."""
    if operation in _CROSSES_DEVICES:
        return operands[0].device
    free = _MAY_BE_ON_CPU.get(operation, ())
    first, *others = (
        each
        for each in operands
        if each.device != CPU or not (each.is_scalar or each.argument in free)
    )
    for other in others:
        if other.device != first.device:
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"{first.device} and {other.device}! They are the arguments {first.argument} and "
                f"{other.argument} of {operation}; {DEVICE_TYPE} is the simulated accelerator."
            )
    return first.device
