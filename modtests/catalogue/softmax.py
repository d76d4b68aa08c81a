"""Activations that work along an axis: the kinds of softmax, and the gated linear unit."""

from collections.abc import Iterator
from dataclasses import replace

from torch import Tensor, nn

from modtests import Case, Dim, State
from modtests.catalogue._variants import edge, refusal, variant
from modtests.catalogue.activations import logistic
from modtests.inputs import normal

CHANNELS, HEIGHT, WIDTH = Dim(3), Dim(4), Dim(2)
IMAGES = (2, CHANNELS, HEIGHT, WIDTH)
HUGE = normal((3, 4, 2), std=5e3)


def log_shares(x: Tensor, dim: int | None) -> Tensor:
    """log(exp(x) / sum(exp(x))), with the largest taken out first so that exp cannot overflow."""
    if dim is None:
        dim = 0 if x.ndim in (0, 1, 3) else 1
    x = x - x.detach().amax(dim, keepdim=True)
    return x - x.exp().sum(dim, keepdim=True).log()


def softmax(m: State, x: Tensor) -> Tensor:
    return log_shares(x, m.option("dim", None)).exp()


def softmin(m: State, x: Tensor) -> Tensor:
    return softmax(m, -x)


def log_softmax(m: State, x: Tensor) -> Tensor:
    return log_shares(x, m.option("dim", None))


def softmax2d(m: State, x: Tensor) -> Tensor:
    return log_shares(x, -3).exp()


def glu(m: State, x: Tensor) -> Tensor:
    values, gates = x.chunk(2, m.option("dim", -1))
    return values * logistic(gates)


def cases() -> Iterator[Case]:
    for cls, formula in (nn.Softmax, softmax), (nn.Softmin, softmin), (nn.LogSoftmax, log_softmax):
        case = Case(cls, kwargs={"dim": 2}, inputs=[IMAGES], reference=formula, modes_differ=False)
        yield case
        # The last axis has a kernel of its own.
        yield variant(case, (3, Dim(19, name="width")), dim=-1)
        yield replace(edge(case, (2, 3, 4, 2)), kwargs={})
        yield edge(case, (), dim=0)
        yield edge(case, (0, 3), dim=1)
        yield edge(case, HUGE, dim=1)
        yield edge(case, normal((3, 4), mean=1e3), dim=-1)
        yield refusal(case, IndexError, "out of range", (2, 3))

    case = Case(nn.Softmax2d, inputs=[IMAGES], reference=softmax2d, modes_differ=False)
    yield case
    yield from (edge(case, x) for x in [(3, 4, 2), (0, 3, 4, 2), HUGE])
    yield refusal(case, ValueError, "3D or 4D", (2, 3))

    case = Case(
        nn.GLU,
        kwargs={"dim": 1},
        inputs=[(2, 2 * Dim(2, name="pairs"), Dim(3, name="height"), WIDTH)],
        reference=glu,
        modes_differ=False,
    )
    yield case
    yield variant(case, (3, 2 * Dim(19, name="pairs")))
    yield from (edge(case, x) for x in [(0, 4), normal((8, 4), std=100)])
    yield refusal(case, RuntimeError, "must be even", (2, 3))
    yield refusal(case, RuntimeError, "scalars|0-dim", (), dim=0)
