"""Activations that map each element by itself."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from modtests import FLOATS, Case, Dim, State, Xfail
from modtests.catalogue._chance import assert_uniform
from modtests.catalogue._formulas import positive_part
from modtests.catalogue._gpus import GPUS
from modtests.catalogue._variants import (
    VALUE_CHECKS,
    WITH_COMPLEX,
    edge,
    expecting,
    refusal,
    varied,
)
from modtests.catalogue._weights import parameter, starting_at
from modtests.inputs import Maker, constant, uniform

SELU_ALPHA = 1.6732632423543772848170429916717
SELU_SCALE = 1.0507009873554804934193349852946

CHANNELS, HEIGHT, WIDTH = Dim(4), Dim(3), Dim(3)


def _between_kinks() -> Tensor:
    """Values from -7 to 7 that reach every branch, and keep clear of the multiples of 0.5.

    All kinks lie there. 72 values fill the widest vector loop and leave a tail.
    """
    count = 2 * CHANNELS * HEIGHT * WIDTH
    halves = torch.randperm(max(count, 28))[:count] % 28 - 14
    halves = halves + torch.empty(count, dtype=torch.float64).uniform_(0.2, 0.8)
    return (halves / 2).reshape(2, CHANNELS, HEIGHT, WIDTH)


SPREAD = Maker(_between_kinks, "values from -7 to 7")
# A value is defined on a kink, where a gradient is not.
KINKS = constant(Maker(lambda: torch.arange(-14, 15) / 2, "the multiples of 0.5 from -7 to 7"))
# Each of these overflows exp() in one more dtype.
HUGE = Maker(lambda: torch.tensor([-1e4, -800, -100, -25, 25, 100, 800, 1e4]), "huge values")


def logistic(x: Tensor) -> Tensor:
    """1 / (1 + exp(-x)), arranged so that exp never overflows."""
    small = torch.where(x.real < 0, x, -x).exp()
    y = (torch.where(x.real < 0, small, 1) / (1 + small)).detach()
    return _with_slope(x, y, y * (1 - y))


def tanh(x: Tensor) -> Tensor:
    y = 2 * logistic(2 * x.detach()) - 1
    return _with_slope(x, y, 1 - y * y)


def _with_slope(x: Tensor, y: Tensor, slope: Tensor) -> Tensor:
    """Kernels take these two slopes from the rounded output, which loses digits as it saturates.

    With the slope written in the same way, the tolerance rule sees that loss.
    """
    return y + torch.where(x.isinf(), 0, x - x.detach()) * slope


def log1p_exp(x: Tensor) -> Tensor:
    """log(1 + exp(x)), without overflow."""
    return torch.logaddexp(x, x.new_zeros(()))


def clip(x: Tensor, low: float, high: float) -> Tensor:
    return torch.where(x < low, low, torch.where(x > high, high, x))


def leak(x: Tensor, slope: Tensor | float) -> Tensor:
    return torch.where(x > 0, x, slope * x)


def exponential_unit(x: Tensor, alpha: float, width: float = 1.0) -> Tensor:
    return torch.where(x > 0, x, alpha * (x.clamp(max=0) / width).expm1())


def celu(m: State, x: Tensor) -> Tensor:
    return exponential_unit(x, m.option("alpha", 1.0), width=m.option("alpha", 1.0))


def gelu(m: State, x: Tensor) -> Tensor:
    if m.option("approximate", "none") == "tanh":
        return x / 2 * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh())
    return x / 2 * (1 + (x / math.sqrt(2)).erf())


def hardtanh(m: State, x: Tensor) -> Tensor:
    low = m.option("min_value", m.option("min_val", -1.0))
    return clip(x, low, m.option("max_value", m.option("max_val", 1.0)))


def hardshrink(m: State, x: Tensor) -> Tensor:
    return torch.where(x.abs() <= m.option("lambd", 0.5), 0, x)


def softshrink(m: State, x: Tensor) -> Tensor:
    return x - clip(x, -m.option("lambd", 0.5), m.option("lambd", 0.5))


def softplus(m: State, x: Tensor) -> Tensor:
    beta = m.option("beta", 1.0)
    return torch.where(beta * x > m.option("threshold", 20.0), x, log1p_exp(beta * x) / beta)


def threshold(m: State, x: Tensor) -> Tensor:
    return torch.where(x <= m.option("threshold"), m.option("value"), x)


def prelu(m: State, x: Tensor) -> Tensor:
    count = m.option("num_parameters", 1)
    slopes = parameter(m, "weight", count)
    return leak(x, slopes[0] if count == 1 else slopes.reshape(count, *[1] * (x.ndim - 2)))


def fresh_prelu(m: State, x: Tensor) -> Tensor:
    return leak(x, starting_at(m.weight, m.option("init", 0.25)))


def rrelu(m: State, x: Tensor) -> Tensor:
    lower, upper = m.option("lower", 1 / 8), m.option("upper", 1 / 3)
    if not m.training:
        return leak(x, (lower + upper) / 2)
    shown = (x < 0) & x.isfinite()
    slopes = torch.where(shown, m.observed / x.detach(), lower)
    assert_uniform(slopes[shown], lower, upper, "slopes")
    return leak(x, slopes.clamp(lower, upper))


Formula = Callable[[State, Tensor], Tensor]

# Each class with its formula, and options at which ignoring one shows.
SMOOTH: list[tuple[type[nn.Module], Formula, dict[str, Any]]] = [
    (nn.GELU, gelu, {"approximate": "tanh"}),
    (nn.LogSigmoid, lambda m, x: -log1p_exp(-x), {}),
    (nn.Mish, lambda m, x: x * log1p_exp(x).tanh(), {}),
    (nn.SiLU, lambda m, x: x * logistic(x), {}),
    (nn.Sigmoid, lambda m, x: logistic(x), {}),
    (nn.Softsign, lambda m, x: x / (1 + x.abs()), {}),
    (nn.Tanh, lambda m, x: tanh(x), {}),
    (nn.Tanhshrink, lambda m, x: x - tanh(x), {}),
]
PIECEWISE: list[tuple[type[nn.Module], Formula, dict[str, Any]]] = [
    (nn.CELU, celu, {"alpha": 2.5}),
    (nn.ELU, lambda m, x: exponential_unit(x, m.option("alpha", 1.0)), {"alpha": 2.5}),
    (nn.Hardshrink, hardshrink, {"lambd": 1.5}),
    (nn.Hardsigmoid, lambda m, x: clip(x / 6 + 0.5, 0, 1), {}),
    (nn.Hardswish, lambda m, x: x * clip(x / 6 + 0.5, 0, 1), {}),
    (nn.Hardtanh, hardtanh, {"min_val": -2.0, "max_val": 3.5}),
    (nn.LeakyReLU, lambda m, x: leak(x, m.option("negative_slope", 0.01)), {"negative_slope": 0.3}),
    (nn.PReLU, prelu, {}),
    (nn.RReLU, rrelu, {"lower": 0.25, "upper": 0.875}),
    (nn.ReLU, lambda m, x: positive_part(x), {}),
    (nn.ReLU6, lambda m, x: clip(x, 0, 6), {}),
    (nn.SELU, lambda m, x: SELU_SCALE * exponential_unit(x, SELU_ALPHA), {}),
    (nn.Softplus, softplus, {"beta": 0.5, "threshold": 1.0}),
    (nn.Softshrink, softshrink, {"lambd": 1.5}),
    (nn.Threshold, threshold, {"threshold": 1.5, "value": -2.5}),
]
COMPLEX = (nn.Sigmoid, nn.Softsign, nn.Tanh, nn.Tanhshrink)

NOISE_NOT_DRAWN = Xfail(
    "checkpoint",
    "a checkpoint stops its second call before RReLU has drawn the noise that it saves",
    match="the gradient of inputs.0. differs",
)
LOG_OF_ZERO = Xfail(
    "onnx",
    "onnxscript takes the logarithm of a sigmoid, which ONNX Runtime rounds to 0",
    match="on inputs as large as 32, output differs.*actual -?inf",
)
ROUGH_SLOPE = Xfail(
    "forward",
    "on the CPU, torch's slope of 1/6 is a float32 constant in float64 too",
    dtype=torch.float64,
    backend=("cpu", "sim"),
    match="the gradient of",
)
ROUGH_SIXTH = Xfail(
    ("forward", "*"),
    "on a GPU, Hardsigmoid and Hardswish multiply by 1/6 as a float32 constant in float64 too",
    dtype=torch.float64,
    backend=GPUS,
    match=r"differs.*expected (\S{6}|\S{1,5}(?=,)).* actual \1",  # Only the last digits differ.
)


def cases() -> Iterator[Case]:
    main = {cls: _main_case(cls, formula, options) for cls, formula, options in SMOOTH + PIECEWISE}
    for cls, case in main.items():
        faults = [ROUGH_SLOPE] * (cls is nn.Hardsigmoid)
        yield expecting(case, *faults, *[LOG_OF_ZERO] * (cls is nn.LogSigmoid))
        yield expecting(edge(case, uniform((), 1.1, 1.4)), *faults)
        yield replace(edge(case, (0, 3)), xfail=[])
        yield replace(edge(case, HUGE), dtypes=FLOATS)
        if case.kwargs and cls is not nn.Threshold:
            default = replace(case, kwargs={}, only=VALUE_CHECKS)
            # The options of the others are just numbers in one kernel.
            yield replace(varied(default), xfail=_infinite_gelu()) if cls is nn.GELU else default
    for cls, _, _ in PIECEWISE:
        yield edge(main[cls], KINKS)

    yield replace(edge(main[nn.GELU], HUGE), kwargs={})
    yield replace(edge(main[nn.Hardtanh], SPREAD), kwargs={"min_value": -2.0, "max_value": 3.5})
    yield replace(main[nn.PReLU], kwargs={"num_parameters": CHANNELS})
    for options in ({}, {"init": 0.625}):
        fresh = edge(main[nn.PReLU], SPREAD, **options)
        yield replace(fresh, reference=fresh_prelu, perturb=False)
    many = edge(main[nn.RReLU], uniform((2**14,), -2, -1))
    yield replace(many, modes=("train",))
    yield replace(many, modes=("train",), kwargs={}, dtypes=(torch.float32,))

    yield refusal(main[nn.CELU], RuntimeError, "alpha cannot be 0", (3,), alpha=0.0)
    yield refusal(main[nn.GELU], RuntimeError, "none or tanh", (3,), approximate="sigmoid")
    yield refusal(main[nn.Hardtanh], AssertionError, "", min_val=4.0)
    yield refusal(main[nn.PReLU], RuntimeError, "parameter numbers", (2, 3), num_parameters=4)
    yield refusal(main[nn.RReLU], RuntimeError, "[Ll]ower bound", (3,), lower=0.9)
    yield refusal(main[nn.Softshrink], RuntimeError, "lambda must be", (3,), lambd=-1.0)


def _infinite_gelu() -> list[Xfail]:
    """Whether oneDNN gets a dtype, and with which of its kernels, depends on the processor."""
    infinities = (torch.full((2,), math.inf, dtype=dtype, device="cpu") for dtype in FLOATS)
    dtypes = tuple(x.dtype for x in infinities if nn.GELU()(x).isnan().any())
    fault = Xfail(
        "values",
        "oneDNN's GELU turns inf into NaN with AVX-512",
        when={"values": "inf"},
        dtype=dtypes,
        backend=("cpu", "sim"),
        match="expected inf, actual nan",
    )
    return [fault] if dtypes else []


def _main_case(cls: type[nn.Module], formula: Formula, options: dict[str, Any]) -> Case:
    return Case(
        cls,
        kwargs=options,
        inputs=[SPREAD],
        reference=formula,
        dtypes=WITH_COMPLEX if cls in COMPLEX else FLOATS,
        modes_differ=cls is nn.RReLU,
        keeps_channels_last=None if cls in (nn.LogSigmoid, nn.RReLU) else True,
        derivatives=1 if cls is nn.Hardsigmoid else 2,
        xfail=[ROUGH_SIXTH] * (cls in (nn.Hardsigmoid, nn.Hardswish))
        + [NOISE_NOT_DRAWN] * (cls is nn.RReLU),
    )
