"""Dropouts. A reference reads from the output what was dropped, and tests that draw."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from modtests import FLOATS, Case, Dim, State, Xfail
from modtests.catalogue._chance import assert_share
from modtests.catalogue._variants import WITH_COMPLEX, edge, refusal
from modtests.catalogue._windows import free_axes
from modtests.catalogue.activations import SELU_ALPHA, SELU_SCALE
from modtests.inputs import Maker, positive, uniform

SATURATION = -SELU_SCALE * SELU_ALPHA

NEVER_IN_PLACE = Xfail(
    "check_inplace",
    "the alpha dropouts do not pass inplace on",
    mode="train",
    match="did not write its input",
)


def dropout(dims: int, m: State, x: Tensor) -> Tensor:
    p = m.option("p", 0.5) if m.training else 0
    if p == 1:
        return x * 0
    return _choose(m.observed, x / (1 - p), 0.0, p, dims)


def alpha_dropout(dims: int, m: State, x: Tensor) -> Tensor:
    """Dropped elements saturate as in SELU, and an affine map restores mean 0 and variance 1."""
    p = m.option("p", 0.5) if m.training else 0
    if p == 1:
        return x * 0
    scale = ((1 - p) * (1 + p * SATURATION**2)) ** -0.5
    shift = -scale * p * SATURATION
    return _choose(m.observed, scale * x + shift, scale * SATURATION + shift, p, dims)


def _choose(observed: Tensor, kept: Tensor, dropped: float, p: float, dims: int) -> Tensor:
    """`kept` or `dropped`, whichever the module chose, with one draw for the last `dims` axes."""
    if p == 0:
        return kept
    # The mask is a factor. So a dropped infinity is NaN, and a NaN does not show its draw.
    drops = (observed - dropped).abs() < (observed - kept).abs()
    drops, shown = drops | (kept.isinf() & observed.isnan()), ~kept.isnan()
    for _ in range(dims):
        drops, shown = drops.any(-1), shown.any(-1)
    assert_share(drops[shown], p, "drops")
    for axis in range(drops.dim()):
        both = _in_pairs(drops, axis)[_in_pairs(shown, axis)]
        assert_share(both, p**2, f"neighbours along axis {axis} that are both dropped")
    return torch.where(drops.reshape((*drops.shape, *[1] * dims)), kept * 0 + dropped, kept)


def _in_pairs(events: Tensor, axis: int) -> Tensor:
    """Whether both happen, for pairs of neighbours that do not overlap."""
    along = events.movedim(axis, 0)
    return along[:-1:2] & along[1::2]


def cases() -> Iterator[Case]:
    # The number of axes that share a draw.
    for cls, formula, dims in [
        (nn.Dropout, dropout, 0),
        (nn.Dropout1d, dropout, 1),
        (nn.Dropout2d, dropout, 2),
        (nn.Dropout3d, dropout, 3),
        (nn.AlphaDropout, alpha_dropout, 0),
        (nn.FeatureAlphaDropout, alpha_dropout, 2),
    ]:
        plane = free_axes((2, 1, 2)[:dims])
        # With 96 draws, none or all are dropped less than once in a trillion runs.
        case = Case(
            cls,
            kwargs={"p": 0.3},
            inputs=[_readable((4, Dim(24, name="channels"), *plane))],
            reference=partial(formula, dims),
            modes_differ=True,
            dtypes=WITH_COMPLEX if torch.__version__ >= "2.15" else FLOATS,
        )
        yield replace(case, xfail=[NEVER_IN_PLACE] if formula is alpha_dropout else [])
        training = replace(case, modes=("train",))
        yield from (edge(training, *case.inputs, p=p) for p in (0.0, 1.0))
        yield edge(training, (0, 2, *plane))
        yield edge(training, uniform((2, 4, *plane), 1e4, 3e4))
        many = edge(training, _readable((128, 128, *plane)))
        yield many
        yield replace(many, kwargs={}, dtypes=(torch.float32,))
        if dims != 2:
            # Dropout2d and FeatureAlphaDropout take three axes as a batch of sequences.
            yield edge(training, positive((24, *plane) if dims else ()))
        yield from (refusal(case, ValueError, "between 0 and 1", p=p) for p in (-0.1, 1.1))
    yield refusal(Case(nn.Dropout1d), RuntimeError, "2D or 3D", (2, 2, 2, 2))


def _readable(shape: tuple[int, ...]) -> Maker:
    """Values of both signs, far from what a dropped element becomes."""
    return Maker(
        lambda: torch.rand(shape).add(0.25) * (torch.randint(2, shape) * 2 - 1),
        f"±uniform({shape}, 0.25, 1.25)",
    )
