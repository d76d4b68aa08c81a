"""Each simulated device draws from a stream of its own, as a CUDA device does."""

import pytest
import torch
import torch.nn.functional as F
from torch import manual_seed, nn
from torch.random import fork_rng
from torch.utils.checkpoint import checkpoint

import modtests
from modtests.devices.sim import simulate
from modtests.plugin import pytest_modtests_seed

pytestmark = pytest.mark.filterwarnings("ignore:LAZY reports that you have 2")

DRAWS = {
    "rand": lambda d: torch.rand(64, device=d),
    "randn_like": lambda d: torch.randn_like(torch.ones(64, device=d)),
    "randint": lambda d: torch.randint(9, (64,), device=d),
    "randperm": lambda d: torch.randperm(64, device=d),
    "multinomial": lambda d: torch.ones(64, device=d).multinomial(32),
    "poisson": lambda d: torch.poisson(torch.ones(64, device=d)),
    "dropout": lambda d: F.dropout(torch.ones(64, device=d)),
    "dropout in place": lambda d: F.dropout(torch.ones(64, device=d), inplace=True),
    "rrelu": lambda d: F.rrelu(-torch.ones(64, device=d), training=True),
}


def seeded(draw, device, seed=manual_seed):
    seed(7)
    return draw(device).tolist()


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_one_seed_serves_both_devices_and_differs_from_the_cpus(sim, draw):
    first = seeded(draw, sim)
    assert torch.equal(torch.get_rng_state(), torch.Generator().manual_seed(7).get_state())
    assert draw("lazy:1").tolist() == first != draw(sim).tolist()
    assert seeded(draw, sim) == first != seeded(draw, "cpu")


def test_the_cpus_generator_neither_seeds_nor_restores_a_device(sim):
    draw, seed = DRAWS["rand"], torch.default_generator.manual_seed
    assert seeded(draw, sim, seed) != seeded(draw, sim, seed)
    state, first = torch.get_rng_state(), draw(sim)
    torch.set_rng_state(state)
    assert not torch.equal(draw(sim), first)


def test_every_way_to_seed_gives_the_same_stream(sim):
    draw, generator = DRAWS["rand"], torch.Generator(sim).manual_seed(7)
    expected = torch.rand(64, device=sim, generator=generator).tolist()
    assert generator.initial_seed() == 7
    for seed in manual_seed, torch.lazy.manual_seed, pytest_modtests_seed:
        assert seeded(draw, sim, seed) == expected


def test_a_seed_set_before_the_simulation_holds_in_it():
    manual_seed(7)
    with simulate() as device:
        assert DRAWS["rand"](device).tolist() == seeded(DRAWS["rand"], device)


@pytest.mark.parametrize(
    ("devices", "is_restored"), [(None, True), ([1], True), ([0], False), ([], False)]
)
def test_fork_rng_restores_the_devices_that_it_is_given(sim, devices, is_restored):
    with fork_rng(devices):
        inside = torch.rand(64, device="lazy:1")
    assert torch.equal(torch.rand(64, device="lazy:1"), inside) == is_restored


@pytest.mark.parametrize("device", ["lazy:0", "lazy:1"])
@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("preserve", [True, False])
def test_a_checkpoint_draws_the_same_noise_again(sim, device, reentrant, preserve):
    x = torch.ones(64, device=device, requires_grad=True)
    y = checkpoint(F.dropout, x, use_reentrant=reentrant, preserve_rng_state=preserve)
    y.sum().backward()
    assert torch.equal(x.grad, y) == preserve


def test_the_functions_of_torch_random_are_as_they_were_afterwards():
    def state():
        return dict(vars(torch.random)), fork_rng.__wrapped__.__defaults__

    before = state()
    with simulate():
        assert state() != before
    assert state() == before


class Recomputes(torch.autograd.Function):
    """Dropout that draws its mask again in backward, and has saved the CPU's state alone."""

    @staticmethod
    def forward(ctx, x):
        ctx.state = torch.get_rng_state()
        return x * (torch.rand_like(x) < 0.5)

    @staticmethod
    def backward(ctx, gradient):
        with fork_rng([]):
            torch.set_rng_state(ctx.state)
            return gradient * (torch.rand_like(gradient) < 0.5)


class Forgetful(nn.Module):
    def forward(self, x):
        return Recomputes.apply(x)


def test_a_module_that_saves_only_the_cpus_state_is_caught_on_sim():
    case = modtests.Case(Forgetful, inputs=[(8, 8)], modes=["train"], dtypes=[torch.float64])
    assert not modtests.check(case, checks=["grad"], backends=["cpu"]).failures
    assert modtests.check(case, checks=["grad"], backends=["sim"]).failures
