"""cuDNN's RNN kernels have no backward in eval, and no second derivative at all."""

import contextlib
from collections.abc import Iterator

import torch
from torch import nn


@contextlib.contextmanager
def without_cudnn(needed: bool) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        if needed:
            undo.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
            torch.backends.cudnn.enabled = False
        yield


def needs_backward_in_eval(module: object) -> bool:
    return (
        torch.is_grad_enabled()
        and isinstance(module, nn.Module)
        and any(isinstance(each, nn.RNNBase) and not each.training for each in module.modules())
    )


def waits_when_seeded(module: nn.Module) -> bool:
    """After each new seed, an RNN with dropout reads one for cuDNN back from the device.

    A trial seeds every call, and a training loop does not.
    """
    networks = (each for each in module.modules() if isinstance(each, nn.RNNBase))
    return any(each.training and each.dropout for each in networks)
