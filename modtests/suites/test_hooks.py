"""Hooks see, and may replace, what goes into and out of a module."""

import pytest
import torch
from torch import Tensor, nn

import modtests
from modtests.suites._shared import assert_holds

pytestmark = modtests.matrix(dtypes=modtests.FLOATS, module=nn.Linear, check="behaviour")


@pytest.fixture
def layer(device: torch.device, dtype: torch.dtype) -> nn.Linear:
    """Maps (a, b) to 2a + 3b, exactly."""
    layer = nn.Linear(2, 1, bias=False, device=device, dtype=dtype)
    layer.load_state_dict({"weight": torch.tensor([[2, 3]])})
    return layer


@pytest.fixture
def x(device: torch.device, dtype: torch.dtype) -> Tensor:
    return torch.tensor([1, 2], device=device, dtype=dtype, requires_grad=True)


def test_forward_hooks_see_input_and_output(layer: nn.Linear, x: Tensor) -> None:
    seen: list[Tensor] = []
    layer.register_forward_pre_hook(lambda _, args: seen.extend(args))
    layer.register_forward_hook(lambda _, args, output: seen.extend([*args, output]))
    layer(x)
    for tensor, values in zip(seen, ([1, 2], [1, 2], [8]), strict=True):
        assert_holds(tensor, values, x.device, x.dtype)


@pytest.mark.mt_needs("autograd")
def test_forward_hooks_replace_input_and_output(layer: nn.Linear, x: Tensor) -> None:
    layer.register_forward_pre_hook(lambda _, args: 2 * args[0])
    layer.register_forward_hook(lambda _, args, output: -output)
    output = layer(x)
    assert_holds(output, [-16], x.device, x.dtype)
    assert_holds(torch.autograd.grad(output, x)[0], [-4, -6], x.device, x.dtype)


def test_hooks_run_in_order_until_removed(layer: nn.Linear, x: Tensor) -> None:
    add = layer.register_forward_hook(lambda _, args, output: output + 1)
    layer.register_forward_hook(lambda _, args, output: 2 * output)
    layer.register_forward_hook(lambda _, args, output: -output, prepend=True)
    assert layer(x).tolist() == [-14]
    add.remove()
    assert layer(x).tolist() == [-16]


@pytest.mark.mt_needs("autograd")
def test_backward_hooks_see_the_gradients(layer: nn.Linear, x: Tensor) -> None:
    seen: list[Tensor] = []
    layer.register_full_backward_pre_hook(lambda _, outgoing: seen.extend(outgoing))
    layer.register_full_backward_hook(lambda _, inner, outer: seen.extend([*outer, *inner]))
    layer.weight.register_hook(seen.append)
    (5 * layer(x)).backward()
    for tensor, values in zip(seen, ([5], [[5, 10]], [5], [10, 15]), strict=True):
        assert_holds(tensor, values, x.device, x.dtype)


@pytest.mark.mt_needs("autograd")
def test_backward_hooks_replace_the_gradients(layer: nn.Linear, x: Tensor) -> None:
    layer.register_full_backward_pre_hook(lambda _, outer: (2 * outer[0],))
    layer.register_full_backward_hook(lambda _, inner, outer: (inner[0] + 1,))
    to_input, to_weight = torch.autograd.grad(layer(x), [x, layer.weight])
    assert_holds(to_input, [5, 7], x.device, x.dtype)
    assert_holds(to_weight, [[2, 4]], x.device, x.dtype)
