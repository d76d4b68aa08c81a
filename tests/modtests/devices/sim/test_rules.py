"""Planted device faults, each beside its corrected twin. Model-labelled from CUDA's rules."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence


class ScaleInBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, device):
        ctx.device = device
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad * torch.tensor([1.0, 2.0, 3.0, 4.0], device=ctx.device), None


def gradient(x, device):
    x = x.requires_grad_()
    return torch.autograd.grad(ScaleInBackward.apply(x, device).sum(), x)[0]


def layer(module, device):
    for parameter in module.parameters():
        nn.init.constant_(parameter, 0.1)
    return module.to(device)


def assign(x, device):
    x[torch.tensor([0, 2])] = torch.ones(2, 4, device=device)
    return x


def seeded(x, device):
    generator = torch.Generator(device).manual_seed(0)
    return x + torch.rand(3, 4, generator=generator, device=x.device).floor()


def ids(device):
    return torch.tensor([0, 2, 1], device=device)


# Each takes a 3 × 4 input, and the device on which it makes the tensor that its author forgot.
FAULTS = {
    "arange": lambda x, d: x + torch.arange(4, device=d),
    "constant": lambda x, d: x * torch.tensor([2.0], device=d),
    "from numpy": lambda x, d: x - torch.from_numpy(np.ones(4, "float32")).to(d),
    "accumulator": lambda x, d: torch.zeros(3, 4, device=d).add_(x),
    "0-dim accumulator": lambda x, d: torch.zeros((), device=d).add_(x.sum()),
    "0-dim on the device": lambda x, d: torch.ones(4, device=d) * x.sum(),
    "out": lambda x, d: torch.neg(x, out=torch.empty(3, 4, device=d)),
    "mask": lambda x, d: x.masked_fill(torch.eye(3, 4, device=d).bool(), 0),
    "where": lambda x, d: torch.where(x > 0, x, torch.zeros(3, 4, device=d)),
    "cat": lambda x, d: torch.cat([x, torch.zeros(1, 4, device=d)]),
    "stack of 0-dim": lambda x, d: torch.stack([x.sum(), torch.zeros((), device=d)]),
    "matmul": lambda x, d: x @ torch.eye(4, device=d),
    "einsum": lambda x, d: torch.einsum("ij,j->i", x, torch.ones(4, device=d)),
    "gather": lambda x, d: x.gather(1, ids(d)[:, None]),
    "index_select": lambda x, d: x.index_select(0, ids(d)),
    "table": lambda x, d: torch.arange(4.0, device=d)[x.argmax(1)],
    "assignment": assign,
    "embedding": lambda x, d: F.embedding(ids(d), x),
    "target": lambda x, d: F.cross_entropy(x, ids(d)),
    "class weights": lambda x, d: F.nll_loss(x, ids(x.device), torch.ones(4, device=d)),
    "filter": lambda x, d: F.conv1d(x, torch.ones(2, 3, 2, device=d)),
    "statistics": lambda x, d: F.batch_norm(x, torch.zeros(4, device=d), torch.ones(4, device=d)),
    "attention mask": lambda x, d: F.scaled_dot_product_attention(x, x, x, torch.eye(3, device=d)),
    "submodule": lambda x, d: layer(nn.Linear(4, 2), d)(x),
    "hidden state": lambda x, d: layer(nn.GRU(4, 2), x.device)(x, torch.ones(1, 2, device=d))[0],
    "backward": gradient,
    "generator": seeded,
}


def sample(device):
    return torch.linspace(-1, 2, 12).view(3, 4).to(device)


@pytest.mark.parametrize("name", FAULTS)
def test_a_tensor_left_on_the_cpu_is_caught(sim, name):
    with pytest.raises(RuntimeError, match="device"):
        FAULTS[name](sample(sim), "cpu")


@pytest.mark.parametrize("name", FAULTS)
def test_its_twin_gives_the_values_of_the_cpu(sim, name):
    result = FAULTS[name](sample(sim), sim)
    assert result.device == sim
    torch.testing.assert_close(result.cpu(), FAULTS[name](sample("cpu"), "cpu"))


ALLOWED = {
    "0-dim operand": lambda x: x * torch.tensor(2.0),
    "0-dim first": lambda x: torch.tensor(2.0) - x,
    "0-dim fill": lambda x: x.masked_fill(x > 0, torch.tensor(5.0)),
    "cpu indices": lambda x: x[torch.tensor([2, 0])],
    "cpu mask": lambda x: x[torch.tensor([True, False, True])],
    "list indices": lambda x: x[:, [0, 2]],
    "index_put": lambda x: x.index_put((torch.tensor([1]),), torch.tensor(7.0)),
    "copy in": lambda x: x.copy_(torch.ones(4)),
    "copy out": lambda x: torch.empty(3, 4).copy_(x).to(x),
    "type_as": lambda x: torch.ones(4, dtype=torch.float64).type_as(x) + x,
    "new_tensor": lambda x: x.new_tensor([1, 2, 3, 4]) + x,
    "as_tensor": lambda x: torch.as_tensor([1.0], device=x.device) + x,
    "item": lambda x: x + x.max().item() + x.tolist()[0][0],
    "numbers": lambda x: 2 ** torch.fmod(x, 0.3) + (x % 2) + torch.where(x > 0, 1, x) + 1 / x,
    "packing": lambda x: pack_padded_sequence(x, torch.tensor([3, 2, 2, 1])).data,
}


@pytest.mark.parametrize("name", ALLOWED)
def test_what_cuda_allows_is_allowed(sim, name):
    result = ALLOWED[name](sample(sim))
    assert result.device == sim
    torch.testing.assert_close(result.cpu(), ALLOWED[name](sample("cpu")))


def test_numpy_needs_a_copy_to_the_cpu(sim):
    with pytest.raises(TypeError, match=r"Use Tensor.cpu\(\)"):
        sample(sim).numpy()
    assert sample(sim).cpu().numpy()[0, 0] == -1


def test_lengths_for_packing_must_be_on_the_cpu(sim):
    with pytest.raises(RuntimeError, match="CPU int64 tensor"):
        pack_padded_sequence(sample(sim), torch.tensor([3, 2, 2, 1], device=sim))


def test_two_simulated_devices_do_not_mix(sim):
    other = sample(sim).to("lazy:1")
    assert (other + 1).device == other.new().device == torch.device("lazy:1")
    assert torch.ones(1, device="lazy").device == other.to("lazy").device == sim
    with pytest.raises(RuntimeError, match="lazy:0 and lazy:1! They are the arguments self and"):
        sample(sim) + other
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        other.to("lazy:2")
