"""Calls that the CPU takes and CUDA refuses, each beside a twin that both take."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_sequence

PRODUCTS = {
    "mm": lambda x: x @ x,
    "mv": lambda x: x @ x[0],
    "dot": lambda x: x[0] @ x[0],
    "bmm": lambda x: x[None] @ x[None],
    "linear": lambda x: F.linear(x, x, x[0]),
    "einsum": lambda x: torch.einsum("ij,jk", x, x),
    "out": lambda x: torch.mm(x, x, out=torch.empty_like(x)),
}


def test_autocast_refuses_bce_but_not_its_form_on_logits(sim):
    x = torch.full((3,), 0.5)
    there = x.to(sim)
    with torch.autocast(sim.type):
        with pytest.raises(RuntimeError, match="BCELoss are unsafe to autocast"):
            nn.BCELoss()(there, there)
        assert nn.BCEWithLogitsLoss()(there, there) > 0
        with torch.autocast(sim.type, enabled=False):
            assert nn.BCELoss()(there, there).item() == nn.BCELoss()(x, x).item()


@pytest.mark.parametrize("product", PRODUCTS.values(), ids=PRODUCTS)
def test_matrices_of_integers_are_not_multiplied(sim, product):
    x = torch.tensor([[1, 2], [3, 4]])
    with pytest.raises(RuntimeError, match=r"_cuda. not implemented for"):
        product(x.to(sim))
    assert product(x.to(sim).float()).tolist() == product(x).tolist()


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_cudnn_refuses_a_state_that_is_not_contiguous(sim, kind, is_packed, mode, monkeypatch):
    network, x = kind(2, 3).to(sim), torch.ones(4, 2, 2, device=sim)
    state = torch.ones(1, 3, 2, device=sim).mT

    @mode()
    def call(last):
        hx = (state.contiguous(), last) if kind is nn.LSTM else last
        return network(pack_sequence(x.unbind(1)) if is_packed else x, hx)[0].data.tolist()

    with pytest.raises(RuntimeError, match=f"rnn: {'cx' if kind is nn.LSTM else 'hx'} is not cont"):
        call(state)
    expected = call(state.contiguous())
    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)
    torch.testing.assert_close(call(state), expected)


def test_a_network_that_is_not_refused_runs_as_on_the_cpu(sim):
    network, x = nn.GRU(2, 3, num_layers=2, dropout=1.0), torch.ones(4, 2, 2)
    expected = network(x)[0]
    torch.testing.assert_close(network.to(sim)(x.to(sim))[0].cpu(), expected)
