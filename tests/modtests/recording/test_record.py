"""`modtests.record` gives cases that run, near the calls that it saw."""

import asyncio
import copy
import dataclasses
import threading

import pytest
import torch
from torch import nn

import modtests
from modtests import Trial
from modtests.engine.building.factories import describe
from modtests_ci.errors import UsageError
from tests.modtests.recording import shop


def record(fn, **limits):
    return modtests.record(fn, package=shop.__name__, **limits)


def described(fn, **limits):
    return [describe(case, case.name) for case in record(fn, **limits)]


def call(case, seed=0):
    trial = Trial(case, seed=seed)
    return trial.call(trial.build())


def test_it_keeps_the_smallest_call_of_each_configuration():
    def run():
        block = shop.Block(4)
        for rows in (5, 0, 2, 9):
            block(torch.randn(rows, 4))
        shop.Block(4, True).eval()(torch.randn(3, 4))
        shop.Block(6, bias=False)(torch.randn(3, 6))

    assert described(run) == ["Block(4) on (2, 4)", "Block(6, bias=False) on (3, 6)"]


def test_of_many_configurations_it_keeps_those_that_differ_in_more_than_size():
    def run():
        for width in range(4, 40):
            shop.Block(width)(torch.randn(3, width))
        shop.Block(50, bias=False)(torch.randn(3, 50))

    found = described(run)
    assert found == ["Block(4) on (3, 4)", "Block(50, bias=False) on (3, 50)", "Block(5) on (3, 5)"]


def test_it_sees_the_arguments_as_the_outermost_constructor_got_them():
    [case] = record(lambda: shop.Doubled(3, bias=False)(torch.randn(2, 6)))
    assert (case.factory, case.args, case.kwargs) == (shop.Doubled, (3,), {"bias": False})


def test_a_class_that_is_defined_and_decorated_meanwhile():
    def run():
        @dataclasses.dataclass(eq=False)
        class Scaled(nn.Module):
            gain: float = 1.0

            def __post_init__(self):
                super().__init__()

            def forward(self, x):
                return x * self.gain

        Scaled(3.0)(torch.randn(2, 4))

    [case] = modtests.record(run, package=__name__)
    assert case.kwargs == {"gain": 3.0}


def test_ids_and_masks_keep_their_values_and_a_part_its_holders_weights():
    ids, mask = torch.randint(20, (2, 9)), torch.arange(9) < torch.tensor([[9], [4]])
    config = shop.Config(words=20, pooling=shop.Pooling.LAST)
    expert, tagger = record(lambda: shop.Tagger(config)(ids, mask))
    assert tagger.args == (config,) and tagger.args[0] is not config
    assert all(map(torch.equal, tagger.inputs, (ids, mask)))
    assert expert.name == "Expert" and 0.1 < Trial(expert).build().weight.std() < 1


def test_many_ids_are_drawn_within_their_range():
    ids = torch.randint(5, 20, (40, 100))
    _, tagger = record(lambda: shop.Tagger(shop.Config(20))(ids, torch.ones(40, 100).bool()))
    drawn = Trial(tagger).inputs().args[0]
    assert (drawn.shape, drawn.min(), drawn.max()) == (ids.shape, 5, 19)


def test_inputs_stay_in_a_domain_that_the_module_needs():
    [case] = record(lambda: shop.Angle()(torch.rand(8, 8) * 2 - 1))
    assert all(call(case, seed).isfinite().all() for seed in range(5))


def test_a_method_is_recorded_only_where_it_is_called_from_outside():
    given = torch.randint(20, (2, 3)), torch.ones(2, 3)
    inner = record(lambda: shop.Tagger(shop.Config())(*given))
    outer = record(lambda: shop.Tagger(shop.Config()).encode(*given))
    assert [inner[1].method, outer[1].method, len(inner)] == ["forward", "encode", 2]


def test_attributes_that_are_set_later_are_kept():
    def run():
        block = shop.Block(4)
        block.gain, block.fc = 0.0, nn.Linear(4, 7)
        block(torch.randn(2, 4))

    [case] = record(run)
    assert torch.equal(call(case), torch.zeros(2, 7))


def test_weights_that_are_tied_later_stay_tied():
    def run():
        inner = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        residual = shop.Residual(inner)
        inner[1].bias = inner[0].bias
        residual(torch.randn(2, 4))

    [case] = record(run)
    first, second = Trial(case).build().inner
    assert first.bias is second.bias and first.weight is not second.weight


def test_a_module_from_before_the_recording_is_copied_and_left_alone():
    block = shop.Block(4)
    before = copy.deepcopy(block.state_dict())
    [case] = record(lambda: block(torch.randn(2, 4)))
    assert modtests.check(case, checks=["forward", "to"], backends=["cpu"])
    assert all(torch.equal(before[name], each) for name, each in block.state_dict().items())


def test_modules_closures_and_tuples_as_arguments():
    def run():
        inner = nn.Sequential()
        inner.append(nn.Linear(4, 4)).append(nn.ReLU())
        shop.Residual(inner)(torch.randn(2, 4))
        shop.Block(4, act=lambda x: x * len(inner) * 0)(torch.randn(2, 4))
        shop.Resize()(torch.randn(2, 1, 4, 4), (2, 3))

    block, residual, resize = record(run)
    assert not call(block).any() and call(resize).shape == (2, 1, 2, 3)
    assert describe(residual, "") == "(Sequential(Linear(4, 4), ReLU())) on (2, 4)"


def test_a_cache_may_be_written_and_no_other_input():
    def run():
        decoder, cache = shop.Decoder(), shop.Cache()
        cache.rows.append(torch.randn(2, 4))
        decoder(torch.randn(2, 4), cache, kv=torch.zeros(2, 3, 4))

    [case] = record(run)
    assert len(Trial(case).inputs().args[1].rows) == 1
    assert modtests.check(case, checks="inputs_untouched")
    [case] = record(lambda: shop.Residual(nn.ReLU(inplace=True))(torch.randn(4, 4)))
    assert Trial(case).inputs().args[0].min() < 0
    assert not modtests.check(case, checks="inputs_untouched")


def test_an_object_of_tensors_as_an_input():
    edges = torch.tensor([[0, 1, 2], [1, 2, 0]])
    [case] = record(lambda: shop.Gather()(shop.Graph(torch.randn(3, 4), edges)))
    graph = Trial(case, dtype=torch.float16).inputs().args[0]
    assert graph.x.dtype == torch.float16 and torch.equal(graph.edges, edges)


def test_a_mode_in_which_the_call_cannot_run_is_left_out_unless_another_call_can():
    def run(*rows):
        for count in rows:
            shop.Normed(4).train(count > 1)(torch.randn(count, 4))

    assert [case.modes for case in record(lambda: run(1))] == [("eval",)]
    assert [(c.modes, c.inputs) for c in record(lambda: run(1, 3))] == [(None, [(3, 4)])]


def test_the_conditions_of_the_call_do_not_reach_the_case():
    def run():
        with torch.inference_mode(), torch.autocast("cpu"):
            shop.Block(4).half()(torch.randn(3, 4).half())
        late = shop.Late(3, dtype=torch.float64)
        late(torch.randn(9, 4).double())
        late(torch.randn(2, 4).double())

    assert described(run) == ["Block(4) on (3, 4)", "Late(3) on (2, 4)"]


def test_calls_in_other_threads_count():
    def run():
        thread = threading.Thread(target=lambda: shop.Block(4)(torch.randn(3, 4)))
        thread.start()
        thread.join()

    assert described(run) == ["Block(4) on (3, 4)"]


def test_a_warning_names_what_is_left_out():
    def run():
        shop.Block(40)(torch.randn(2, 40))
        shop.Placed()(3, torch.device("cpu"))
        with pytest.raises(RuntimeError):
            shop.Resize()(torch.randn(3), 2)

    with pytest.warns(UserWarning) as caught:
        assert record(run, max_elements=1000) == []
    lines = str(caught[0].message).splitlines()
    assert "Block: it is too large, with 1,720 elements" in lines[1]
    assert "Placed: its input device is a device" in lines[2]
    assert "Resize: every call raised" in lines[3]


@pytest.mark.parametrize(
    ("fn", "says"),
    [
        (shop.Block, "not the class Block"),
        (lambda x: x, "missing a required argument: 'x'"),
        (lambda: (yield), "not a generator"),
        (asyncio.sleep, "not an async function"),
    ],
)
def test_a_function_that_would_not_run_is_refused(fn, says):
    with pytest.raises(UsageError, match=says):
        record(fn)


def test_wrong_usage():
    for name in "", ".layers", "my_pkg/layers.py":
        with pytest.raises(UsageError, match="must be a name"):
            modtests.record(lambda: None, package=name)
    with pytest.raises(UsageError, match=r"no package 'torch.optin'.* Did you mean torch.optim"):
        modtests.record(lambda: None, package="torch.optin")
    with pytest.raises(UsageError, match="not a Block"):
        record(shop.Block(4))
    with pytest.raises(UsageError, match="max_elements"):
        record(lambda: None, max_elements=0)
    with pytest.warns(UserWarning, match="called no module"):
        assert record(lambda: None) == []
