"""Each test of the behaviour and tensor suites passes on torch, and catches a fault put into it."""

import importlib
import inspect
import pkgutil
import re
import subprocess
from dataclasses import dataclass, field

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import modtests.suites
from modtests.suites import test_dropout, test_tensor_memory

CPU = torch.device("cpu")
READS_NULL = "import ctypes; ctypes.string_at(0)"


@dataclass
class Plant:
    test: str
    owner: object
    name: str
    fault: object
    """Called in place of `owner.name`, with the real thing first."""
    arguments: dict = field(default_factory=dict)

    def run(self, monkeypatch, request):
        module, function = self.test.split(".")
        test = getattr(importlib.import_module(f"modtests.suites.test_{module}"), function)
        layer = nn.Linear(2, 1, bias=False)
        layer.load_state_dict({"weight": torch.tensor([[2, 3]])})
        known = {
            "device": CPU,
            "dtype": torch.float32,
            "monkeypatch": monkeypatch,
            "request": request,
            "layer": layer,
            "x": torch.tensor([1.0, 2.0], requires_grad=True),
            **self.arguments,
        }
        torch.manual_seed(0)
        test(**{name: known[name] for name in inspect.signature(test).parameters})

    def insert(self, monkeypatch):
        real = getattr(self.owner, self.name)
        monkeypatch.setattr(self.owner, self.name, lambda *a, **k: self.fault(real, *a, **k))


def forward(test, kind, fault, **arguments):
    return Plant(test, kind, "forward", fault, {"kind": kind, **arguments})


def changed(change):
    """A fault that changes the real result."""
    return lambda real, *args, **kwargs: change(real(*args, **kwargs))


def forgiving(real, *args, **kwargs):
    try:
        return real(*args, **kwargs)
    except (RuntimeError, ValueError, IndexError):
        return torch.zeros(1)


def always_training(real, module, x):
    was, module.training = module.training, True
    try:
        return real(module, x)
    finally:
        module.training = was


def dropping(p):
    return lambda real, module, x: x * (torch.rand_like(x) >= p) / (1 - module.p)


def ignoring(option):
    return lambda real, *args, **kwargs: real(*args, **kwargs | {option: False})


def vendor_is_off_by_a_little(real, module, x):
    return real(module, x) * (1.001 if torch.backends.cudnn.enabled else 1)


PLANTS = [
    forward("dropout.test_mean_is_kept", nn.Dropout, dropping(0.28), p=0.25),
    forward("dropout.test_mean_is_kept", nn.Dropout2d, changed(lambda y: y * 1.001), p=0.25),
    forward("dropout.test_whole_channels_are_dropped", nn.Dropout3d, dropping(0.5), layout=""),
    forward(
        "dropout.test_whole_channels_are_dropped",
        nn.Dropout2d,
        lambda real, module, x: x * real(module, x[:1]),
        layout="channels_last",
    ),
    forward("dropout.test_input_is_written_only_in_place", nn.Dropout, dropping(0.5), inplace=True),
    forward(
        "dropout.test_gradient_has_the_mask_of_the_output",
        nn.Dropout,
        lambda real, module, x: x + (real(module, x) - x).detach(),
    ),
    forward("dropout.test_nothing_is_dropped_in_eval_or_at_p_0", nn.Dropout2d, always_training),
    forward("dropout.test_everything_is_dropped_at_p_1", nn.Dropout, dropping(1)),
    forward(
        "dropout.test_mean_and_variance_are_kept",
        nn.AlphaDropout,
        changed(lambda y: y * 1.05),
        p=0.2,
    ),
    forward(
        "dropout.test_mean_and_variance_are_kept",
        nn.AlphaDropout,
        changed(lambda y: y + 0.05),
        p=0.5,
    ),
    forward(
        "normalization.test_output_has_mean_0_and_variance_1",
        nn.LayerNorm,
        changed(lambda y: y * (11 / 12) ** 0.5),
    ),
    forward(
        "normalization.test_output_has_mean_0_and_variance_1",
        nn.GroupNorm,
        changed(lambda y: y + 0.001),
    ),
    forward(
        "normalization.test_affine_scales_then_shifts",
        nn.GroupNorm,
        lambda real, module, x: F.group_norm(x, 2, module.weight),
    ),
    forward(
        "normalization.test_running_statistics_are_gathered_then_used",
        nn.InstanceNorm2d,
        always_training,
    ),
    forward("normalization.test_bad_shapes_are_refused", nn.InstanceNorm1d, forgiving),
    forward("normalization.test_a_shape_that_does_not_fit_is_refused", nn.LayerNorm, forgiving),
    forward(
        "normalization.test_two_passes_in_eval_agree",
        nn.BatchNorm2d,
        always_training,
        statistics="tracked",
    ),
    forward(
        "normalization.test_every_device_gives_one_result_in_eval",
        nn.BatchNorm1d,
        changed(lambda y: y * 1.001),
        statistics="untracked",
    ),
    forward("cudnn.test_cudnn_agrees_with_native_kernels", nn.Conv2d, vendor_is_off_by_a_little),
    Plant(
        "one_hot.test_values", F, "one_hot", lambda real, x, n: real(x), {"classes": 6, "width": 6}
    ),
    Plant("one_hot.test_a_0_dim_label_gives_one_row", F, "one_hot", changed(lambda y: y[None])),
    Plant("one_hot.test_no_labels_need_the_number_of_classes", F, "one_hot", forgiving),
    Plant("one_hot.test_labels_must_be_int64", F, "one_hot", forgiving),
    Plant("one_hot.test_a_label_out_of_range_is_refused", F, "one_hot", forgiving, {"label": 3}),
    forward("ranges.test_a_number_out_of_range_is_refused", nn.Embedding, forgiving),
    Plant(
        "pad.test_values",
        F,
        "pad",
        lambda real, x, pads, *rest: real(x, pads, "replicate"),
        {"mode": "reflect", "pads": (2, 1)},
    ),
    Plant(
        "pad.test_no_padding_still_copies", F, "pad", lambda real, x, *_: x, {"mode": "circular"}
    ),
    Plant("pad.test_errors", F, "pad", forgiving, {"error": "wraps_twice"}),
    forward("scalars.test_activation_of_a_0_dim_input", nn.PReLU, changed(torch.atleast_1d)),
    forward("scalars.test_loss_of_a_0_dim_input", nn.L1Loss, changed(torch.atleast_1d)),
    forward(
        "scalars.test_reductions_sum_and_average_the_unreduced_loss",
        nn.MSELoss,
        changed(lambda y: y if y.dim() else y * 3),
    ),
    Plant("hooks.test_forward_hooks_see_input_and_output", F, "linear", changed(Tensor.double)),
    Plant(
        "hooks.test_forward_hooks_replace_input_and_output",
        nn.Module,
        "register_forward_pre_hook",
        lambda real, module, hook: None,
    ),
    Plant(
        "hooks.test_hooks_run_in_order_until_removed",
        nn.Module,
        "register_forward_hook",
        ignoring("prepend"),
    ),
    Plant(
        "hooks.test_backward_hooks_see_the_gradients",
        nn.Module,
        "register_full_backward_hook",
        lambda real, module, hook: real(module, lambda m, inner, outer: hook(m, outer, inner)),
    ),
    Plant(
        "hooks.test_backward_hooks_replace_the_gradients",
        nn.Module,
        "register_full_backward_hook",
        lambda real, module, hook: None,
    ),
    Plant(
        "tensor_memory.test_a_dtype_is_held_or_refused_as_listed",
        test_tensor_memory,
        "has_dtype",
        changed(lambda _: False),
        {"kind": torch.float64},
    ),
    Plant("tensor_memory.test_constant_factories", torch, "eye", changed(Tensor.fliplr)),
    Plant(
        "tensor_memory.test_factories_inherit_device_and_dtype",
        Tensor,
        "new_ones",
        changed(Tensor.float),
        {"dtype": torch.int8},
    ),
    Plant("tensor_memory.test_arange", torch, "arange", changed(lambda y: y[:-1])),
    Plant(
        "tensor_memory.test_linspace",
        torch,
        "linspace",
        lambda real, *args, **_: real(*args).bool(),
        {"dtype": torch.bool},
    ),
    Plant(
        "tensor_memory.test_fill_writes_its_view_and_nothing_else",
        Tensor,
        "fill_",
        lambda real, x, value: real(x.contiguous(), value),
    ),
    Plant(
        "tensor_memory.test_copy_follows_strides_and_broadcasts",
        Tensor,
        "copy_",
        lambda real, x, source: real(
            x, source.as_strided(source.shape, source.contiguous().stride())
        ),
    ),
    Plant(
        "tensor_memory.test_copy_converts_from_every_real_dtype",
        Tensor,
        "copy_",
        lambda real, x, source: real(x, source.long() & 1),
        {"dtype": torch.bool},
    ),
    Plant(
        "tensor_memory.test_clone_is_equal_and_apart",
        Tensor,
        "clone",
        lambda real, x, **options: real(x, **options) if options else x,
    ),
    Plant(
        "tensor_memory.test_resize_keeps_the_leading_values",
        Tensor,
        "resize_",
        changed(Tensor.zero_),
    ),
    Plant(
        "tensor_memory.test_round_trips",
        Tensor,
        "storage_offset",
        changed(lambda _: 0),
        {"way": "pickle"},
    ),
    Plant(
        "tensor_layout.test_cat", torch, "cat", lambda real, parts, *dim: real(parts[::-1], *dim)
    ),
    Plant(
        "tensor_memory.test_strides_are_inherited", torch, "empty_like", changed(Tensor.contiguous)
    ),
    Plant("tensor_layout.test_unfold", Tensor, "unfold", changed(Tensor.clone)),
    Plant(
        "tensor_layout.test_roll",
        Tensor,
        "roll",
        lambda real, x, *args: real(real(x, *args), *args),
    ),
    Plant(
        "tensor_layout.test_any_and_all",
        Tensor,
        "any",
        lambda real, x, *dim: real(x.real, *dim),
        {"dtype": torch.complex64},
    ),
    Plant("tensor_empty.test_views", Tensor, "roll", changed(Tensor.flatten)),
    Plant(
        "tensor_empty.test_reductions_give_their_identity",
        Tensor,
        "prod",
        changed(torch.zeros_like),
    ),
    Plant("tensor_empty.test_reductions_without_an_identity", torch, "amax", forgiving),
    Plant(
        "tensor_empty.test_matrix_products", torch, "addmm", lambda real, *args, beta: real(*args)
    ),
    Plant("tensor_distances.test_pdist", torch, "pdist", lambda real, x, p=2: real(x, min(p, 3))),
    Plant("tensor_distances.test_cdist", torch, "cdist", changed(lambda y: y * 1.001)),
    Plant(
        "crashes.test_the_process_survives",
        subprocess,
        "run",
        lambda real, command, **options: real([*command[:-1], command[-1] + READS_NULL], **options),
        {"script": ""},
    ),
]


@pytest.mark.parametrize("plant", PLANTS, ids=lambda plant: plant.test)
@pytest.mark.mt_axes(device="cpu")
def test_the_fault_is_caught(plant, monkeypatch, request):
    monkeypatch.setattr(torch.backends.cudnn, "is_available", lambda: True)
    plant.run(monkeypatch, request)
    plant.insert(monkeypatch)
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        plant.run(monkeypatch, request)


def test_every_test_has_a_planted_fault():
    planted = {plant.test.rpartition(".")[2] for plant in PLANTS}
    for found in pkgutil.iter_modules(modtests.suites.__path__):
        if found.name != "test_modules":
            source = inspect.getsource(importlib.import_module(f"modtests.suites.{found.name}"))
            assert set(re.findall(r"def (test_\w+)", source)) <= planted


def test_the_bound_on_a_mean_is_no_tighter_than_chance():
    """The exact tail of the binomial distribution lies under the stated false-alarm rate."""
    draws = torch.tensor(16384, dtype=torch.float64)
    kept = torch.arange(draws + 1, dtype=torch.float64)
    for p in (0.2, 0.5, 0.75):
        chance = torch.distributions.Binomial(draws, torch.tensor(p).double()).log_prob(kept).exp()
        outside = (kept / draws - p).abs() > test_dropout.hoeffding(int(draws))
        assert 0 < chance[outside].sum() < test_dropout.FALSE_ALARM
