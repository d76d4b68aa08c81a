"""A convolution fused with batch normalisation, as used in quantisation-aware training."""

import importlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from modtests import Case, Dim, State, Xfail
from modtests.catalogue._formulas import along_channels, passed_on, positive_part
from modtests.catalogue._gpus import CPU_AND_GPUS
from modtests.catalogue._variants import edge, expecting, given, refusal
from modtests.catalogue._windows import free_axes
from modtests.catalogue.batch_norm import batch_norm
from modtests.catalogue.convolution import convolution, with_batch_sum

GEOMETRY = (
    "out_channels",
    "kernel_size",
    "stride",
    "padding",
    "dilation",
    "groups",
    "padding_mode",
)
IN_CHANNELS, OUT_CHANNELS = Dim(2), Dim(4)

UPDATED_TOO_SOON = Xfail(
    ("compile", "inductor"),
    "under torch.compile, backward reads the running variance as it is after the update",
    backend="cpu",
    match="the gradient of inputs.0. differs",
)
READ_TWICE = Xfail(
    "checkpoint",
    "the second call of a checkpoint scales the weight by the updated running variance",
    match="the gradient of inputs.0. differs",
)
SMALL_SCALE = Xfail(
    ("values", "*"),
    "ConvBn divides by its scale in float16, so a scale near 0 makes the gradients overflow",
    when={"values": "huge", "out_channels": 8192},
    dtype=torch.float16,
    match=r"the gradient of (bn.)?weight differs.*actual -?(inf|nan)",
)
OFF_CENTRE = Xfail(
    ("values", "*"),
    "BatchNorm's gradient does not add up to 0, and the convolution multiplies that by the offset",
    when={"values": "offset", "out_channels": 64},
    backend=CPU_AND_GPUS,
    mode="train",
    match=r"values 'offset'.*the gradient of (bn.)?weight differs",
)


def conv_bn(dims: int, relu: bool, m: State, x: Tensor) -> Tensor:
    """The weight is quantised as inference will see it: with the running scale folded in."""
    scale = m.bn.weight / (m.bn.running_var + m.option("eps", 1e-5)).sqrt()
    folded = m.weight * scale.reshape(-1, *[1] * (dims + 1))
    plain = {**passed_on(m, *GEOMETRY), "bias": False}
    y = convolution(dims, State({"weight": folded.tanh()}, plain, m.training, None), x)
    y = y / along_channels(scale, y)
    if m.option("bias", False):
        y = y + along_channels(m.bias, y)
    frozen = m.option("freeze_bn", False)
    y = batch_norm(m.bn.with_options(passed_on(m, "eps", "momentum")), y, frozen=frozen)
    return positive_part(y) if relu else y


def cases() -> Iterator[Case]:
    try:
        fused = importlib.import_module("torch.ao.nn.intrinsic.qat")
        quantization = importlib.import_module("torch.ao.quantization")
    except ModuleNotFoundError:
        return
    # tanh stands in for the quantiser. It shows as well what is quantised, and has no steps at
    # which rounding could tip a whole weight over.
    qconfig = quantization.QConfig(activation=nn.Identity, weight=nn.Tanh)
    for dims in 1, 2, 3:
        for relu in False, True:
            case = Case(
                getattr(fused, f"ConvBn{'ReLU' if relu else ''}{dims}d"),
                args=(IN_CHANNELS, OUT_CHANNELS, 2),
                kwargs={"qconfig": qconfig},
                reference=partial(conv_bn, dims, relu),
                modes_differ=True,
                mixes_batch=True,
            )
            x = (2, IN_CHANNELS, *free_axes((5, 3, 2)[:dims], least=(2, 2, 2)))
            if relu:  # It only adds a last step to its twin, so one free size is enough.
                case, x = replace(case, args=(2, OUT_CHANNELS, 2)), tuple(map(int, x))
            yield from _variations(case, x)


def _ignoring_strides(case: Case) -> Case:
    """BatchNorm takes an output of one position for channels-last too."""
    axes = case.inputs[0][2:]
    one_position = {size.name: 2 for size in axes if isinstance(size, Dim)}
    if not one_position and len(axes) == 1:
        return case
    # In float64, a convolution in three dimensions gives no channels-last output.
    is_narrow = not one_position and len(axes) == 3
    fault = Xfail(
        ("layouts", "*"),
        "on the CPU, BatchNorm's channels-last backward ignores the strides of its weights",
        when={"weights": "stepped", **(one_position or {"inputs": "channels-last"})},
        dtype=torch.float32 if is_narrow else (torch.float32, torch.float64),
        backend=("cpu", "sim"),
        match=r"weights '(stepped|expanded).*the gradient of (inputs.0.|weight|bn.weight) differs",
    )
    return expecting(case, fault)


def _variations(case: Case, x: tuple[int, ...]) -> Iterator[Case]:
    # Under a small eps, any two values become ±1 and get no gradient.
    faults = [UPDATED_TOO_SOON, READ_TWICE, SMALL_SCALE, OFF_CENTRE]
    main = replace(given(case, x, eps=0.5), xfail=faults)
    yield with_batch_sum(_ignoring_strides(main), out_channels=16)
    strided = edge(case, x, stride=2, padding=1, dilation=2, groups=2, padding_mode="circular")
    yield replace(given(strided, x, momentum=0.75), modes=["train"])
    yield replace(edge(case, x, bias=True, freeze_bn=True), modes_differ=False)
    yield refusal(case, AssertionError, "qconfig must be provided", qconfig=None)
    yield refusal(case, RuntimeError, "to have 2 channels", (2, 3, *x[2:]))
