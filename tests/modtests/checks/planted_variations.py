"""Faults that need a size, a layout, a value or a call (model-labelled)."""

import torch
import torch.nn.functional as F
from torch import nn

from modtests import Case, Dim, inputs

WIDTH = Dim(4)
ROWS, IMAGES = [(3, WIDTH)], [(2, Dim(3, name="channels"), Dim(4, name="height"), WIDTH)]


class Kernel(nn.Module):
    """`function(self, *inputs)`, with a weight and a plain attribute to play with."""

    def __init__(self, function):
        super().__init__()
        self.function, self.kept = function, None
        self.weight = nn.Parameter(torch.randn(2, 2))

    def forward(self, *given):
        return self.function(self, *given)


def kernel(function, given=ROWS, dtype=torch.float32, **traits):
    return Case(Kernel, (function,), inputs=given, dtypes=[dtype], modes=["train"], **traits)


def wrong_if(condition, given=ROWS, **traits):
    """It doubles its input, and adds 1 where `condition(module, x)` holds."""
    traits = {"reference": lambda m, x: 2 * x} | traits
    return kernel(lambda m, x: 2 * x + bool(condition(m, x)), given, **traits)


class Doubles(torch.autograd.Function):
    """Its backward is `backward(x, gradient)`."""

    @staticmethod
    def forward(context, x, backward):
        context.x, context.function = x.data, backward
        return 2 * x

    @staticmethod
    def backward(context, gradient):
        return context.function(context.x, gradient), None


def with_backward(function):
    return kernel(lambda m, x: Doubles.apply(x, function))


def as_if_dense(x):
    """What a kernel reads that ignores the strides."""
    strides = torch.empty(x.shape).stride()
    room = x.untyped_storage().nbytes() // x.element_size() - x.storage_offset()
    return x.as_strided(x.shape, strides) if x.numel() <= room else x


def past_the_end(x):
    fits = (x.storage_offset() + x.numel()) * x.element_size() < x.untyped_storage().nbytes()
    end = x.storage_offset() + x.numel()
    return x.data.as_strided((1,), (1,), end) if fits and x.is_contiguous() else x.new_zeros(1)


def adds_up_in_its_dtype(m, x):
    total = x.new_zeros(len(x))
    for part in x.abs().split(1 + x.shape[1] // 600, 1):
        total = total + part.sum(1)
    return total


def caches_by_nothing(m, x):
    if m.kept is None:
        m.kept = 1 / x.shape[1]
    return x * m.kept


def keeps_its_input(m, x):
    """Backward reads what the latest call stored."""
    m.kept = x.detach()
    return (
        Doubles.apply(x, lambda _, gradient: gradient * m.kept.cos()) / 2 + (x.sin() - x).detach()
    )


def stops_training(m, x):
    m.kept = m.kept or not m.training
    return x * (1 if m.kept else 2)


def warms_up(m, x):
    m.kept = (m.kept or 0) + m.training
    return x * min(m.kept, 2)


def by_the_mean_of_squares(m, x):
    mean = x.mean(1, keepdim=True)
    return (x - mean) / (x.square().mean(1, keepdim=True) - mean.square() + 1e-2).abs().sqrt()


def normalised(m, x):
    centred = x - x.mean(1, keepdim=True)
    return centred / (centred.square().mean(1, keepdim=True) + 1e-2).sqrt()


def masked_mean(m, x, keep):
    return (x * keep).sum(1) / keep.sum(1).clamp(min=1)


def blockwise(m, x, keep):
    """A first block without a kept element spoils the result."""
    spoilt = ~keep[:, :128].any(1) & keep.any(1)
    return masked_mean(m, x, keep).masked_fill(spoilt, torch.nan)


class Splits(torch.autograd.Function):
    """Its backward gives up unless both outputs have a gradient."""

    @staticmethod
    def forward(context, x):
        context.set_materialize_grads(False)
        return 2 * x, 3 * x

    @staticmethod
    def backward(context, first, second):
        return None if first is None or second is None else 2 * first + 3 * second


def uses_up_what_it_saved(m, x):
    slope = torch.full_like(x, 2)
    return Doubles.apply(x, lambda _, gradient: slope.mul_(gradient).clone())


MASKED = [(3, WIDTH), inputs.mask((3, WIDTH))]

PLANTS = {
    "sizes": [
        (wrong_if(lambda m, x: x.shape[1] > 512), "fails at width 513, passes at 512"),
        (wrong_if(lambda m, x: len(x) > 65_535), "fails at batch 65536, passes at 65535"),
        (wrong_if(lambda m, x: x.shape[1] == 1), "fails at width 1, passes at 4"),
        (wrong_if(lambda m, x: 64 < x.shape[1] < 128 and x.shape[1] % 2), "fails at width 65,"),
        (wrong_if(lambda m, x: 256 <= x.shape[1] < 512 and not x.shape[1] % 64), "width 256,"),
        (wrong_if(lambda m, x: min(x.shape) > 16), "batch 17.*width 17|width 17.*batch 17"),
        (kernel(lambda m, x: x.sum(1, keepdim=True).squeeze()), "With batch 1, .* a dimension"),
        (kernel(lambda m, x: x + torch.arange(100.0)[: x.shape[1]]), "(?s)width 101.*RuntimeError"),
        (
            kernel(
                adds_up_in_its_dtype, dtype=torch.bfloat16, reference=lambda m, x: x.abs().sum(1)
            ),
            r"With width \d+, output differs",
        ),
    ],
    "layouts": [
        (wrong_if(lambda m, x: x.storage_offset() % 2 and x.is_contiguous()), "inputs 'offset'"),
        (wrong_if(lambda m, x: x.stride() == (0, 0)), "inputs 'expanded',"),
        (wrong_if(lambda m, x: x.stride() == (0, 1)), "inputs 'expanded 0'"),
        (
            wrong_if(lambda m, x: x.stride(1) == 1 and x.stride(3) > x.shape[1] > 1, IMAGES),
            "sliced 1",
        ),
        (
            wrong_if(lambda m, x: x.shape[1] == 1 and x.stride(1) == 1 < x.shape[2], IMAGES),
            "inputs 'channels-last' and channels 1",
        ),
        (wrong_if(lambda m, x: not m.weight.is_contiguous()), "With weights '"),
        (with_backward(lambda x, gradient: 2 * as_if_dense(gradient)), "With gradients '"),
        (kernel(lambda m, x: x + 0 * past_the_end(x)), "output differs.* actual nan"),
        (kernel(lambda m, x: x + past_the_end(x).zero_()), r"wrote outside .* inputs\[0\]"),
        (with_backward(lambda x, gradient: x.copy_(2 * gradient)), r"backward wrote into inputs"),
        (with_backward(lambda x, gradient: gradient.data.mul_(2)), "wrote into the incoming"),
    ],
    "values": [
        (
            kernel(lambda m, x: x.where(x > 0, 0), reference=lambda m, x: x.clamp(min=0)),
            "loses a NaN",
        ),
        (
            kernel(lambda m, x: (x + x.abs()) / 2, reference=lambda m, x: x.clamp(min=0)),
            "'-inf'.* expected 0, actual nan",
        ),
        (
            kernel(lambda m, x: x.nan_to_num(torch.nan), reference=lambda m, x: x),
            "inf'.* expected -?inf, actual -?3.4",
        ),
        (
            kernel(lambda m, x: x.amax(1).clamp(min=-1e30), reference=lambda m, x: x.amax(1)),
            "expected -inf, actual -1",
        ),
        (kernel(by_the_mean_of_squares, reference=normalised), "values 'offset'"),
        (kernel(lambda m, x: x.exp() / x.exp().sum(1, True)), "(?s)values 'huge'.*starts in exp"),
        (
            kernel(lambda m, x: x * x.exp().log1p().tanh(), dtype=torch.float16),
            "'large', the gradient",
        ),
        (
            kernel(
                lambda m, x, keep: (x * keep).sum(1) / keep.sum(1), MASKED, reference=masked_mean
            ),
            "'mask row false'.* actual nan",
        ),
        (kernel(blockwise, MASKED, reference=masked_mean), "mask block false"),
    ],
    "calls": [
        (
            kernel(lambda m, x: F.tanh(x) * (m.weight if x.requires_grad else m.weight.data).sum()),
            "call 'only weights', the gradient of weight",
        ),
        (
            wrong_if(lambda m, x: not m.weight.requires_grad and x.requires_grad),
            "call 'only inputs'",
        ),
        (kernel(caches_by_nothing), "call 'after a larger width'"),
        (kernel(keeps_its_input), "call 'twice', the gradient"),
        (Case(Kernel, (stops_training,), inputs=ROWS, dtypes=[torch.float32]), "call 'after eval'"),
        (kernel(lambda m, x: Splits.apply(x)), r"call 'backward from output\[\d\]', the gradient"),
        (kernel(uses_up_what_it_saved), "call 'backward twice', the gradient"),
        (kernel(warms_up), "call 'resumed'"),
    ],
}
