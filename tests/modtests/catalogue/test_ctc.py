"""The reference's recurrence agrees with the definition: a sum over every path."""

from itertools import groupby, product

import pytest
import torch

from modtests import State
from modtests.catalogue.ctc import ctc


@pytest.mark.parametrize("labels", [(), (2,), (1, 1), (1, 2, 1), (2, 2, 1)])
def test_the_recurrence_adds_up_every_path_that_spells_the_target(labels):
    logs = torch.randn(4, 3, dtype=torch.float64, requires_grad=True)
    paths = [
        path
        for path in product(range(3), repeat=4)
        if tuple(label for label, _ in groupby(path) if label) == labels
    ]
    expected = -logs[torch.arange(4), torch.tensor(paths)].sum(1).logsumexp(0)
    m = State({}, {"reduction": "sum"}, True, lambda: None)
    actual = ctc(m, logs, torch.tensor(labels).long(), torch.tensor(4), torch.tensor(len(labels)))
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, logs) for each in (actual, expected)))
