"""Calls that the CPU takes and CUDA refuses by a plain rule. Each message starts as CUDA's does."""

import contextlib
import functools
from typing import Any

import torch
from torch import Tensor

from modtests.devices.sim.kernels import find, library, run
from modtests.devices.sim.memory import AUTOCAST_KEY
from modtests.torch_internals import DispatchKey, OpOverload, composite_kernel, schema, tree_leaves

__tracebackhide__ = True

_PRODUCTS = """
    addbmm addbmm.out addbmm_ addmm addmm.out addmm_ addmv addmv.out addmv_ baddbmm baddbmm.out
    baddbmm_ bmm bmm.out dot mm mm.out vdot"""
_NETWORKS = ("rnn_tanh", "rnn_relu", "gru", "lstm")


def install(undo: contextlib.ExitStack) -> None:
    aten = library("aten", undo)
    aten.impl("binary_cross_entropy", AUTOCAST_KEY, _unsafe_to_autocast, False)
    for name in _PRODUCTS.split():
        aten.impl(name, DispatchKey.Lazy, functools.partial(_product, find(name)), False)
    for name in (f"{each}.{form}" for each in _NETWORKS for form in ("input", "data")):
        for key in DispatchKey.AutogradLazy, DispatchKey.Lazy:
            aten.impl(name, key, functools.partial(_network, find(name)), False)


def _unsafe_to_autocast(*_: Any, **__: Any) -> None:
    raise RuntimeError(
        "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast. "
        "CUDA refuses them there. Give the logits to BCEWithLogitsLoss, or call the loss under "
        "torch.autocast(enabled=False)."
    )


def _product(op: OpOverload[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """An empty product returns before it looks for a kernel."""
    result, dtype = run(op, *args, **kwargs), args[1].dtype
    if not (dtype.is_floating_point or dtype.is_complex) and args[1].numel() and result.numel():
        raise NotImplementedError(
            f'"{schema(op).name.partition("::")[2]}_cuda" not implemented for {dtype}: CUDA '
            "multiplies no matrices of integers. Cast them to a floating dtype."
        )
    return result


def _network(op: OpOverload[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """cuDNN gets each real input that is not empty."""
    given = dict(zip((each.name for each in schema(op).arguments), args, strict=False))
    x: Tensor = args[0]
    if torch.backends.cudnn.enabled and x.is_floating_point() and x.numel():
        for name, state in zip(("hx", "cx"), tree_leaves(given["hx"]), strict=False):
            if not state.is_contiguous():
                raise RuntimeError(
                    f"rnn: {name} is not contiguous. cuDNN refuses that: call contiguous() on it."
                )
    return composite_kernel(op)(*args, **kwargs)
