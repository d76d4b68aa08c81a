"""Normalisation within each sample: over features, groups of channels, or nearby channels."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from modtests import COMPLEX, Case, State, Xfail
from modtests.catalogue._variants import edge, given, known_fault, refusal, unbatched
from modtests.catalogue.batch_norm import moments, scale_channels, standardise, without_bias
from modtests.inputs import constant, normal

WINDOW_KEEPS_FIRST = Xfail(
    "forward", "CrossMapLRN2d never drops channel 0 from its sliding window", match="output differs"
)
BACKWARD_SHIFTED = Xfail(
    "forward",
    "CrossMapLRN2d's backward reads a window that is off by one",
    match="the gradient of inputs.0. differs",
)
VIEWS_ITS_INPUT = Xfail(
    "non_contiguous_tensors",
    "LocalResponseNorm calls view() on a 5-D input, which fails once that is permuted",
    raises=RuntimeError,
    match="view size is not compatible",
)


def _last_dims(m: State) -> tuple[int, ...]:
    shape = m.option("normalized_shape")
    return (-1,) if isinstance(shape, int) else tuple(range(-len(shape), 0))


def layer_norm(m: State, x: Tensor) -> Tensor:
    y = standardise(m, x, *moments(x, _last_dims(m)))
    if m.option("elementwise_affine", True):
        y = y * m.weight + (m.bias if m.option("bias", True) else 0)
    return y


def rms_norm(m: State, x: Tensor, precision: torch.dtype = torch.float32) -> Tensor:
    """The default `eps` is that of the precision in which the module computes."""
    eps = m.option("eps", torch.finfo(precision).eps)
    y: Tensor = x / ((x * x).mean(_last_dims(m), keepdim=True) + eps).sqrt()
    return y * m.weight if m.option("elementwise_affine", True) else y


def group_norm(m: State, x: Tensor) -> Tensor:
    groups = x.unflatten(1, (m.option("num_groups"), -1))
    y = standardise(m, groups, *moments(groups, tuple(range(2, groups.dim())))).flatten(1, 2)
    return scale_channels(m, y) if m.option("affine", True) else y


def local_response_norm(m: State, x: Tensor) -> Tensor:
    """A window of even size reaches one channel further back than ahead."""
    size, channel = m.option("size"), torch.arange(x.shape[1])
    ahead = channel - channel[:, None]
    window = ((-(size // 2) <= ahead) & (ahead <= (size - 1) // 2)).double()
    energy = ((x * x).movedim(1, -1) @ window.T).movedim(-1, 1)
    scale = m.option("k", 1.0) + m.option("alpha", 1e-4) / size * energy
    y: Tensor = x * scale ** -m.option("beta", 0.75)
    return y


def cases() -> Iterator[Case]:
    yield from _layer()
    yield from _rms()
    yield from _group()
    yield from _local_response()
    yield from _cross_map()


def _over_features(norm: Case) -> Iterator[Case]:
    yield given(norm, (2, 3, 2, 4), normalized_shape=(2, 4), eps=0.5, elementwise_affine=False)
    yield edge(norm, normal((3, 6), mean=300, std=300))
    yield edge(norm, (0, 6))
    yield unbatched(norm, (6,))
    yield refusal(norm, RuntimeError, "normalized_shape", (3, 5))


def _layer() -> Iterator[Case]:
    norm = Case(nn.LayerNorm, kwargs={"normalized_shape": 6}, reference=layer_norm)
    norm = replace(norm, modes_differ=False)
    yield given(norm, (2, 3, 6))
    yield edge(norm, normal((3, 6), std=0.01), bias=False)
    yield edge(norm, (2, 37), normalized_shape=37)  # Past a vector register, with a remainder.
    yield from _over_features(norm)


def _rms() -> Iterator[Case]:
    norm = Case(nn.RMSNorm, kwargs={"normalized_shape": 6}, reference=rms_norm)
    norm = replace(norm, modes_differ=False)
    yield given(norm, (2, 3, 6), eps=1e-3)
    yield from _over_features(given(norm, eps=1e-3))
    # A mean square near eps shows the default; in float16 that is below the normal range.
    yield replace(edge(norm, normal((3, 6), std=1e-3)), dtypes=(torch.float32, torch.bfloat16))
    double = partial(rms_norm, precision=torch.float64)
    yield replace(edge(norm, normal((3, 6), std=1e-8)), dtypes=[torch.float64], reference=double)
    yield replace(given(norm, normal((3, 6), mean=2), eps=0.5), dtypes=COMPLEX)


def _group() -> Iterator[Case]:
    norm = Case(nn.GroupNorm, (2, 6), reference=group_norm, modes_differ=False)
    yield given(norm, (2, 6, 2, 3))
    yield given(norm, (3, 6, 2), eps=0.5, affine=False)
    yield replace(edge(norm, (3, 6), **without_bias(nn.GroupNorm)), args=(1, 6))
    yield replace(edge(norm, normal((2, 6, 2, 1, 3), mean=300, std=300)), args=(6, 6))
    yield edge(norm, (0, 6, 2))
    yield refusal(replace(norm, args=(4, 6)), ValueError, "divisible")
    yield refusal(norm, RuntimeError, "number of channels", (2, 4, 3))


def _local_response() -> Iterator[Case]:
    norm = Case(nn.LocalResponseNorm, reference=local_response_norm, modes_differ=False)
    options = {"alpha": 1.5, "beta": 0.5, "k": 2.0}
    yield given(norm, (2, 5, 3), size=3, **options)
    yield edge(norm, normal((2, 5, 3), std=50), size=2)
    yield edge(norm, (0, 5, 3), size=3)
    # Beyond three dimensions it takes another kernel, which the CPU lacks in half precision.
    wide = replace(given(norm, size=4, **options), dtypes=(torch.float32, torch.float64))
    yield given(wide, (2, 5, 2, 3))
    yield replace(
        given(wide, (2, 5, 2, 3, 2)),
        only=["forward", "non_contiguous_tensors"],
        xfail=[VIEWS_ITS_INPUT],
    )
    yield refusal(norm, ValueError, "3D or higher", (2, 5), size=3)


def _cross_map() -> Iterator[Case]:
    norm = Case(nn.CrossMapLRN2d, reference=local_response_norm, modes_differ=False, derivatives=1)
    options = {"alpha": 1.5, "beta": 0.5, "k": 2.0}
    # It is right only while the window covers every channel, with room to spare.
    yield given(norm, (2, 3, 2, 2), size=7, **options)
    yield edge(norm, normal((2, 2, 2, 2), std=50), size=5)
    yield edge(norm, (0, 2, 2, 2), size=5)
    yield known_fault(given(norm, constant((2, 6, 2, 2)), size=3, **options), WINDOW_KEEPS_FIRST)
    yield known_fault(given(norm, (2, 2, 2, 2), size=3, **options), BACKWARD_SHIFTED)
    yield refusal(norm, ValueError, "to be 4D", (2, 5, 3), size=3)
