"""Correct code behaves on sim as it does on any device."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close

from modtests.devices.presence import DeviceAbsent
from modtests.devices.sim import simulate


def same(on_sim, on_cpu):
    assert on_sim.device.type == "lazy"
    assert_close(on_sim.cpu(), on_cpu)


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(4, 3, 2, bidirectional=True, proj_size=2)

    def forward(self, x):
        packed = pack_padded_sequence(x, [1, 2, 2], enforce_sorted=False)
        return pad_packed_sequence(self.rnn(packed)[0])[0]


MODULES = {
    "conv": lambda: nn.Sequential(nn.Conv1d(3, 4, 2), nn.BatchNorm1d(4), nn.SiLU()),
    "norms": lambda: nn.Sequential(nn.LayerNorm(4), nn.GroupNorm(1, 3), nn.RMSNorm(4)),
    "transformer": lambda: nn.TransformerEncoderLayer(4, 2, 8, dropout=0),
    "packed": Packed,
    "weight_norm": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 2)),
}


@pytest.mark.parametrize("name", MODULES)
def test_outputs_gradients_and_buffers_equal_the_cpus(sim, name):
    torch.manual_seed(0)
    module, x = MODULES[name]().double(), torch.randn(2, 3, 4, dtype=torch.float64)
    moved = copy.deepcopy(module).to(sim)
    actual, expected = moved(x.to(sim)), module(x)
    same(actual, expected)
    actual.sin().sum().backward()
    expected.sin().sum().backward()
    for ours, theirs in zip(moved.parameters(), module.parameters(), strict=True):
        same(ours.grad, theirs.grad)
    for ours, theirs in zip(moved.buffers(), module.buffers(), strict=True):
        same(ours, theirs)


def test_gradients_flow_across_devices_and_twice(sim):
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    (first,) = torch.autograd.grad((x.to(sim) ** 3).sum(), x, create_graph=True)
    assert first.tolist() == [3, 12]
    assert torch.autograd.grad(first.sum(), x)[0].tolist() == [6, 12]


@pytest.mark.parametrize("swap", [False, True])
def test_module_to_keeps_parameters_and_ties(sim, swap, monkeypatch):
    monkeypatch.setattr(torch.__future__, "_swap_module_params_on_conversion", swap)
    module = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    weight = module[1].weight = module[0].weight
    module(torch.ones(2)).sum().backward()
    for device in (sim, torch.device("lazy:1"), torch.device("cpu")):
        module.to(device)
        assert module[0].weight is module[1].weight is weight
        assert type(weight) is nn.Parameter
        assert weight.device == weight.grad.device == device
        module(torch.ones(2, device=device)).sum().backward()


@pytest.mark.parametrize(
    "build", [lambda d: nn.LazyLinear(2, device=d), lambda d: nn.LazyBatchNorm1d().to(d)]
)
def test_lazy_modules_materialise_on_the_device(sim, build):
    module = build(sim)
    module(torch.randn(4, 3, device=sim))
    assert {each.device for each in module.state_dict().values()} == {sim}


def test_meta_stays_a_device_of_its_own(sim):
    with torch.device("meta"):
        module = nn.Linear(2, 2)
    with pytest.raises(NotImplementedError, match="meta tensor"):
        module.to(sim)
    nn.init.trunc_normal_(module.to_empty(device=sim).weight, a=3, b=4, mean=3.5)
    assert not module.weight.is_meta
    assert module.weight.min() >= 3
    assert module.to("meta").weight.is_meta


def test_the_default_device_may_be_simulated(sim):
    with sim:
        assert nn.Linear(2, 2)(torch.tensor([1.0, 2.0])).device == sim


def through_a_file(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **options)


@pytest.mark.parametrize(
    "clone",
    [
        copy.deepcopy,
        lambda module: pickle.loads(pickle.dumps(module)),
        lambda module: through_a_file(module, weights_only=False),
    ],
)
def test_copies_keep_device_and_values(sim, clone):
    module = nn.Linear(3, 2, device=sim)
    twin = clone(module)
    same(twin.weight, module.weight.cpu())
    assert twin.weight.data_ptr() != module.weight.data_ptr()


def test_state_dicts_load_across_devices(sim):
    module, state = nn.Linear(3, 2, device=sim), nn.Linear(3, 2).state_dict()
    module.load_state_dict(state)
    assert_close(through_a_file(module.state_dict(), map_location="cpu"), state)
    same(through_a_file(state, map_location=sim)["weight"], state["weight"])


def test_views_share_memory_and_versions(sim):
    x = torch.zeros(2, 3, device=sim)
    column = x.t()[1]
    column += 1
    assert x.tolist() == [[0, 1, 0], [0, 1, 0]]
    assert column.untyped_storage().data_ptr() == x.data_ptr()
    y = x.requires_grad_().exp()
    y[0] = 0
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_move_copies_and_keeps_strides(sim):
    x = torch.zeros(2, 3, 4, 5).to(memory_format=torch.channels_last)
    moved = x.to(sim)
    assert moved.stride() == moved.clone().stride() == moved.cpu().stride() == x.stride()
    x += 1
    moved.cpu().add_(1)
    assert not moved.any()


def test_resizing_keeps_old_views_valid(sim):
    x = torch.arange(2.0, device=sim)
    first = x[:1]
    x.resize_(1000).fill_(7)
    assert (first.item(), x.sum().item()) == (7, 7000)
    same(torch.arange(5, out=torch.empty(0, dtype=torch.int64, device=sim)), torch.arange(5))


def test_conjugate_views(sim):
    z = torch.tensor([[1 + 2j, 3 - 1j]])
    same(z.to(sim).mH @ z.to(sim), z.mH @ z)
    same(z.to(sim).conj().imag, z.conj().imag)


def test_sparse_gradients_accumulate(sim):
    table = nn.Embedding(3, 1, sparse=True, device=sim)
    for _ in range(2):
        table(torch.tensor([0, 2, 2], device=sim)).sum().backward()
    assert table.weight.grad.is_sparse
    same(table.weight.grad.to_dense(), torch.tensor([[2.0], [0], [4]]))
    assert table.cpu().weight.grad.coalesce().values().tolist() == [[2], [4]]


def test_inference_tensors_are_known_as_such(sim):
    with torch.inference_mode():
        cached = torch.ones(2, device=sim) * 2
    assert cached.is_inference()
    assert not (cached + 1).is_inference()
    with pytest.raises(RuntimeError, match="Inference tensors cannot be saved"):
        cached * torch.ones(2, device=sim, requires_grad=True)


def test_autocast_casts_as_on_cuda(sim):
    linear, x = nn.Linear(2, 2, device=sim), torch.ones(1, 2, device=sim)
    with torch.autocast(sim.type, dtype=torch.bfloat16):
        assert torch.is_autocast_enabled(sim.type)
        y = linear(x)
        assert (y.dtype, F.softmax(y, 1).dtype) == (torch.bfloat16, torch.float32)
        assert (torch.ones(2) @ torch.ones(2)).dtype == torch.float32
        with torch.autocast(device_type=sim.type, enabled=False):
            assert linear(x).dtype == torch.float32
    y.sum().backward()
    assert linear.weight.grad.dtype == torch.float32
    with torch.autocast("cpu"):
        assert linear(x).dtype == torch.float32


def test_random_state_can_be_forked(sim):
    with torch.random.fork_rng([sim], device_type=sim.type):
        first = F.dropout(torch.ones(64, device=sim))
    assert torch.equal(first, F.dropout(torch.ones(64, device=sim)))
    assert isinstance(torch.default_generator, torch.Generator)


def test_other_threads_and_nested_simulations(sim):
    with simulate(), ThreadPoolExecutor(1) as pool:
        x = pool.submit(torch.ones, 2, device=sim).result()
    assert repr(x + 1) == "tensor([2., 2.], device='lazy:0')"


def traces():
    operations = ("add.Tensor", "_to_copy", "linear", "view", "_values", "native_layer_norm")
    return (
        {name: id(value) for name, value in (vars(torch) | vars(torch._C)).items()},
        list(torch.serialization._package_registry),
        [torch._C._dispatch_dump_table(f"aten::{name}") for name in operations],
        torch.get_rng_state().tolist(),
    )


def test_no_trace_is_left_even_after_an_error():
    before = traces()
    with pytest.raises(RuntimeError, match="same device"), simulate() as device:
        assert traces() != before
        torch.ones(2, device=device) + torch.ones(2)
    assert traces() == before
    with pytest.raises(NotImplementedError):
        torch.ones(2, device=device)


def test_a_device_type_in_use_is_not_taken_over():
    with torch.library._scoped_library("_", "IMPL") as library:
        library.fallback(lambda op, *args, **kwargs: None, "Lazy")
        with pytest.raises(DeviceAbsent, match="process of its own"), simulate():
            pass
