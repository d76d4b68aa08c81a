"""Sequential, the one container that has a forward of its own."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import replace

from torch import Tensor, nn

from modtests import Case, Dim, State
from modtests.catalogue._variants import WITH_COMPLEX, edge, refusal

FEATURES, HIDDEN = Dim(4), Dim(4)

# Any other order of these layers gives other values, and none gives an error.
LAYERS = (
    Case(nn.Linear, (FEATURES, HIDDEN)),
    Case(nn.Softsign),
    Case(nn.Linear, (HIDDEN, FEATURES)),
)


def perceptron(first: State, last: State, x: Tensor) -> Tensor:
    hidden = x @ first.weight.T + first.bias
    y: Tensor = hidden / (1 + hidden.abs()) @ last.weight.T + last.bias
    return y


def cases() -> Iterator[Case]:
    case = Case(
        nn.Sequential,
        LAYERS,
        inputs=[(3, FEATURES)],
        reference=lambda m, x: perceptron(m[0], m[2], x),
        dtypes=WITH_COMPLEX,
        modes_differ=False,
    )
    yield case
    yield from (edge(case, x) for x in [(4,), (0, 4)])
    # Named layers run in the order given, not in that of their names.
    named = OrderedDict(zip(("up", "bend", "down"), LAYERS, strict=True))
    yield replace(case, args=(named,), reference=lambda m, x: perceptron(m.up, m.down, x))
    yield replace(edge(case, ()), args=(), reference=lambda m, x: x)
    yield refusal(replace(case, args=("relu",)), TypeError, "not a Module subclass")
