"""An index or a probability out of range is refused, and the last one in range is not."""

from collections.abc import Callable

import pytest
import torch
from torch import Tensor, nn

import modtests
from modtests.suites._shared import each_module

CALLS: dict[type[nn.Module], Callable[[Tensor, Tensor], Tensor]] = {
    nn.Embedding: lambda x, i: nn.Embedding(3, 2, _weight=x.new_ones(3, 2))(i),
    nn.EmbeddingBag: lambda x, i: nn.EmbeddingBag(3, 2, _weight=x.new_ones(3, 2))(i[None]),
    nn.NLLLoss: lambda x, i: nn.NLLLoss()(x, i),
    nn.CrossEntropyLoss: lambda x, i: nn.CrossEntropyLoss()(x, i),
    nn.MultiMarginLoss: lambda x, i: nn.MultiMarginLoss()(x, i),
    nn.MaxUnpool1d: lambda x, i: nn.MaxUnpool1d(3)(x[:, :1], i[None]),
    nn.BCELoss: lambda x, i: nn.BCELoss()(x * i / 2, x),
}
"""Each takes ones of shape (1, 3), and one number that must lie from 0 to 2."""


# An accelerator leaves this to an assert in the kernel, after which the process has no device.
@modtests.only_on("cpu", "sim")
@modtests.matrix(check="behaviour")
@each_module(*CALLS)
def test_a_number_out_of_range_is_refused(kind: type[nn.Module], device: torch.device) -> None:
    def call(number: int) -> Tensor:
        return CALLS[kind](torch.ones(1, 3, device=device), torch.tensor([number], device=device))

    for inside in (0, 2):
        assert call(inside).isfinite().all()
    for outside in (-1, 3):
        with pytest.raises((IndexError, RuntimeError), match=r"range|bounds|invalid|between"):
            call(outside)
