"""Making, filling, copying, resizing and pickling tensors of every dtype."""

import contextlib
import copy
import io
import pickle
from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch import Tensor

import modtests
from modtests.devices.dtypes import dtype_name
from modtests.devices.gaps import has_dtype
from modtests.devices.predictions import CONFIRMED_ON, not_borne_out
from modtests.suites._shared import (
    assert_holds,
    backend_under_test,
    pattern,
    remark,
    unless_missing,
)
from modtests_ci.records.finding import Finding

pytestmark = modtests.matrix(dtypes=modtests.ALL_DTYPES, check="tensors")

CPU = torch.device("cpu")


@modtests.matrix(check="tensors")
@pytest.mark.parametrize("kind", modtests.ALL_DTYPES, ids=dtype_name)
def test_a_dtype_is_held_or_refused_as_listed(
    kind: torch.dtype, device: torch.device, request: pytest.FixtureRequest
) -> None:
    backend = backend_under_test(request)
    if has_dtype(backend, kind):
        assert torch.ones(2, dtype=kind).to(device).tolist() == [1, 1]
        return
    lack = f"{backend.name} lacks {dtype_name(kind)}"
    if dtype_name(kind) in backend.lacks:
        pytest.skip(f"{lack}, as its table declares")
    with contextlib.suppress(TypeError):
        torch.ones(2, dtype=kind).to(device)
        assert backend.name not in CONFIRMED_ON, f"The table of gaps says that {lack}."
        remark(request, Finding("excused", not_borne_out(lack)))


def test_constant_factories(device: torch.device, dtype: torch.dtype) -> None:
    place: dict[str, Any] = {"device": device, "dtype": dtype}
    three = 1 if dtype == torch.bool else 3
    assert_holds(torch.zeros(1, 2, **place), [[0, 0]], **place)
    assert_holds(torch.ones(1, 2, **place), [[1, 1]], **place)
    assert_holds(torch.full((1, 2), 3, **place), [[three, three]], **place)
    assert_holds(torch.eye(2, 3, **place), [[1, 0, 0], [0, 1, 0]], **place)
    assert_holds(torch.tensor([0, 3], **place), [0, three], **place)


def test_factories_inherit_device_and_dtype(device: torch.device, dtype: torch.dtype) -> None:
    x = pattern(2, device=device, dtype=dtype)
    for zeros in (torch.zeros_like(x), x.new_zeros(2), torch.empty_like(x).zero_()):
        assert_holds(zeros, [0, 0], device, dtype)
    for ones in (torch.ones_like(x), torch.full_like(x, 1), x.new_ones(2), x.new_tensor([1, 1])):
        assert_holds(ones, [1, 1], device, dtype)


@pytest.mark.mt_needs("strides")
def test_strides_are_inherited(device: torch.device, dtype: torch.dtype) -> None:
    x = pattern(2, 3, device=device, dtype=dtype).t()
    assert torch.empty_like(x).stride() == x.clone().stride() == (1, 3)
    assert x.clone(memory_format=torch.contiguous_format).stride() == (2, 1)


def test_arange(device: torch.device, dtype: torch.dtype, request: pytest.FixtureRequest) -> None:
    with unless_missing("arange", dtype, request):
        assert_holds(torch.arange(1, 8, 3, device=device, dtype=dtype), [1, 4, 7], device, dtype)


def test_linspace(device: torch.device, dtype: torch.dtype, request: pytest.FixtureRequest) -> None:
    with unless_missing("linspace", dtype, request):
        assert_holds(torch.linspace(2, 6, 3, device=device, dtype=dtype), [2, 4, 6], device, dtype)


def test_fill_writes_its_view_and_nothing_else(device: torch.device, dtype: torch.dtype) -> None:
    x = torch.zeros(2, 3, device=device, dtype=dtype)
    x[:, 1].fill_(1)
    assert_holds(x, [[0, 1, 0], [0, 1, 0]], device, dtype)
    assert x.fill_(torch.ones((), device=device, dtype=dtype)) is x
    assert_holds(x, [[1, 1, 1], [1, 1, 1]], device, dtype)


def test_copy_follows_strides_and_broadcasts(device: torch.device, dtype: torch.dtype) -> None:
    for origin in dict.fromkeys((device, CPU)):
        source = pattern(3, 2, device=origin, dtype=dtype)
        target = torch.zeros(2, 6, device=device, dtype=dtype)
        target[:, ::2].copy_(source.t())
        expected = [[a, 0, b, 0, c, 0] for a, b, c in zip(*source.tolist(), strict=True)]
        assert_holds(target, expected, device, dtype)
        assert_holds(torch.zeros(2, 6, dtype=dtype).copy_(target), expected, CPU, dtype)
        assert_holds(target[:, :2].copy_(source[1]), [source[1].tolist()] * 2, device, dtype)


def test_copy_converts_from_every_real_dtype(
    device: torch.device, dtype: torch.dtype, request: pytest.FixtureRequest
) -> None:
    kinds = (each for each in modtests.ALL_DTYPES if has_dtype(backend_under_test(request), each))
    for kind in (each for each in kinds if not each.is_complex):
        source = pattern(5, device=device, dtype=kind)
        expected = [bool(each) if dtype == torch.bool else each for each in source.tolist()]
        target = torch.ones(5, device=device, dtype=dtype)
        assert_holds(target.copy_(source), expected, device, dtype)


def test_clone_is_equal_and_apart(device: torch.device, dtype: torch.dtype) -> None:
    x = pattern(2, 3, device=device, dtype=dtype).t()
    values, twin = x.tolist(), x.clone()
    x.zero_()
    assert_holds(twin, values, device, dtype)


def test_resize_keeps_the_leading_values(device: torch.device, dtype: torch.dtype) -> None:
    x = pattern(6, device=device, dtype=dtype)
    values = x.tolist()
    assert_holds(x.resize_(2, 2), [values[:2], values[2:4]], device, dtype)
    assert x.resize_(50, 4).shape == (50, 4)
    assert_holds(x[0], values[:4], device, dtype)
    assert x.resize_as_(x.new_empty(0, 3)).shape == (0, 3)


def through_a_file(tensor: Tensor) -> Any:
    file = io.BytesIO()
    torch.save(tensor, file)
    file.seek(0)
    return torch.load(file)


ROUND_TRIPS: dict[str, Callable[[Tensor], Any]] = {
    "pickle": lambda tensor: pickle.loads(pickle.dumps(tensor)),
    "save": through_a_file,
    "deepcopy": copy.deepcopy,
}


@pytest.mark.mt_needs("pickle")
@pytest.mark.parametrize("way", ROUND_TRIPS)
def test_round_trips(way: str, device: torch.device, dtype: torch.dtype) -> None:
    x = pattern(3, 4, device=device, dtype=dtype)
    for view in (x, x.t()[1:, ::2], x[1, 1], x[:0]):
        twin = ROUND_TRIPS[way](view)
        assert twin.shape == view.shape
        assert_holds(twin, view.tolist(), device, dtype)
