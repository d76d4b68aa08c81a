"""Linear maps."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn

from modtests import Case, Dim, State, Xfail
from modtests.catalogue._variants import WITH_COMPLEX, edge, refusal, unbatched, variant, varied
from modtests.catalogue._weights import add_bias, freshly_drawn, parameter
from modtests.inputs import normal

LENGTH, FEATURES, OUT = Dim(3), Dim(5), Dim(4, name="out_features")

SUMS_IN_HALF = Xfail(
    "sizes",
    "Bilinear adds up the gradients of its inputs in half precision, one output at a time",
    when={"batch": 16, "out_features": 1024},
    dtype=(torch.float16, torch.bfloat16),
    match=r"the gradient of inputs\[[01]\] differs",
)


def linear(m: State, x: Tensor) -> Tensor:
    features = m.option("out_features")
    weight = parameter(m, "weight", features, x.shape[-1])
    return add_bias(m, (x.unsqueeze(-2) * weight).sum(-1), features)


def bilinear(m: State, x1: Tensor, x2: Tensor) -> Tensor:
    features = m.option("out_features")
    weight = parameter(m, "weight", features, x1.shape[-1], x2.shape[-1])
    products = x1[..., None, :, None] * weight * x2[..., None, None, :]
    return add_bias(m, products.sum((-2, -1)), features)


def cases() -> Iterator[Case]:
    for cls, args in (nn.Linear, (FEATURES, OUT)), (nn.LazyLinear, (OUT,)):
        case = Case(
            cls,
            args,
            inputs=[(3, FEATURES)],
            reference=linear,
            dtypes=WITH_COMPLEX,
            modes_differ=False,
        )
        yield case
        yield replace(variant(case, (2, LENGTH, 2, FEATURES), bias=False), only=None)
        ranks = unbatched(case, (FEATURES,)), edge(case, (2, LENGTH, FEATURES))
        yield from map(varied, ranks) if cls is nn.Linear else ranks
        yield from (edge(case, x) for x in [(0, 5), normal((3, 5), std=1e3)])
        yield freshly_drawn(replace(case, args=(*args[:-1], 1024)), fan=5)
    plain = Case(nn.Linear, (5, 4))
    yield refusal(plain, RuntimeError, "cannot be multiplied", (3, 4))
    yield refusal(plain, RuntimeError, "at least 1D", ())

    first, second = Dim(3), Dim(5)
    case = Case(
        nn.Bilinear,
        (first, second, OUT),
        inputs=[(2, first), (2, second)],
        reference=bilinear,
        modes_differ=False,
    )
    yield replace(case, xfail=[SUMS_IN_HALF])
    # Leading dimensions are folded into the batch, before the same kernel.
    yield replace(variant(case, (2, LENGTH, 3), (2, LENGTH, 5), bias=False), args=(3, 5, 4))
    yield freshly_drawn(replace(case, args=(3, 5, 128)), fan=3)
    yield edge(case, (3,), (5,))
    yield edge(case, (0, 3), (0, 5))
    yield edge(case, normal((2, 3), std=30), normal((2, 5), std=30))
    yield refusal(case, RuntimeError, "batch dimensions do not match", (2, 3), (4, 5))
    yield refusal(case, RuntimeError, "does not match weight", (2, 5), (2, 3))

    case = Case(
        nn.Identity,
        args=(54,),
        kwargs={"ignored": torch.int8},
        inputs=[(2, Dim(3, name="channels"), 2, Dim(2, name="width"))],
        reference=lambda m, x: x,
        dtypes=WITH_COMPLEX,
        modes_differ=False,
        keeps_channels_last=True,
    )
    yield case
    yield from (edge(case, x) for x in [(), (0, 3)])
