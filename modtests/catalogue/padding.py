"""Padding: constant, reflected, replicated and circular, in one to three dimensions."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from modtests import Case, Dim, State, Xfail
from modtests.catalogue._gpus import CPU_AND_GPUS, grid_limit
from modtests.catalogue._variants import WITH_COMPLEX, edge, refusal
from modtests.catalogue._windows import Windows, free_axes, per_axis

MODES = {
    "Zero": "zeros",
    "Constant": "zeros",
    "Reflection": "reflect",
    "Replication": "replicate",
    "Circular": "circular",
}

EDGE_SUM = Xfail(
    "sizes",
    "torch adds up the gradient of a replicated edge in half precision",
    when={"padding": 4096, "channels": 32},
    dtype=(torch.float16, torch.bfloat16),
    backend=CPU_AND_GPUS,
    match=r"padding (\d\d|[4-9]).*the gradient of inputs.0. differs",
)


def source(at: Tensor, size: int, mode: str) -> Tensor:
    """The positions whose values a padded axis shows at `at`. With "zeros" they stay outside."""
    match mode:
        case "reflect":
            return -(at.abs() - (size - 1)).abs() + (size - 1)
        case "replicate":
            return at.clamp(0, size - 1)
        case "circular":
            return at % size
    return at


def pad(dims: int, mode: str, m: State, x: Tensor) -> Tensor:
    # The amounts come in pairs, starting from the last axis.
    amounts, sizes = per_axis(m.option("padding"), 2 * dims), x.shape[-dims:]
    axes = [
        source(torch.arange(-before, size + after)[:, None], size, mode)
        for size, before, after in zip(sizes, amounts[-2::-2], amounts[::-2], strict=True)
    ]
    windows = Windows(sizes, axes)
    return windows.arrange(windows.read(x, m.option("value", 0.0)).squeeze(-1))


def cases() -> Iterator[Case]:
    for kind in MODES:
        for dims in 1, 2, 3:
            yield from _cases_of(kind, dims)


def _cases_of(kind: str, dims: int) -> Iterator[Case]:
    sizes = (2, 3, 4)[-dims:]
    # The input must be longer than what is reflected, and as long as what is wrapped round.
    least = {"Reflection": (2, 3, 4), "Circular": (1, 2, 3)}.get(kind)
    left = 3 if least else Dim(3, name="padding")
    case = Case(
        getattr(nn, f"{kind}Pad{dims}d"),
        kwargs={"padding": (left, 1, 0, 2, 1, 0)[: 2 * dims]}
        | ({"value": -2.5} if kind == "Constant" else {}),
        inputs=[(2, Dim(2, name="channels"), *free_axes(sizes, (least or (1, 1, 1))[-dims:]))],
        reference=partial(pad, dims, MODES[kind]),
        dtypes=WITH_COMPLEX,
        modes_differ=False,
    )
    faults = {"Replication": [EDGE_SUM], "Reflection": [grid_limit("batch")] * (dims == 1)}
    yield replace(case, xfail=faults.get(kind, []))
    yield edge(case, (2, *sizes), padding=1)
    yield edge(case, (0, 2, *sizes))
    # A negative amount crops.
    yield edge(case, *case.inputs, padding=(-1, 0, 1, 0, 0, 1)[: 2 * dims])
    match kind:
        case "Zero" | "Constant":
            yield refusal(case, RuntimeError, "Padding length", sizes[1:])
        case "Reflection":
            yield refusal(case, RuntimeError, "should be less than", *case.inputs, padding=4)
        case "Replication":
            yield refusal(case, (NotImplementedError, RuntimeError), "[Pp]adding", sizes)
        case "Circular":
            yield refusal(case, RuntimeError, "more than once", *case.inputs, padding=5)
            yield refusal(case, ValueError, "expected .D or .D input", sizes)
