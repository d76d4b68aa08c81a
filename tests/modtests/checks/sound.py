"""Correct modules that a check could fail wrongly, and a faulty one beside each (model-labelled).

An entry is the case, the checks to run, and what the excuse, skip or fault must say.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations

from modtests import Case
from modtests.inputs import ids, log_probabilities, positive, probabilities

ROWS, IMAGES = (3, 4), (4, 4, 4, 4)


class Around(nn.Module):
    """`function(layer, *inputs)`, as a class of the user's."""

    def __init__(self, function, layer=None):
        super().__init__()
        self.function, self.layer = function, layer

    def forward(self, *inputs):
        return self.function(self.layer, *inputs)


class Loss(Around):
    def forward(self, x, target):
        return self.function(x, target)


def around(layer, function, *inputs, **traits):
    return Case(Around, (function, layer), inputs=inputs, **traits)


def of(function, *inputs, **traits):
    return around(None, lambda _, *given: function(*given), *inputs, **traits)


def loss(function, target=ROWS, **traits):
    return Case(Loss, (function,), inputs=[ROWS, target], **traits)


def called(layer, *inputs):
    return layer(*inputs)


def bits():
    return torch.tensor([[0.0, 1, 1, 0]] * 3)


def scaled_gradient(x, factor):
    return x + (factor - 1) * (x - x.detach())


def gate(norm):
    return nn.Sequential(nn.Conv2d(4, 1, 1), norm, nn.Conv2d(1, 4, 1))


def gated(layer, x):
    return x + layer(x.mean((2, 3), keepdim=True))


def slightly_off(layer, x):
    """Its weights' gradient is a thousandth too large on a tensor that is not dense."""
    return scaled_gradient(layer(x), 1 if x.is_contiguous() else 1.001)


def rescaled(norm):
    return nn.Sequential(nn.Conv2d(4, 4, 1, groups=4, bias=False), norm)


class Product(torch.autograd.Function):
    """It sends its second input a `share` of its gradient, or none."""

    @staticmethod
    def forward(context, x, y, share):
        context.save_for_backward(x, y)
        context.share = share
        return x * y

    @staticmethod
    def backward(context, gradient):
        x, y = context.saved_tensors
        return gradient * y, context.share and gradient * x * context.share, None


class ForwardOnly(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.round()


def guarded(x, target):
    assert not target.requires_grad
    return x * target


def overwrites(x, y):
    return x * y.exp().add_(1).detach() + y.sigmoid().mul_(2)


def ctc(logs, factor=1):
    labels = torch.tensor([[1, 2], [3, 0]], device=logs.device)
    return F.ctc_loss(scaled_gradient(logs, factor), labels, (5, 4), (2, 1))


def only_cuda(x):
    kind = torch.cuda.FloatTensor if x.is_cuda else torch.FloatTensor
    return x + torch.ones(4).type(kind).to(x.dtype)


def without_device(x):
    return x * x.is_cuda + torch.ones(4, dtype=x.dtype)


def covariance():
    return torch.tensor([[4.0, 1, 0.5], [1, 3, 0.2], [0.5, 0.2, 2]])


def sampled(image, grid):
    return F.grid_sample(image, grid, align_corners=True)


def head():
    return nn.Sequential(nn.Linear(16, 16), nn.GELU(), nn.LayerNorm(16, 1e-12), nn.Linear(16, 40))


def biased_attention(layer, x):
    """All but two of its queries see no key."""
    sees = torch.arange(48, device=x.device)[:, None] < 2
    bias = torch.where(sees, layer.weight, torch.finfo(x.dtype).min)
    return F.scaled_dot_product_attention(x, x, x, bias)


def encoder():
    return nn.TransformerEncoderLayer(4, 2, 8, 0, batch_first=True)


def decoder():
    return nn.TransformerDecoderLayer(4, 2, 8, 0, nn.GELU())


def normed():
    return parametrizations.weight_norm(nn.Linear(4, 2))


class Once(torch.autograd.Function):
    """Its second derivative is wrong."""

    @staticmethod
    def forward(context, x):
        context.slope = x.cos()
        return x.sin()

    @staticmethod
    def backward(context, gradient):
        return gradient * context.slope


class Cancelling(torch.autograd.Function):
    """The identity, as a difference of large terms that torch does not see, like a fused kernel.

    Other layouts take other terms, and are `off` by so much. Each step is a single product or
    difference, which all processors round alike.
    """

    @staticmethod
    def forward(context, x, off):
        values = x.cpu().numpy()
        a, b, off = (137, 163, 0) if x.is_contiguous() else (141, 179, off)
        return torch.from_numpy(values * a + values * b - values * (a + b - 1) + off).to(x.device)

    @staticmethod
    def backward(context, gradient):
        return gradient, None


LAYOUTS = ("non_contiguous_tensors", "memory_format")
GRADIENTS = ("forward", "grad")
KNOWN, CONSTANT = "A known fault of torch", "is kept constant"
FLOAT32 = {"dtypes": torch.float32, "modes": "train"}
FLOAT16 = {"dtypes": torch.float16}
SEQUENCES = {"batch_dim": 1, "dtypes": torch.float64}
ONE_VALUE = nn.LayerNorm([1, 1, 1])

SOUND = {
    # Which rule excuses it depends on the processor's vector instructions.
    "a norm of one value": (
        around(gate(ONE_VALUE), gated, IMAGES, **FLOAT32),
        LAYOUTS,
        "digit|mere rounding",
    ),
    "a fused cancellation": (of(Cancelling.apply, IMAGES, 0, **FLOAT32), LAYOUTS, "last digit"),
    "a scale that a norm undoes": (
        around(rescaled(nn.BatchNorm2d(4)), called, lambda: torch.rand(IMAGES), **FLOAT32),
        LAYOUTS,
        "",
    ),
    "RMSNorm's own epsilon": (
        around(nn.RMSNorm(4), lambda m, x: m(x / 1000), ROWS, **FLOAT32),
        "forward",
        "epsilon of the dtype",
    ),
    "no derivative": (of(lambda x: x // 0.25, ROWS), GRADIENTS, CONSTANT),
    "no derivative, then weights": (
        around(nn.Linear(4, 2), lambda layer, x: layer(x.heaviside(x)), ROWS),
        GRADIENTS,
        CONSTANT,
    ),
    "no derivative for one input": (
        of(torch.igamma, positive(ROWS), positive(ROWS), dtypes=torch.float64),
        GRADIENTS,
        CONSTANT,
    ),
    "no backward": (of(ForwardOnly.apply, ROWS), GRADIENTS, CONSTANT),
    "class weights": (
        of(lambda x, w: F.cross_entropy(x, x.argmax(1), w), ROWS, positive((4,))),
        GRADIENTS,
        CONSTANT,
    ),
    "a target that must be constant": (of(guarded, ROWS, ROWS), GRADIENTS, CONSTANT),
    "a target in NumPy": (
        of(lambda x, y: x * float(y.double().cpu().numpy().max()), ROWS, ROWS),
        GRADIENTS,
        CONSTANT,
    ),
    "a target without a gradient": (loss(lambda x, y: Product.apply(x, y, None)), "grad", CONSTANT),
    "a target that is overwritten": (loss(overwrites), GRADIENTS, CONSTANT),
    "a detached target": (loss(lambda x, y: x * y.detach()), "grad", CONSTANT),
    "the root of a target": (loss(lambda x, y: x * y.sqrt(), bits), GRADIENTS, CONSTANT),
    "a target of zeros": (loss(lambda x, y: x * y.abs().sqrt()), "finite_gradients", CONSTANT),
    "floating labels": (of(lambda x, y: x * y * (y == 1), ROWS, bits), "grad", CONSTANT),
    "targets on the edge": (
        of(F.binary_cross_entropy, probabilities(ROWS), bits),
        "grad",
        CONSTANT,
    ),
    "a late timestep": (
        of(lambda x, t: x * x.new_ones(1000)[t.long()], (2,), torch.tensor([3.0, 999])),
        GRADIENTS,
        "no longer valid",
    ),
    "whole numbers alone": (of(lambda t: t.float().sin(), ids((3,), 9)), "forward", "need not"),
    "a type's name": (of(lambda x: x * (x > 0).type(x.type()), ROWS), "forward", ""),
    "a device's number": (
        of(lambda x: x.to(x.device if x.is_cpu else x.get_device()), ROWS),
        "forward",
        "by its bare number",
    ),
    "a device's number, by keyword": (
        of(lambda x: x + x.new_ones(4, device=x.device if x.is_cpu else x.get_device()), ROWS),
        "forward",
        "by its bare number",
    ),
    "compressed rows": (
        of(lambda x: x * x.detach().to_sparse_csr().to_dense(), ROWS),
        "forward",
        "does not simulate",
    ),
    "a symmetric matrix": (of(torch.linalg.cholesky, covariance), "grad*", "symmetric"),
    "eigenvalues": (of(torch.linalg.eigvalsh, covariance), "grad", "symmetric"),
    "weight_norm": (around(normed(), lambda m, x: m(x).tanh(), ROWS), "gradgrad", KNOWN),
    "ctc": (of(ctc, log_probabilities((5, 2, 4)), **SEQUENCES), "grad", KNOWN),
    "instance_norm": (of(F.instance_norm, (1, 3, 2, 4)), "memory_format", KNOWN),
    "instance_norm, varied": (of(F.instance_norm, (1, 3, 2, 4), **FLOAT32), "layouts", KNOWN),
    "no instances": (
        around(nn.InstanceNorm1d(3, affine=True), called, (2, 3, 4)),
        "empty_batch",
        KNOWN,
    ),
    "no pixels": (around(nn.PixelShuffle(2), called, IMAGES), "empty_batch", KNOWN),
    "nll_loss": (of(F.nll_loss, (2, 4, 2, 3), ids((2, 2, 3), 4)), LAYOUTS, KNOWN),
    "local_response_norm": (
        around(nn.LocalResponseNorm(3), called, (2, 3, 2, 3, 4), **FLOAT32),
        LAYOUTS,
        KNOWN,
    ),
    "CrossMapLRN2d": (around(nn.CrossMapLRN2d(3, 1), called, (2, 2, 2, 2)), "grad", KNOWN),
    "nearest": (around(nn.Upsample(scale_factor=2.2), called, (2, 1, 4)), "grad", KNOWN),
    "a large eps": (around(nn.CosineSimilarity(eps=5), called, ROWS, ROWS), "grad", KNOWN),
    "frequencies": (
        around(nn.Embedding(2, 3, scale_grad_by_freq=True), called, ids((5,), 2)),
        "grad",
        KNOWN,
    ),
    "a decoder's activation": (
        Case(lambda: Around(called, decoder()), inputs=[(3, 2, 4)] * 2),
        "copies",
        KNOWN,
    ),
    "an additive mask": (
        around(
            encoder(),
            called,
            (2, 3, 4),
            positive((3, 3)),
            batch_dim=None,
            modes="eval",
            dtypes=torch.float32,
        ),
        "calls",
        KNOWN,
    ),
    "adaptive softmax": (
        around(nn.AdaptiveLogSoftmaxWithLoss(4, 4, [2], 1), called, ROWS, torch.tensor([0, 3, 1])),
        "autocast",
        KNOWN,
    ),
    "a cosine of zeros": (of(F.cosine_similarity, ROWS, ROWS), "finite_gradients", "exact kernel"),
    "a position that grid_sample rounds": (
        of(sampled, (1, 1, 1, 6), torch.tensor([[[[0.1998, 0]]]]), **FLOAT16),
        "forward",
        "exact",
    ),
    "a norm of equal features": (
        around(head(), called, (2, 7, 16), dtypes=torch.bfloat16, modes="train"),
        "layouts",
        "counts as 0",
    ),
    "a row that attention hides": (
        around(nn.Embedding(48, 48), biased_attention, (2, 1, 48, 4), **FLOAT32),
        "calls",
        "fused attention",
    ),
    "a soft margin": (
        of(lambda x: F.soft_margin_loss(x, torch.ones_like(x)), ROWS, **FLOAT32),
        "values",
        "loses digits",
    ),
    "a long sum, with a reference": (
        around(
            nn.Embedding(1, 2),
            called,
            ids((4096,), 1),
            reference=lambda m, tokens: m.layer.weight[tokens],
            dtypes=torch.bfloat16,
        ),
        "forward",
        "exact kernel",
    ),
    "memory that is not read": (
        of(lambda x: torch.addmm(x.new_empty(3, 3), x, x.T, beta=0), ROWS),
        GRADIENTS,
        "",
    ),
}

FAULTY = {
    "beside a fused cancellation": (
        of(Cancelling.apply, IMAGES, 0.01, **FLOAT32),
        LAYOUTS,
        "differs",
    ),
    "beside a norm of one value": (
        around(
            nn.Sequential(rescaled(nn.Identity()), gate(ONE_VALUE)),
            slightly_off,
            (4, 4, 1, 1),
            **FLOAT32,
        ),
        LAYOUTS,
        "differs",
    ),
    "beside a scale that a norm undoes": (
        around(rescaled(nn.BatchNorm2d(4)), slightly_off, IMAGES, **FLOAT32),
        "memory_format",
        "differs",
    ),
    "a layout, with labels": (
        of(lambda x, y: x * (y == 1) * (1 if x.is_contiguous() else 1.01), ROWS, bits, **FLOAT32),
        "non_contiguous_tensors",
        "differs",
    ),
    "beside an epsilon": (
        of(lambda x: F.rms_norm(x / 1000, (4,)) + x.itemsize / 999, ROWS, **FLOAT32),
        "forward",
        "differs",
    ),
    "weights, then no derivative": (
        around(nn.Linear(4, 2), lambda layer, x: layer(x) // 0.25, ROWS),
        "forward",
        "Detach what goes into",
    ),
    "a promised derivative": (of(lambda x: x // 0.25, ROWS, derivatives=1), "grad", "derivative"),
    "a second input's saved result": (of(overwrites, ROWS, ROWS), "forward", "out of place"),
    "a wrong gradient beside a constant": (
        of(lambda x, y: guarded(Product.apply(x, x, 2), y), ROWS, ROWS),
        "grad",
        "Product.backward",
    ),
    "a wrong gradient of a target": (
        loss(lambda x, y: Product.apply(x, y, 2), bits),
        "grad",
        "Product.backward",
    ),
    "no gradient for an operand": (
        of(lambda x, y: Product.apply(x, y, None), ROWS, ROWS),
        "grad",
        "Product.backward",
    ),
    "a root beside a target's": (
        loss(lambda x, y: x.abs().sqrt() * y.abs().sqrt()),
        "finite_gradients",
        r"inputs\[0\]",
    ),
    "a timestep too late": (
        of(lambda x, t: x * x.new_ones(999)[t.long()], (2,), torch.tensor([3.0, 999])),
        "forward",
        "IndexError",
    ),
    "the CPU's type": (of(lambda x: x * x.type("torch.FloatTensor"), ROWS), "forward", "device"),
    "a device's number, on the CPU too": (of(lambda x: x.to(99), ROWS), "forward", "Error"),
    "no device, after is_cuda": (of(without_device, ROWS), "forward", "same device"),
    "half of a symmetric matrix": (
        of(lambda x: torch.linalg.cholesky(x.tril()), covariance),
        "grad",
        "differs",
    ),
    "beside a symmetric matrix": (
        of(lambda x: Product.apply(x, torch.linalg.cholesky(x), 2), covariance),
        "grad",
        "Product.backward",
    ),
    "beside weight_norm": (
        around(normed(), lambda m, x: Once.apply(m(x)), ROWS),
        "gradgrad",
        "Once.backward",
    ),
    "beside ctc": (
        of(lambda x: ctc(x, 1.01), log_probabilities((5, 2, 4)), derivatives=1, **SEQUENCES),
        "grad",
        "differs",
    ),
    "beside instance_norm": (
        around(nn.InstanceNorm2d(3), slightly_off, (1, 3, 2, 4), **FLOAT32),
        "memory_format",
        "differs",
    ),
    "beside nll_loss": (
        of(lambda x, y: F.nll_loss(x, y) + x.view(2, -1).sum(), (2, 4, 2, 3), ids((2, 2, 3), 4)),
        "memory_format",
        r"reshape\(\)",
    ),
    "beside a cosine of zeros": (
        of(lambda x, y: F.cosine_similarity(F.normalize(x), y), ROWS, ROWS, **FLOAT16),
        "finite_gradients",
        "NaN",
    ),
}
