"""A Dim is an int in the ordinary checks, and is followed wherever a case uses it."""

import functools
import pickle
import random

import pytest
import torch
from torch import nn

from modtests import Case, Dim, Trial, Xfail, check, inputs
from modtests.engine.building.sizing import sized
from modtests.engine.variations.sizes import free_sizes, resized
from modtests_ci.errors import UsageError

LENGTH = Dim(5)


def at(case, **sizes):
    return resized(Trial(sized(case), with_dims=case), sizes)


def shapes(trial):
    return [tuple(tensor.shape) for tensor in trial.drawn.inputs.tensors().values()]


def causal():
    return torch.ones(LENGTH, LENGTH).tril()


def test_the_module_gets_plain_ints():
    width = Dim(8)
    module = at(Case(nn.Linear, (width, 2 * width), inputs=[(2, width)])).build()
    assert [type(module.in_features), type(module.out_features)] == [int, int]
    assert pickle.loads(pickle.dumps(width)) == 8


def test_one_dim_has_one_value_and_equal_dims_are_apart():
    width, other = Dim(4, name="width"), Dim(4, name="other")
    case = Case(
        nn.Bilinear, (width, other), {"out_features": width}, inputs=[(2, width), (2, other)]
    )
    trial = at(case, width=9)
    assert trial.build().weight.shape == (9, 9, 4)
    assert shapes(trial) == [(2, 9), (2, 4)]


@pytest.mark.parametrize(
    "recipe",
    [
        (LENGTH, LENGTH),
        inputs.mask((LENGTH, LENGTH)),
        inputs.constant(inputs.normal((LENGTH, LENGTH))),
        inputs.distinct((LENGTH, LENGTH)),
        inputs.ids((LENGTH, LENGTH), LENGTH),
        causal,
        lambda: causal().T,
        lambda n=LENGTH: torch.eye(n),
        functools.partial(torch.eye, LENGTH),
        {"nested": [(LENGTH, LENGTH)]},
    ],
)
def test_a_dim_is_followed_into_a_recipe(recipe):
    case = Case(nn.Identity, inputs=[recipe], batch_dim=None)
    assert shapes(at(case, length=7)) == [(7, 7)]
    assert shapes(at(case)) == [(5, 5)]


def test_a_dim_is_followed_into_a_factory():
    width = Dim(3, name="width")
    case = Case(lambda: nn.Linear(width, width + 1), inputs=[(2, width)])
    assert at(case, width=6).build().weight.shape == (7, 6)


def test_arithmetic_follows_the_dim():
    chance, dim = random.Random(0), Dim(6)
    for _ in range(200):
        text = "n"
        for _ in range(4):
            sign, number = chance.choice(["+", "-", "*", "//", "%"]), chance.randint(1, 5)
            swap = sign in "+-*" and chance.random() < 0.5
            text = f"({number} {sign} {text})" if swap else f"({text} {sign} {number})"
        derived = eval(text, {"n": dim})
        assert derived == eval(text, {"n": 6})
        assert derived.at({id(dim): 513}) == eval(text, {"n": 513}), text


def test_sizes_are_named_for_a_reader():
    case = Case(
        nn.Linear, (width := Dim(4), Dim(2, name="out")), inputs=[(2, LENGTH, Dim(3), width)]
    )
    assert set(free_sizes(case)) == {"batch", "length", "inputs[0].shape[2]", "in_features", "out"}


def test_given_tensors_repeat_their_samples_together():
    class Lookup(nn.Module):
        def forward(self, ids, keep, table):
            return table[ids] * keep.unsqueeze(-1)

    ids, keep = torch.tensor([[0, 1, 2], [3, 4, 0]]), torch.tensor([[1, 1, 1], [1, 0, 0]]).bool()
    trial = at(Case(Lookup, inputs=[ids, keep, (5, 4)]), batch=40)
    more_ids, more_keep, table = trial.inputs().args
    assert table.shape == (5, 4) and len(more_ids) == 40
    pairs = {
        (tuple(i), tuple(k)) for i, k in zip(more_ids.tolist(), more_keep.tolist(), strict=True)
    }
    assert pairs == {((0, 1, 2), (True, True, True)), ((3, 4, 0), (True, False, False))}


def test_no_check_leaves_the_bounds():
    seen = set()

    class Notes(nn.Module):
        def forward(self, x):
            seen.add(x.shape[1])
            return x * 2

    case = Case(Notes, inputs=[(2, Dim(12, min=7, max=500, multiple_of=6))], dtypes=[torch.float32])
    assert check(case, backends="cpu")
    assert {min(seen), max(seen)} == {12, 498} and all(size % 6 == 0 for size in seen)


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: Dim(0), "size must be a whole number from 1"),
        (lambda: Dim(2.5), "size must be a whole number"),
        (lambda: Dim(True), "size must be a whole number"),
        (lambda: Dim(4, min=5), "outside its own min=5"),
        (lambda: Dim(4, max=3), "max=3"),
        (lambda: Dim(4, multiple_of=3), "multiple_of=3"),
        (lambda: Dim(4, multiple_of=0), "multiple_of must be"),
        (lambda: Xfail("sizes", "why", when=513), "when must be a dict"),
        (
            lambda: check(Case(nn.ReLU, xfail=[Xfail("grad", "why", when={"batch": 1})])),
            "must name only sizes, layouts, values, calls",
        ),
    ],
)
def test_a_mistake_is_named(make, says):
    with pytest.raises(UsageError, match=says):
        make()
