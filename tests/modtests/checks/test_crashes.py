"""A crash of torch's inside a user's module is steered round, and named as torch's."""

import pytest
import torch
from torch import nn

from modtests import Case, check
from modtests.engine.quirks.crashes import GROUP_NORM, avoiding_crashes, group_norm_crashes


class Stem(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.GroupNorm(2, 4)

    def forward(self, images):
        return self.norm(images.contiguous(memory_format=torch.channels_last)).tanh()


def test_a_module_that_starts_with_group_norm_survives_and_torch_is_named():
    case = Case(Stem, inputs=[(2, 4, 3, 3)], modes=["train"])
    report = check(case, checks="calls", backends="cpu", dtypes="float32")
    assert report.ok and not report.advisories
    assert (
        "torch itself crashes in GroupNorm" in " ".join(repr(report).split())
    ) == group_norm_crashes()


def channels_last(*shape):
    return torch.randn(shape).movedim(1, -1).contiguous().movedim(-1, 1)


@pytest.mark.parametrize(
    ("x", "crashes"),
    [
        pytest.param(channels_last(2, 4, 3, 3), True, id="image"),
        pytest.param(channels_last(2, 4, 3, 3, 2), True, id="volume"),
        pytest.param(channels_last(2, 8, 3, 6)[:, :4, :, ::2], True, id="slice"),
        pytest.param(torch.ones(8).as_strided((2, 4, 1, 1), (4, 1, 4, 4)), True, id="one pixel"),
        pytest.param(channels_last(1, 4, 23, 89), True, id="2047 pixels"),
        pytest.param(channels_last(1, 4, 32, 64), False, id="2048 pixels"),
        pytest.param(channels_last(2, 4, 3), False, id="sequence"),
        pytest.param(torch.randn(2, 4, 3, 3).mT, False, id="transposed"),
        pytest.param(channels_last(2, 4, 3, 3).requires_grad_(), False, id="with a gradient"),
    ],
)
def test_only_the_calls_that_crash_are_changed(x, crashes):
    said = []
    with avoiding_crashes(said.append):
        nn.GroupNorm(2, 4)(x).sum().backward()
    assert said == [GROUP_NORM] * (crashes and group_norm_crashes())
