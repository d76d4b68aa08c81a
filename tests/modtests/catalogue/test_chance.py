"""Faults in how a module draws random numbers are caught, though each value is plausible."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from modtests.catalogue._chance import FALSE_ALARM, margin
from tests.modtests.catalogue.helpers import altered, failures, running


def is_caught(name, build):
    return any(failures(altered(case, build), torch.float32) for case in running(name))


def training_with(forward):
    def build(factory, *args, **kwargs):
        module = factory(*args, **kwargs)
        plain = module.forward
        module.forward = lambda x: forward(module, x) if module.training else plain(x)
        return module

    return build


def dropping(draw):
    """A dropout that is right in all but its draws, which `draw` makes from the input."""
    return training_with(lambda m, x: x * (draw(x) >= m.p) / ((1 - m.p) or 1))


def test_sound_draws_pass():
    assert not is_caught("Dropout", dropping(torch.rand_like))
    assert not is_caught("Dropout2d", dropping(lambda x: torch.rand(*x.shape[:2], 1, 1)))


@pytest.mark.parametrize(
    ("name", "draw"),
    [
        pytest.param("Dropout", lambda x: torch.rand_like(x) ** 0.85, id="too few drops"),
        pytest.param("Dropout", lambda x: torch.rand(x.shape[1:]), id="one mask for the batch"),
        pytest.param("Dropout2d", torch.rand_like, id="elements for channels"),
        pytest.param("Dropout2d", lambda x: torch.rand(len(x), 1, 1, 1), id="samples for channels"),
    ],
)
def test_wrong_drops_are_caught(name, draw):
    assert is_caught(name, dropping(draw))


def test_slopes_that_crowd_the_middle_of_their_range_are_caught():
    def forward(m, x):
        share = (torch.rand_like(x) + torch.rand_like(x)) / 2
        return torch.where(x > 0, x, x * (m.lower + (m.upper - m.lower) * share))

    assert is_caught("RReLU", training_with(forward))


def test_fractional_pooling_that_always_takes_the_same_windows_is_caught():
    def forward(m, x):
        fixed = torch.zeros(len(x) if x.ndim == 4 else 1, x.shape[-3], 2)
        draws = fixed if m._random_samples is None else m._random_samples
        sizes = m.kernel_size, m.output_size, m.output_ratio
        return F.fractional_max_pool2d(x, *sizes, m.return_indices, _random_samples=draws)

    assert is_caught("FractionalMaxPool2d", training_with(forward))


@pytest.mark.parametrize("name", ["Linear", "Bilinear", "Conv2d", "ConvTranspose1d", "Embedding"])
def test_initial_weights_at_the_wrong_scale_are_caught(name):
    def build(factory, *args, **kwargs):
        module = factory(*args, **kwargs)
        if "_weight" not in kwargs:
            module.weight = nn.Parameter(module.weight * math.sqrt(2), module.weight.requires_grad)
        return module

    assert is_caught(name, build)


@pytest.mark.parametrize(("draws", "p"), [(30, 0.5), (96, 0.3), (2048, 0.09), (16384, 0.5)])
def test_the_exact_chance_of_a_false_alarm_is_within_the_stated_one(draws, p):
    counts = torch.arange(draws + 1, dtype=torch.float64)
    binomial = torch.distributions.Binomial(draws, torch.tensor(p, dtype=torch.float64))
    alarms = (counts / draws - p).abs() > margin(draws)
    assert binomial.log_prob(counts).exp()[alarms].sum() <= FALSE_ALARM
