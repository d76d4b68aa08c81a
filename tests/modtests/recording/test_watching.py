"""What runs under a recording cannot tell."""

import contextlib
import copy
import gc
import inspect
import pickle
import random
import weakref

import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

from modtests import torch_internals
from modtests.recording.calls import Recorder
from modtests.recording.drafts import conclude
from modtests.recording.entries import MAX_ELEMENTS
from modtests.recording.watching import subclasses, watching
from tests.modtests.recording import shop

IDS, MASK = torch.randint(20, (2, 3)), torch.ones(2, 3)


@contextlib.contextmanager
def recording():
    with watching(recorder := Recorder(shop.__name__, MAX_ELEMENTS, is_live=False)):
        yield recorder


def test_numbers_gradients_and_generators_are_the_same():
    def train():
        torch.manual_seed(0), random.seed(0)
        model = shop.Residual(nn.Sequential(shop.Block(4), nn.Dropout(), shop.Normed(4)))
        x = torch.randn(3, 4, requires_grad=True)
        checkpoint(model, x, use_reentrant=False).square().sum().backward()
        return x.grad, model.inner[2].running_mean

    plain, states = train(), (torch.get_rng_state(), random.getstate())
    with recording() as recorder:
        recorded = train()
    assert len(conclude(recorder)[0].classes) == 3
    assert all(map(torch.equal, plain, recorded))
    assert torch.equal(states[0], torch.get_rng_state()) and states[1] == random.getstate()


def test_no_module_or_tensor_is_kept_alive():
    with recording() as recorder:
        inner, x = shop.Block(4), torch.randn(2, 4)
        inner.act = lambda x, inner=None: x
        outer = shop.Residual(inner)
        outer.hook = (lambda outer: lambda: outer)(outer)
        references = [weakref.ref(each) for each in (inner, outer, x, outer(x), inner.fc.weight)]
        del inner, outer, x
        gc.collect()
        assert [each() for each in references] == [None] * 5
    assert recorder.seen[shop.Residual].calls


def test_modes_see_the_same_operations():
    seen = []

    class Functions(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **kwargs or {})

    class Operators(torch_internals.DispatchMode):
        __torch_dispatch__ = Functions.__torch_function__

    for context in contextlib.nullcontext(), recording():
        with context, Functions(), Operators():
            shop.Tagger(shop.Config())(IDS, MASK)
    assert seen[: len(seen) // 2] == seen[len(seen) // 2 :]


def test_classes_look_the_same_and_are_put_back_after_an_error():
    def looks():
        tagger = shop.Tagger(shop.Config())
        methods = shop.Doubled, shop.Block.__init__, tagger.encode, tagger.forward
        copies = copy.deepcopy(tagger), pickle.loads(pickle.dumps(tagger))
        same = tagger.encode == tagger.encode and tagger.encode.__self__ is tagger
        return [*map(inspect.signature, methods), *(sorted(vars(x)) for x in copies), same]

    plain, before = looks(), {kind: dict(vars(kind)) for kind in (nn.Module, *subclasses())}
    with pytest.raises(KeyError), recording():
        assert looks() == plain
        raise KeyError
    assert before == {kind: dict(vars(kind)) for kind in before}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "transform",
    [
        torch.jit.script,
        lambda module: torch.jit.trace(module, (IDS, MASK), check_trace=False),
        torch.fx.symbolic_trace,
        lambda module: lambda *given: torch.vmap(module)(*(x[None] for x in given))[0],
        pytest.param(
            lambda module: torch.compile(module, fullgraph=True, backend="eager"),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["script", "trace", "fx", "vmap", "compile"],
)
def test_tracers_and_compilers_work_and_displace_no_real_call(transform):
    with recording() as recorder:
        module = shop.Counter()
        result = transform(module)(IDS, MASK)
        assert torch.equal(result, module(IDS.repeat(2, 1), MASK.repeat(2, 1))[:2])
    [entry] = conclude(recorder)[0].entries
    assert entry.rank.elements == 24
