"""Faults of oneDNN's half-precision kernels for AMX, the matrix units of Intel's processors.

Convolutions corrupt memory on some shapes. Products pad their operands with what lies next to them
and multiply that by 0, so a NaN or an infinity spoils results that do not depend on it.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from modtests.engine.building import trees
from modtests.torch_internals import amx_halves, scoped_library

CONVOLUTION = (
    "on processors with AMX, torch itself crashes or returns garbage in a half-precision "
    "convolution of such a shape. That step was run in float32"
)
SPREADS_NAN = (
    "On processors with AMX, torch spreads NaN to a neighbouring row. Without, it is right."
)


@contextlib.contextmanager
def without_onednn() -> Iterator[None]:
    before, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, False  # type: ignore[assignment]
    try:
        yield
    finally:
        torch.backends.mkldnn.enabled = before


@contextlib.contextmanager
def avoiding_bad_convolutions(say: Callable[[str], None]) -> Iterator[None]:
    """The CPU's kernels are replaced, since only they see autocast's dtypes and the backward."""
    if not amx_halves():
        yield
        return
    names = {"convolution": 0, "convolution_backward": 1}
    kernels = {name: torch.library.get_kernel(f"aten::{name}", "CPU") for name in names}

    def guarded(name: str) -> Callable[..., Any]:
        def kernel(keys: Any, *args: Any) -> Any:
            x, weight, _, *geometry = args[names[name] : names[name] + 8]
            is_half = x.dtype == weight.dtype in amx_halves()
            has_planes = name == "convolution_backward" and any(map(_has_large_planes, args[:2]))
            if is_half and (has_planes or _is_thin(x, weight, *geometry)):
                say(CONVOLUTION)
                wide = kernels[name].call_boxed(keys, *trees.map_tensors(Tensor.float, args))
                return trees.map_tensors(lambda each: each.to(x.dtype), wide)
            return kernels[name].call_boxed(keys, *args)

        return kernel

    with scoped_library("aten", "IMPL") as library:
        for name in names:
            library.impl(name, guarded(name), "CPU", with_keyset=True)
        yield


def _has_large_planes(x: Tensor) -> bool:
    """The weights' gradient overruns a buffer on volumes. That was seen from 2,337 by 1 up."""
    return x.ndim == 5 and x.shape[3] * x.shape[4] >= 256


def _is_thin(
    x: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
) -> bool:
    """Whether along some axis the kernel is as long as the input, or fits into it only once."""
    for axis, (size, taps) in enumerate(zip(x.shape[2:], weight.shape[2:], strict=False)):
        step, pad, gap, extra = (
            each[axis % len(each)] if each else 0
            for each in (stride, padding, dilation, output_padding)
        )
        span = (taps - 1) * gap + 1
        whole = (size - 1) * step - 2 * pad + span + extra if transposed else size
        if span > 1 and (whole <= span or whole + 2 * pad - span < step):
            return True
    return False
