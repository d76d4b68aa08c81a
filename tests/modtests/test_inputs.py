"""What each recipe hands to a module."""

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pad_packed_sequence

from modtests import Case, Trial, inputs

SHAPE = (16, 32)


def drawn(*specs, dtype=torch.float32, seed=0):
    return Trial(Case(nn.Identity, inputs=list(specs)), dtype=dtype, seed=seed).inputs().args


@pytest.mark.parametrize(
    ("spec", "holds"),
    [
        (SHAPE, lambda x: abs(x.mean()) < 0.2 and 0.8 < x.std() < 1.2),
        (inputs.normal(SHAPE, 5, 0.1), lambda x: abs(x.mean() - 5) < 0.02 and x.std() < 0.12),
        (inputs.uniform(SHAPE, -3, -2), lambda x: -3 <= x.min() < -2.9 and -2.1 < x.max() <= -2),
        (inputs.positive(SHAPE), lambda x: x.min() >= 0.25 and x.max() <= 2),
        (inputs.probabilities(SHAPE), lambda x: x.min() > 0 and x.max() < 1),
        (inputs.probabilities(SHAPE, 0), lambda x: x.sum(0).allclose(torch.ones(32))),
        (inputs.log_probabilities(SHAPE), lambda x: x.exp().sum(1).allclose(torch.ones(16))),
        (inputs.signs(SHAPE), lambda x: x.sum() == 0 and x.abs().eq(1).all()),
        (inputs.ids(SHAPE, 5, low=2), lambda x: x.unique().tolist() == [2, 3, 4]),
        (inputs.mask(SHAPE, 0.25), lambda x: x.dtype == torch.bool and x.sum(1).eq(8).all()),
        (inputs.mask(SHAPE, 0), lambda x: x.any(1).all()),
        (inputs.mask(SHAPE, 1), lambda x: not x.all(1).any()),
        (inputs.Maker(lambda: torch.rand(SHAPE).tril()), lambda x: not x.triu(1).any()),
        (lambda: torch.full(SHAPE, 7.0), lambda x: x.eq(7).all()),
    ],
)
def test_a_recipe_keeps_its_word(spec, holds):
    [tensor] = drawn(spec)
    assert tensor.shape == SHAPE and holds(tensor)


@pytest.mark.parametrize("count", [1, 7, 1000, 2048])
def test_distinct_values_stay_distinct_in_bfloat16(count):
    [tensor] = drawn(inputs.distinct((count,)), dtype=torch.bfloat16)
    assert len(tensor.unique()) == count and tensor.all()


def test_floats_follow_the_dtype_and_the_rest_is_left():
    kept = inputs.literal(torch.ones(2))
    found = drawn((), torch.ones(2), inputs.ids((2,), 3), kept, dtype=torch.float16)
    assert [each.dtype for each in found] == [torch.half, torch.half, torch.int64, torch.float32]


def test_containers_hold_recipes_and_other_values_pass():
    nested, sizes, pair = drawn({"a": [(2,), None]}, [4, 4], inputs.literal((4, 4)))
    assert (nested["a"][0].shape, nested["a"][1], sizes, pair) == ((2,), None, [4, 4], (4, 4))


def test_same_as_gives_the_very_tensor():
    first, second, third = drawn((2, 3), inputs.same_as(0), (2, 3))
    assert first is second and not first.equal(third)


def test_only_varying_floats_take_a_gradient():
    case = Case(nn.Identity, inputs=[(2,), inputs.constant((2,)), inputs.signs((2,))])
    assert list(Trial(case).drawn.varying) == ["inputs[0]"]


def test_a_packed_sequence_keeps_its_lengths():
    [packed] = drawn(inputs.packed([2, 4, 1], 3), dtype=torch.float16)
    padded, lengths = pad_packed_sequence(packed)
    assert (padded.shape, padded.dtype, lengths.tolist()) == ((4, 3, 3), torch.half, [2, 4, 1])


def test_the_seed_decides_the_values():
    assert drawn(SHAPE)[0].equal(drawn(SHAPE)[0])
    assert not drawn(SHAPE)[0].equal(drawn(SHAPE, seed=1)[0])


def test_a_complex_dtype_gets_imaginary_parts():
    assert all(x.imag.all() for x in drawn((3,), inputs.positive((3,)), dtype=torch.complex64))
