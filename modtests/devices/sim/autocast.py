"""`torch.autocast` for the simulated device, after CUDA's lists of operations.

torch keeps no autocast state for the borrowed device type, so that of `ipu` stands in.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from modtests import torch_internals
from modtests.devices.sim.kernels import find, library
from modtests.devices.sim.memory import AUTOCAST_KEY, DEVICE_TYPE
from modtests.torch_internals import DispatchKeySet, OpOverload, tree_leaves, tree_map

__tracebackhide__ = True

_STAND_IN = "ipu"

_LOW_PRECISION = """
    addbmm addmm addmv addr baddbmm bmm conv1d conv2d conv3d conv_tbc conv_transpose1d
    conv_transpose2d.input conv_transpose3d.input convolution einsum gru_cell linalg_multi_dot
    linalg_vecdot linear lstm_cell matmul mm mv prelu rnn_relu_cell rnn_tanh_cell
    scaled_dot_product_attention"""
_FLOAT32 = """
    acos asin binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss cosine_similarity
    cumprod cumsum dist erfinv exp expm1 group_norm hinge_embedding_loss huber_loss kl_div l1_loss
    layer_norm linalg_vector_norm log log10 log1p log2 log_softmax.int logsumexp
    margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss nll_loss nll_loss2d pdist
    poisson_nll_loss pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor prod prod.dim_int reciprocal
    renorm rms_norm rsqrt sinh smooth_l1_loss soft_margin_loss softmax.int softplus sum
    sum.dim_IntList tan triplet_margin_loss upsample_bicubic2d upsample_bilinear2d
    upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d
    upsample_trilinear3d"""
_WIDEST = """
    addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot"""

Policy = Callable[[list[Tensor]], torch.dtype]


def install(undo: contextlib.ExitStack) -> None:
    for owner, name in (
        (torch, "is_autocast_enabled"),
        (torch, "set_autocast_enabled"),
        (torch, "get_autocast_dtype"),
        (torch, "set_autocast_dtype"),
        torch_internals.AUTOCAST_AVAILABLE,
    ):
        undo.enter_context(mock.patch.object(owner, name, _Redirected(getattr(owner, name))))
    library("_", undo).fallback(AUTOCAST_KEY, torch.library.fallthrough_kernel, False)
    aten = library("aten", undo)
    for name, kernel in _kernels():
        aten.impl(name, AUTOCAST_KEY, kernel, False)


class _Redirected:
    """One of torch's functions of a device type.

    It compares equal to the original, since torch.compile puts such functions in tables when it
    is first imported, which may be during a simulation.
    """

    def __init__(self, original: Callable[..., Any]) -> None:
        self._original = original
        functools.update_wrapper(self, original)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = tree_map(lambda v: _STAND_IN if v == DEVICE_TYPE else v, (args, kwargs))
        return self._original(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return other is self or other == self._original

    def __hash__(self) -> int:
        return hash(self._original)


@functools.cache
def _kernels() -> list[tuple[str, Callable[..., Any]]]:
    policies: dict[str, Policy] = {
        _LOW_PRECISION: lambda _: torch.get_autocast_dtype(_STAND_IN),
        _FLOAT32: lambda _: torch.float32,
        _WIDEST: lambda tensors: functools.reduce(torch.promote_types, (t.dtype for t in tensors)),
    }
    return [
        (name, functools.partial(_cast_and_run, find(name), policy))
        for names, policy in policies.items()
        for name in names.split()
    ]


def _cast_and_run(op: OpOverload[..., Any], policy: Policy, /, *args: Any, **kwargs: Any) -> Any:
    with torch_internals.without_keys(DispatchKeySet(AUTOCAST_KEY)):
        if eligible := [each for each in tree_leaves((args, kwargs)) if _is_eligible(each)]:
            dtype = policy(eligible)
            args, kwargs = tree_map(lambda v: v.to(dtype) if _is_eligible(v) else v, (args, kwargs))
        return op(*args, **kwargs)


def _is_eligible(value: object) -> bool:
    return (
        isinstance(value, Tensor)
        and value.device.type == DEVICE_TYPE
        and value.is_floating_point()
        and value.dtype != torch.float64
    )
