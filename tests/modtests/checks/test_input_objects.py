"""An input may be an object that holds tensors, whatever else it can do."""

import copy
import weakref
from collections import UserDict
from collections.abc import MutableMapping

import pytest
import torch
from torch import nn

from modtests import Case, Trial, check


class Store(MutableMapping):
    """Without a way of its own to be copied."""

    def __init__(self, **fields):
        self.fields = fields

    def __getitem__(self, name):
        return self.fields[name]

    def __setitem__(self, name, value):
        self.fields[name] = value

    def __delitem__(self, name):
        del self.fields[name]

    def __iter__(self):
        return iter(self.fields)

    def __len__(self):
        return len(self.fields)

    @property
    def x(self):
        return self["x"]


class Graph:
    """It can be called, and its store points back at it."""

    def __init__(self, x):
        self.store = Store(x=x)
        self.store.owner = weakref.ref(self)

    def __call__(self):
        yield from self.store.items()

    def __copy__(self):
        twin = object.__new__(Graph)
        twin.store = copy.copy(self.store)
        twin.store.owner = weakref.ref(twin)
        return twin

    @property
    def x(self):
        return self.store.owner().store["x"]


class Lookup:
    def __init__(self, x):
        self.x = x

    def __call__(self, row):
        return self.x[row]


class Slotted:
    __slots__ = ("unset", "x")

    def __init__(self, x):
        self.x = x


class Encoding(UserDict):
    @property
    def x(self):
        return self["x"]


class OnField(nn.Linear):
    def forward(self, batch):
        return super().forward(batch.x)


class WritesField(nn.Linear):
    def forward(self, batch):
        return super().forward(batch.x.mul_(2))


HOLDERS = [Graph, Lookup, Slotted, lambda x: Store(x=x), lambda x: Encoding(x=x)]


@pytest.mark.parametrize("is_made", [True, False])
@pytest.mark.parametrize("holder", HOLDERS)
def test_its_tensors_are_moved_cast_and_watched(holder, is_made):
    x = torch.randn(3, 4)
    given = holder(x)
    inputs = [(lambda: holder(x)) if is_made else given]
    names = ["forward", "grad", "inputs_untouched"]
    report = check(Case(OnField, (4, 4), inputs=inputs), checks=names)
    assert report.ok and not report.skipped, report
    [finding] = check(Case(WritesField, (4, 4), inputs=inputs), checks=names).failures
    assert finding.check == "inputs_untouched"
    assert given.x is x


def test_an_object_whose_call_gives_tensors_is_a_recipe():
    class Near(Lookup):
        def __call__(self):
            return self.x + torch.rand(3)

    [drawn] = Trial(Case(nn.Tanh, inputs=[Near(torch.full((3,), 5.0))])).inputs().args
    assert (drawn > 5).all()
