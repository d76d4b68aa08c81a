"""Normalisation with running statistics: over the batch, or over each instance."""

import inspect
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from modtests import Case, Dim, State, Xfail
from modtests.catalogue._formulas import along_channels
from modtests.catalogue._variants import (
    KERNEL_CHECKS,
    VARIED_CHECKS,
    edge,
    given,
    known_fault,
    refusal,
    unbatched,
)
from modtests.inputs import normal

BATCH, CHANNELS, HEIGHT, WIDTH = Dim(2), Dim(3), Dim(2), Dim(4)
MODE_CHECKS = (
    *(check for check in KERNEL_CHECKS if check not in VARIED_CHECKS),
    "if_train_and_eval_modes_differ",
)
EPS = 0.5
"""For cases whose sizes vary. Under a small one, any two values become ±1 and get no gradient."""
SHAPES: dict[int, tuple[int, ...]] = {
    1: (BATCH, CHANNELS, Dim(5, name="length")),
    2: (BATCH, CHANNELS, HEIGHT, WIDTH),
    3: (BATCH, CHANNELS, Dim(2, name="depth"), Dim(1, name="height"), WIDTH),
}

LAZY_UNBATCHED = Xfail(
    "forward",
    "LazyInstanceNorm takes the channels of an unbatched input from the wrong dimension",
    raises=ValueError,
    match="to match num_features",
)
MISREADS_GRADIENT = Xfail(
    "layouts",
    "on the CPU, InstanceNorm reads the channels-last gradient of one sample as a contiguous one",
    backend=("cpu", "sim"),
    match=r"the gradient of (inputs\[0\]|weight) differs",
    when={"gradients": "channels-last", "batch": 1},
)
EMPTY_AFFINE = Xfail(
    "empty_batch",
    "InstanceNorm with affine=True raises on an empty batch",
    raises=IndexError,
    match="out of range",
)


def _ignores_strides(**conditions: int | str) -> list[Xfail]:
    """Many layouts and sizes make a tensor channels-last, so the message says what is covered."""
    return [
        Xfail(
            ("layouts", "*"),
            "on the CPU, BatchNorm's channels-last backward ignores the strides of its weights",
            dtype=(torch.float32, torch.float64),
            backend=("cpu", "sim"),
            match=rf"weights '{layout}.*the gradient of inputs\[0\] differs",
            when={"weights": layout, **conditions},
        )
        for layout in ("stepped", "expanded")
    ]


def moments(x: Tensor, dims: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance."""
    mean = x.mean(dims, keepdim=True)
    return mean, ((x - mean) ** 2).mean(dims, keepdim=True)


def scale_channels(m: State, x: Tensor) -> Tensor:
    x = x * along_channels(m.weight, x)
    return x + along_channels(m.bias, x) if m.option("bias", True) else x


def standardise(m: State, x: Tensor, mean: Tensor, var: Tensor) -> Tensor:
    """As one scale and one shift, which magnify rounding just as much as kernels do."""
    scale: Tensor = (var + m.option("eps", 1e-5)) ** -0.5
    return x * scale - mean * scale


def _by_running(m: State, x: Tensor) -> Tensor:
    return standardise(m, x, along_channels(m.running_mean, x), along_channels(m.running_var, x))


def _by_own(m: State, x: Tensor, dims: tuple[int, ...], rate: float | None) -> Tensor:
    """Standardise over `dims`, and move the running statistics at `rate` if there is one."""
    if x.numel() == 0:
        return x
    mean, var = moments(x, dims)
    if rate is not None:
        count = x.numel() // mean.numel()
        unbiased = var * count / (count - 1)
        m.running_mean = (1 - rate) * m.running_mean + rate * mean.mean(0).flatten()
        m.running_var = (1 - rate) * m.running_var + rate * unbiased.mean(0).flatten()
    return standardise(m, x, mean, var)


def batch_norm(m: State, x: Tensor, frozen: bool = False) -> Tensor:
    tracks, rate = m.option("track_running_stats", True), m.option("momentum", 0.1)
    if tracks and m.training and not frozen:
        m.num_batches_tracked = m.num_batches_tracked + 1
        if rate is None:
            rate = 1 / int(m.num_batches_tracked)
    if tracks and (frozen or not m.training):
        y = _by_running(m, x)
    else:
        y = _by_own(m, x, (0, *range(2, x.dim())), rate if tracks else None)
    return scale_channels(m, y) if m.option("affine", True) else y


def instance_norm(m: State, x: Tensor, spatial: int, lazy: bool) -> Tensor:
    """The lazy classes are affine and track statistics by default; the others do neither."""
    if x.dim() == spatial + 1:
        return instance_norm(m, x[None], spatial, lazy)[0]
    tracks = m.option("track_running_stats", lazy)
    if tracks and not m.training:
        y = _by_running(m, x)
    else:
        y = _by_own(m, x, tuple(range(2, x.dim())), m.option("momentum", 0.1) if tracks else None)
    return scale_channels(m, y) if m.option("affine", lazy) else y


def without_bias(cls: type[nn.Module]) -> dict[str, bool]:
    """`bias=False`, where the installed torch has that option."""
    return {"bias": False} if "bias" in inspect.signature(cls).parameters else {}


def cases() -> Iterator[Case]:
    for spatial, shape in SHAPES.items():
        # A lazy class reads the channels, and then becomes its twin.
        fixed = (*shape[:2], *map(int, shape[2:]))
        for prefix, args, x in (("", (CHANNELS,), shape), ("Lazy", (), fixed)):
            yield from _batch(getattr(nn, f"{prefix}BatchNorm{spatial}d"), args, x)
            yield from _instance(getattr(nn, f"{prefix}InstanceNorm{spatial}d"), args, x)
    # In a single process it is a plain BatchNorm.
    yield from _batch(nn.SyncBatchNorm, (CHANNELS,), (BATCH, CHANNELS, int(HEIGHT), WIDTH))


def _batch(cls: type[nn.Module], args: tuple[int, ...], shape: tuple[int, ...]) -> Iterator[Case]:
    norm = Case(cls, args, reference=batch_norm, modes_differ=True, mixes_batch=True)
    x = normal(shape, mean=0.5, std=2)
    if len(shape) > 3:
        strides = _ignores_strides(inputs="channels-last", gradients="channels-last")
    else:  # A sequence of one step is channels-last. A lazy class's length is not free.
        strides = _ignores_strides(length=1) if args else []
    yield replace(
        given(norm, x, eps=EPS),
        keeps_channels_last=True if len(shape) == 4 else None,
        xfail=strides,
    )
    yield edge(norm, x, momentum=0.75, **without_bias(cls))
    yield edge(norm, x, momentum=None, affine=False)
    untracked = given(norm, x, track_running_stats=False)
    yield replace(untracked, modes_differ=False, modes=("train", "eval"), only=MODE_CHECKS)
    if not args:
        return
    yield edge(norm, normal(shape, mean=300, std=100))
    yield edge(norm, (0, *shape[1:]))
    if len(shape) == 3:
        yield replace(given(norm, (Dim(6), CHANNELS), eps=EPS), xfail=_ignores_strides())
    yield refusal(norm, ValueError, "more than 1 value", (1, CHANNELS, *[1] * len(shape[2:])))
    yield refusal(norm, ValueError, "got 1D input", (CHANNELS,))
    yield refusal(norm, RuntimeError, "should contain 5 elements", (2, 5, *shape[2:]))


def _instance(
    cls: type[nn.Module], args: tuple[int, ...], shape: tuple[int, ...]
) -> Iterator[Case]:
    lazy = not args
    reference = partial(instance_norm, spatial=len(shape) - 2, lazy=lazy)
    default = Case(cls, args, reference=reference, modes_differ=lazy)
    opposite = replace(
        default, kwargs={"affine": not lazy, "track_running_stats": not lazy}, modes_differ=not lazy
    )
    full, bare = (default, opposite) if lazy else (opposite, default)
    x = normal(shape, mean=0.5, std=2)
    yield replace(
        given(full, x, eps=EPS), xfail=[EMPTY_AFFINE, *[MISREADS_GRADIENT] * (len(shape) > 3)]
    )
    yield replace(given(bare, x), only=MODE_CHECKS)
    yield edge(full, x, momentum=0.75, **without_bias(cls))
    if lazy:
        yield known_fault(unbatched(full, shape[1:]), LAZY_UNBATCHED)
        return
    yield unbatched(full, shape[1:])
    yield edge(full, normal(shape, mean=300, std=100))
    yield edge(bare, (0, *shape[1:]))
    yield refusal(bare, ValueError, "more than 1 spatial", (2, CHANNELS, *[1] * len(shape[2:])))
    yield refusal(bare, ValueError, "got 1D input", (CHANNELS,))
    yield refusal(full, ValueError, "to match num_features", (2, 5, *shape[2:]))
