"""Functions and custom operators, right and wrong. Scripts can import them from here."""

import numpy as np
import torch
from torch import Tensor


def values_of(x):
    """The tensor's memory, read where autograd does not see it, as a kernel does."""
    with torch._C.DisableTorchFunction():
        return x.detach().double().cpu().numpy()


def filled(like, values):
    out = torch.zeros_like(like, memory_format=torch.contiguous_format)
    with torch._C.DisableTorchFunction():
        return out.copy_(torch.from_numpy(np.asarray(values)))


def opaque_tanh(x):
    return filled(x, np.tanh(values_of(x)))


def blocked_tanh(x):
    """It handles one block of 128 columns."""
    return filled(x, np.tanh(values_of(x)) * (np.arange(x.shape[-1]) < 128))


class SingleTanh(torch.autograd.Function):
    """It loads its input as float32, as most kernels do."""

    slope = 1

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(y := filled(x, np.tanh(values_of(x).astype("float32"))))
        return y

    @classmethod
    def backward(cls, ctx, grad):
        return cls.slope * grad * (1 - ctx.saved_tensors[0] ** 2)


class WrongSingleTanh(SingleTanh):
    slope = 1.25


def detached_tanh(x):
    return x.detach().tanh()


def on_device_only(x):
    if x.device.type == "cpu":
        raise ValueError("Pointer argument cannot be accessed")
    return x.tanh()


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x * x

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return 3 * x * x * grad


class WrongCube(Cube):
    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return 2 * x * x * grad


class ForwardOnly(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.tanh()


@torch.library.custom_op("planted::doubled", mutates_args=())
def doubled(x: Tensor) -> Tensor:
    return 2 * x


doubled.register_fake(lambda x: torch.empty_like(x))
doubled.register_autograd(lambda ctx, grad: 2 * grad)


@torch.library.custom_op("planted::wrong_backward", mutates_args=())
def wrong_backward(x: Tensor) -> Tensor:
    return 2 * x


wrong_backward.register_autograd(lambda ctx, grad: grad)


@torch.library.custom_op("planted::bare", mutates_args=())
def bare(x: Tensor) -> Tensor:
    return 2 * x


@torch.library.custom_op("planted::wrong_fake", mutates_args=())
def wrong_fake(x: Tensor) -> Tensor:
    return x.sum(-1)


wrong_fake.register_fake(lambda x: torch.empty_like(x))


@torch.library.custom_op("planted::secret_write", mutates_args=())
def secret_write(x: Tensor) -> Tensor:
    return x.mul_(2).clone()


@torch.library.custom_op("planted::opaque_backward", mutates_args=())
def opaque_backward(x: Tensor) -> Tensor:
    return 2 * x


opaque_backward.register_fake(lambda x: torch.empty_like(x))
opaque_backward.register_autograd(lambda ctx, grad: filled(grad, 2 * values_of(grad)))


@torch.library.custom_op("planted::double_", mutates_args=("x",))
def double_(x: Tensor) -> None:
    x.mul_(2)


@torch.library.custom_op("planted::double_into", mutates_args=("out",))
def double_into(x: Tensor, out: Tensor) -> None:
    torch.mul(x, 2, out=out)
