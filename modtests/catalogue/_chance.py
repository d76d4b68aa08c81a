"""Tests of random draws that a correct module all but never fails.

The margin is Hoeffding's bound, which the Dvoretzky-Kiefer-Wolfowitz inequality extends to a whole
distribution function. It holds for any number of draws, so a small sample passes and a large one
is held tightly.
"""

import math

import torch
from torch import Tensor

FALSE_ALARM = 1e-11
"""For one assertion. A run makes far fewer than 100,000, so it errs less than once in a million."""


def margin(draws: int) -> float:
    """How far a share of independent draws may stray from its probability."""
    return math.sqrt(math.log(2 / FALSE_ALARM) / (2 * draws)) if draws else math.inf


def assert_share(events: Tensor, probability: float, what: str) -> None:
    """Independent events, as booleans, happen about as often as they should."""
    share, allowed = float(events.double().mean()), margin(events.numel())
    if abs(share - probability) > allowed:
        raise AssertionError(
            f"The share of {what} is {share:.4f} in {events.numel()} draws, "
            f"but should be {probability:.4f} ± {allowed:.4f}."
        )


def assert_uniform(draws: Tensor, low: float, high: float, what: str) -> None:
    """Independent draws, perhaps rounded as coarsely as bfloat16, spread evenly over a range."""
    count = draws.numel()
    if not count:
        return
    quantiles = (draws.flatten().sort().values - low) / (high - low)
    distance = float((quantiles - (torch.arange(count) + 0.5) / count).abs().max())
    rounding = torch.finfo(torch.bfloat16).eps * max(abs(low), abs(high)) / (high - low)
    if not distance <= margin(count) + rounding:
        raise AssertionError(
            f"{count} {what} are not uniform from {low:.4g} to {high:.4g}: their distribution "
            f"function is off by {distance:.4f}, and chance explains {margin(count):.4f}."
        )
