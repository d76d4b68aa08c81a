"""Losses between real values: distances, and the Poisson and Gaussian likelihoods."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn

from modtests import Case, Dim, State, Trial, Xfail
from modtests.catalogue._reduction import each_reduction, loss_case, reduced
from modtests.catalogue._variants import WITH_COMPLEX, edge, given, refusal, unbatched
from modtests.inputs import Maker, constant, normal, positive, uniform

FEATURES = Dim(4)
SHAPE = (3, FEATURES)
EMPTY = (0, 4)
MISMATCH = "must match the size"

SQUARES_OVERFLOW = Xfail(
    ("values", "*"),
    "GaussianNLLLoss keeps squares in float16, which overflow though the result would fit",
    when={"values": "huge", "batch": 1024},
    dtype=torch.float16,
    match="actual -?inf",
)
TERM_OVERFLOWS = Xfail(
    "mean_fits",
    "PoissonNLLLoss overflows to inf where one term is out of range, though the mean would fit",
    match=r"'(large|huge)'.*output differs.*expected \d.*actual inf|The mean is inf",
)


def l1(m: State, x: Tensor, y: Tensor) -> Tensor:
    return reduced(m, (x - y).abs())


def mse(m: State, x: Tensor, y: Tensor) -> Tensor:
    return reduced(m, (x - y) ** 2)


def smooth_l1(m: State, x: Tensor, y: Tensor) -> Tensor:
    beta, gap = m.option("beta", 1.0), (x - y).abs()
    if beta == 0:
        return reduced(m, gap)
    return reduced(m, torch.where(gap < beta, 0.5 * gap**2 / beta, gap - 0.5 * beta))


def huber(m: State, x: Tensor, y: Tensor) -> Tensor:
    delta, gap = m.option("delta", 1.0), (x - y).abs()
    return reduced(m, torch.where(gap < delta, 0.5 * gap**2, delta * (gap - 0.5 * delta)))


def poisson_nll(m: State, x: Tensor, y: Tensor) -> Tensor:
    if m.option("log_input", True):
        losses = x.exp() - y * x
    else:
        losses = x - y * (x + m.option("eps", 1e-8)).log()
    if m.option("full", False):
        stirling = y * y.log() - y + 0.5 * (2 * math.pi * y).log()
        losses = losses + torch.where(y > 1, stirling, 0.0)
    return reduced(m, losses)


def gaussian_nll(m: State, x: Tensor, y: Tensor, var: Tensor | float) -> Tensor:
    if not isinstance(var, Tensor):
        var = torch.full_like(x, var)
    if var.dim() < x.dim():
        var = var[..., None]
    # The documentation says that autograd does not see the clamp.
    var = var + (var.clamp(min=m.option("eps", 1e-6)) - var).detach()
    offset = 0.5 * math.log(2 * math.pi) if m.option("full", False) else 0.0
    return reduced(m, 0.5 * (var.log() + (x - y) ** 2 / var) + offset)


def cases() -> Iterator[Case]:
    yield from _distance(loss_case(nn.L1Loss, l1, dtypes=WITH_COMPLEX))
    yield from _distance(loss_case(nn.MSELoss, mse))

    smooth = loss_case(nn.SmoothL1Loss, smooth_l1)
    yield from _distance(smooth, beta=1.5)
    yield edge(smooth, SHAPE, SHAPE, beta=0.0)
    yield refusal(smooth, RuntimeError, "negative values", SHAPE, SHAPE, beta=-1.0)

    robust = loss_case(nn.HuberLoss, huber)
    yield from _distance(robust, delta=0.5)
    yield refusal(robust, RuntimeError, "non-positive values", SHAPE, SHAPE, delta=0.0)

    yield from _poisson()
    yield from _gaussian()


def _distance(loss: Case, **options: float) -> Iterator[Case]:
    yield from each_reduction(given(loss, SHAPE, SHAPE, **options))
    yield edge(loss, (2, 3, 2, 2), (2, 3, 1, 2))
    yield edge(loss, normal(SHAPE, std=30), SHAPE, reduction="none")
    yield edge(loss, EMPTY, EMPTY, reduction="sum")
    yield unbatched(loss, (), (), reduction="none")
    yield refusal(loss, RuntimeError, MISMATCH, SHAPE, (3, 5))


def mean_fits(trial: Trial) -> None:
    """One term of 12 is e times the largest number. Few seeds draw so narrow an overflow."""
    zeros = torch.zeros(12, device=trial.device, dtype=trial.dtype)
    peak = torch.tensor([math.log(torch.finfo(trial.dtype).max) + 1] + [0] * 11).to(zeros)
    mean = trial.build()(peak, zeros).item()
    assert math.isfinite(mean), f"The mean is {mean}, but should be within the dtype's range."


def _poisson() -> Iterator[Case]:
    loss = loss_case(nn.PoissonNLLLoss, poisson_nll)
    table = torch.tensor([[0.0, 1, 2, 5], [3, 0, 1, 9], [1, 4, 0, 2]])
    counts = constant(Maker(lambda: table[:, torch.randperm(FEATURES) % 4], "counts"))
    mean, *others = each_reduction(given(loss, SHAPE, positive(SHAPE)), TERM_OVERFLOWS)
    yield replace(mean, checks=[mean_fits])
    yield from others
    yield given(loss, positive(SHAPE), counts, log_input=False, eps=0.25, full=True)
    yield edge(loss, positive(SHAPE), counts, log_input=False, reduction="none")
    yield edge(loss, uniform(SHAPE, -9, 9), counts, full=True, reduction="none")
    yield edge(loss, EMPTY, EMPTY, reduction="sum")
    yield unbatched(loss, (), positive(()), reduction="none")
    yield refusal(loss, RuntimeError, MISMATCH, SHAPE, (3, 5))


def _gaussian() -> Iterator[Case]:
    loss = loss_case(nn.GaussianNLLLoss, gaussian_nll, xfail=[SQUARES_OVERFLOW])
    shape = (Dim(3, name="batch"), FEATURES)
    yield from each_reduction(given(loss, shape, shape, positive(shape)))
    yield given(loss, shape, shape, positive(shape[:1]), full=True)
    yield edge(loss, SHAPE, SHAPE, uniform(SHAPE, 0, 1), eps=0.5, reduction="none")
    yield edge(loss, normal(SHAPE, std=10), (3, 1), positive((3, 1)), reduction="none")
    yield edge(loss, SHAPE, SHAPE, 0.75)
    yield edge(loss, EMPTY, EMPTY, EMPTY, reduction="sum")
    yield unbatched(loss, (), (), positive(()), reduction="none")
    for var, match in ((uniform(SHAPE, -2, -1), "negative entry"), (positive((5,)), "incorrect")):
        yield refusal(loss, ValueError, match, SHAPE, SHAPE, var)
