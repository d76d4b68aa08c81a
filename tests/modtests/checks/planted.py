"""For each check, modules that break its promise (model-labelled)."""

import dataclasses
import random

import torch
import torch.nn.functional as F
from torch import nn

from modtests import Case
from tests.modtests.checks import (
    faulty,
    kernels,
    planted_accelerators,
    planted_training,
    planted_variations,
)

ROWS, IMAGES = [(3, 4)], [(2, 3, 4, 5)]


class Calls(nn.Linear):
    """A linear layer, and then `function(self, x, h)` of its input and its result."""

    def __init__(self, function):
        super().__init__(4, 4)
        self.function = function

    def forward(self, x):
        return self.function(self, x, super().forward(x))


def calling(function, **traits):
    return Case(Calls, (function,), **{"inputs": ROWS} | traits)


class Applies(nn.Module):
    def __init__(self, function, inplace=False):
        super().__init__()
        self.function, self.inplace = function, inplace

    def forward(self, x):
        return self.function(x, self.inplace)


def linear(m, x):
    return x @ m.weight.T + m.bias


def doubles_gradient(m, x, h):
    h.register_hook(lambda gradient: 2 * gradient)
    return h.tanh()


class Counts(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, x):
        self.calls.fill_(1)
        return x + 0


def counts(m, x):
    m.calls = m.calls + 1
    return x


@dataclasses.dataclass
class Two:
    first: torch.Tensor
    rest: dict


class Forgetful(nn.Module):
    def __init__(self, passed, device=None, dtype=None):
        super().__init__()
        given = {"device": device, "dtype": dtype}
        self.gain = nn.Parameter(torch.ones(4, **{passed: given[passed]}))

    def forward(self, x):
        return x * self.gain


class LazyInFloat32(nn.LazyLinear):
    def __init__(self, device=None, dtype=None):
        super().__init__(2, device=device, dtype=dtype)

    def initialize_parameters(self, x):
        super().initialize_parameters(x)
        self.register_buffer("late", torch.ones(2))


class Pinned(nn.Linear):
    def __init__(self):
        super().__init__(4, 2, device="cpu")


class Placeholder(nn.Linear):
    def __init__(self):
        super().__init__(4, 2)
        self.register_buffer("table", torch.zeros(0 if self.weight.is_meta else 3))


class Unrefilled(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(4))
        self.register_buffer("ramp", torch.arange(4.0), persistent=False)

    def reset_parameters(self):
        nn.init.ones_(self.gain)

    def forward(self, x):
        return x * self.gain + self.ramp


class DerivedParameter(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(4)) * 0.1

    def forward(self, x):
        return x * self.gain.to(x)


class Unprintable(nn.Tanh):
    def extra_repr(self):
        return f"width={self.width}"


class _Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.slope = 2 * x
        return x * x

    @staticmethod
    def backward(ctx, g):
        return g * ctx.slope


class _ViewsGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.reshape(3, 2, 2).clone()

    @staticmethod
    def backward(ctx, g):
        return g.view(12).view(3, 4)


class RemembersDevice(nn.Linear):
    device = None

    def forward(self, x):
        self.device = self.device or x.device
        return super().forward(x) + torch.ones(2, dtype=x.dtype, device=self.device)


class KeepsItsScale(nn.Linear):
    def __init__(self):
        super().__init__(4, 2)
        self.register_buffer("scale", torch.rand(()))

    def _apply(self, fn, recurse=True):
        scale = self.scale
        super()._apply(fn, recurse)
        self.scale = scale
        return self


class DropsGradients(nn.Linear):
    def _apply(self, fn, recurse=True):
        self.zero_grad()
        return super()._apply(fn, recurse)


class LosesOption(nn.LeakyReLU):
    def __getstate__(self):
        return vars(self) | {"negative_slope": 0.01}


class DefinesAClass(nn.Module):
    def __init__(self):
        super().__init__()

        class Inner(nn.Tanh):
            pass

        self.inner = Inner()

    def forward(self, x):
        return self.inner(x)


class ClosesOverSelf(nn.Linear):
    def __init__(self):
        super().__init__(4, 2)
        self.project = lambda x: F.linear(x, self.weight)

    def forward(self, x):
        return self.project(x)


class CachesInInference(nn.Linear):
    table = None

    def _apply(self, fn, recurse=True):
        self.table = None
        return super()._apply(fn, recurse)

    def forward(self, x):
        if self.table is None:
            self.table = x.new_ones(2)
        return super().forward(x) * self.table


class Drifts(nn.Linear):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) * self.calls


class Averages(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(4))

    def forward(self, x):
        self.mean = x.detach().mean(0)
        return x + 0


class Pops(nn.Module):
    def forward(self, batch):
        return batch.pop("x") + 0


def weight_normed():
    return nn.utils.weight_norm(nn.Linear(4, 2))


def pair(kind):
    found = faulty.PAIRS[kind]
    return Case(found.faulty, found.args, inputs=found.inputs, kw_inputs=found.kw_inputs or {})


def applying(function, inputs=ROWS, **traits):
    return Case(Applies, (function,), inputs=inputs, **traits)


def on_cpu(x):
    return x.device.type == "cpu"


PLANTS = {
    "forward": [
        (calling(lambda m, x, h: h - m.bias, reference=linear), "output differs .* Worst at"),
        (calling(lambda m, x, h: h * 1.001, reference=linear), "expected .*, actual"),
        (calling(lambda m, x, h: h[None], reference=linear), r"expected shape \(3, 4\)"),
        (calling(lambda m, x, h: h.double(), reference=linear), "float64, expected float32"),
        (calling(lambda m, x, h: h.cpu()), "output is on cpu"),
        (calling(lambda m, x, h: h + torch.ones(4, device=h.device)), "starts in add"),
        (calling(lambda m, x, h: h + (x - x.detach())[:, :1], reference=linear), "gradient of"),
        (calling(lambda m, x, h: h * (1 + (not h.requires_grad)), reference=linear), "no_grad"),
        (calling(lambda m, x, h: h + torch.finfo(h.dtype).eps ** 0.25), "own float64 run"),
        (calling(lambda m, x, h: Two(h, {"a": [h, h.log()]})), r"output.rest.a\[1\] has NaN"),
        (Case(Counts, inputs=ROWS, reference=counts), "In a second call.* calls differs"),
    ],
    "cpu_gpu_parity": [
        (calling(lambda m, x, h: h if on_cpu(h) else h * 1.01), "Against the CPU, output"),
        (calling(lambda m, x, h: h if on_cpu(h) else h.detach()), "CPU, the gradient of"),
    ],
    "if_train_and_eval_modes_differ": [
        (Case(nn.Dropout, inputs=ROWS, modes_differ=False), "declare modes_differ=True"),
        (Case(nn.BatchNorm1d, (4,), inputs=ROWS, modes_differ=False), "In eval, against train"),
        (Case(nn.Tanh, inputs=ROWS, modes_differ=True), "are identical"),
    ],
    "errors": [
        (Case(nn.Dropout, (0.5,), raises=ValueError), "the factory returned"),
        (Case(nn.Tanh, inputs=ROWS, raises=ValueError), "the call returned"),
        (Case(nn.Dropout, (2,), raises=TypeError), "Expected TypeError, but it raised: ValueError"),
        (Case(nn.Dropout, (2,), raises=ValueError, match="rate"), "matching 'rate'"),
    ],
    "registered": [
        (Case(DerivedParameter, inputs=ROWS), "trainable tensors in gain"),
        (pair("plain_container"), "submodules in heads"),
        (pair("unregistered_tensor"), "tensors in far"),
    ],
    "factory_kwargs": [
        (Case(Forgetful, ("dtype",), inputs=ROWS), "gain is float32 on cpu, expected .* meta"),
        (Case(Forgetful, ("device",), inputs=ROWS), "gain is float32 on cpu, expected float64"),
        (Case(LazyInFloat32, inputs=ROWS), "and called, late is float32"),
    ],
    "device_ctx_init": [
        (Case(Pinned, inputs=ROWS), "weight is float32 on cpu"),
        (Case(Placeholder, inputs=ROWS), r"table: expected \(3,\)"),
    ],
    "meta_init": [(Case(Unrefilled, inputs=ROWS), "fills ramp")],
    "repr": [(Case(Unprintable, inputs=ROWS), "no attribute 'width'")],
    "inputs_untouched": [
        (applying(lambda x, _: x.relu_()), r"wrote into inputs\[0\]. It starts in relu"),
        (applying(lambda x, _: x.relu() if torch.is_grad_enabled() else x.relu_()), "wrote into"),
        (Case(Pops, inputs=[{"x": (3, 4)}]), r"wrote into inputs\[0\].x"),
    ],
    "check_inplace": [
        (applying(lambda x, inplace: x.relu()), "did not write its input"),
        (applying(lambda x, inplace: x.relu_()), "With inplace=False it wrote"),
        (applying(lambda x, inplace: x.relu_() if inplace else x.abs()), "True, output differs"),
    ],
    "deterministic_in_eval": [
        (calling(lambda m, x, h: h * random.random()), "draws random numbers"),
        (Case(Drifts, (4, 2), inputs=ROWS), "A call changes calls"),
    ],
    "non_contiguous_tensors": [
        (applying(lambda x, _: x.view(-1)), "view size is not compatible"),
        (applying(lambda x, _: _ViewsGradient.apply(x)), r"g.view\(12\)"),
        (pair("noncontiguous"), "starts in as_strided"),
    ],
    "memory_format": [
        (applying(lambda x, _: x.view(2, -1), IMAGES), "With channels-last inputs"),
        (applying(lambda x, _: x.contiguous(), IMAGES, keeps_channels_last=True), "has strides"),
        (Case(nn.Tanh, inputs=IMAGES, keeps_channels_last=False), "expected torch.contiguous"),
    ],
    "grad": [
        (pair("wrong_backward"), "gradient of gain differs from finite differences"),
        (applying(lambda x, _: x * x.detach()), "cut by detach"),
        (calling(doubles_gradient), "Look for a hook"),
        (applying(lambda x, _: x + (x.round() - x).detach(), derivatives=1), "finite differences"),
    ],
    "gradgrad": [(applying(lambda x, _: _Square.apply(x)), "second gradient .*\n.*_Square")],
    "unused_parameters": [(calling(lambda m, x, h: F.linear(x, m.weight)), "reaches bias")],
    "finite_gradients": [
        (applying(lambda x, _: x.square().sum(-1).sqrt()), "all zeros, the gradient .* sqrt"),
        (applying(lambda x, _: F.normalize(x)), "all zeros, output has NaN.* normalize"),
        (applying(lambda x, _: (x.sum() + 1).sqrt()), "all negative, output has NaN"),
    ],
    "half_overflow": [(pair("half_overflow"), "overflows in exp")],
    "stale_caches": [
        (pair("stale_cache"), r"load_state_dict\(\), output differs"),
        (Case(RemembersDevice, (4, 2), inputs=ROWS), r"then \.to\("),
        (Case(CachesInInference, (4, 2), inputs=ROWS), "(?s)under inference_mode.* keeps table"),
    ],
    "multiple_device_transfer": [
        (Case(RemembersDevice, (4, 2), inputs=ROWS), "Moved to cpu"),
        (calling(lambda m, x, h: h + torch.ones(4).to(h.device.type, h.dtype)), "Moved to .*:1"),
    ],
    "to": [
        (Case(KeepsItsScale, inputs=ROWS), "scale is float32"),
        (Case(weight_normed, inputs=ROWS), "swapping on.*\nKeep no view"),
        (Case(DropsGradients, (4, 2), inputs=ROWS), "with gradients.* weight.grad is gone"),
    ],
    "to_empty": [
        (Case(KeepsItsScale, inputs=ROWS), "scale is float32 on cpu, expected float32 on meta"),
        (Case(DropsGradients, (4, 2), inputs=ROWS), "weight.grad is gone"),
    ],
    "save_load": [
        (Case(LosesOption, (0.5,), inputs=ROWS), "pickle gave a copy in which, output differs"),
        (Case(DefinesAClass, inputs=ROWS), "pickle fails"),
        (calling(lambda m, x, h: h), "pickle fails on function"),
    ],
    "state_dict": [(pair("state_lost"), "lacks steps")],
    "copies": [
        (Case(ClosesOverSelf, inputs=ROWS), "original's weights changed"),
        (pair("unpicklable"), "After a call, deepcopy fails on last"),
    ],
    "batch_independence": [
        (applying(lambda x, _: x.cumsum(0)), "in sample 2.* cumsum"),
        (applying(lambda x, _: (x, x.T.reshape(3, 4))), r"output\[1\] differs"),
    ],
    "empty_batch": [
        (applying(lambda x, _: x.reshape(len(x), -1)), "On an empty batch"),
        (Case(Averages, inputs=ROWS), "leaves NaN in mean"),
    ],
    **planted_variations.PLANTS,
    **planted_accelerators.PLANTS,
    **planted_training.PLANTS,
    "autocast": [
        (pair("autocast"), "Under autocast: RuntimeError"),
        (calling(lambda m, x, h: h + (h.dtype != x.dtype)), "Under autocast, output differs"),
    ],
    "opcheck": [
        (Case.of(kernels.wrong_fake, inputs=ROWS), "fake kernel disagrees"),
        (Case.of(kernels.secret_write, inputs=ROWS), "otherwise than its schema says"),
        (Case.of(torch.ops.planted.opaque_backward, inputs=ROWS), "Traced with free sizes"),
        (Case.of(torch.ops.planted.bare.default, inputs=ROWS), "has no fake kernel"),
    ],
    "compile": [
        (pair("compile"), "Under torch.compile, output differs"),
        (calling(lambda m, x, h: h if h.sum() > 0 else -h), "cannot capture one graph"),
    ],
}
"""By check: a case, and a regular expression for what the check says about it."""
