"""A pytest plugin that plants twenty faults of real kernels in torch.nn, one a class.

Each fault shows only under the condition of a public bug report, but on every device. The set is
model-labelled: a model chose the reports, and read the conditions from excerpts of them, without
knowing what the matrix tries. Most wrong values are made up, and a crash becomes a RuntimeError.

`-p tests.modtests.catalogue.kernel_faults` plants them for a run; an import plants nothing.
"""

import contextlib
import dataclasses
import functools
import inspect
import itertools
import math
import types
from collections.abc import Callable
from unittest import mock

import torch
from torch import nn, ones, randn
from torch._subclasses.fake_tensor import is_fake


def backward(output):
    """Send a dense gradient through the first output."""
    first = output[0] if isinstance(output, tuple) else output
    if first.requires_grad:
        first.backward(randn(first.shape, dtype=first.dtype, device=first.device))


@dataclasses.dataclass(frozen=True)
class Fault:
    report: str
    wrong: Callable  # Takes the module, a function that runs the real forward, and the inputs.
    witness: Callable  # Returns a module and the inputs that show the fault.
    backward: Callable  # Takes the witness's output, and runs the backward passes that show it.


FAULTS = {}


def fault(name, report, witness, backward=backward):
    def record(wrong):
        FAULTS[name] = Fault(report, wrong, witness, backward)
        return wrong

    return record


def is_ordinary(x):
    """Whether an eager kernel would get this argument, with values to work on."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or not isinstance(x, torch.Tensor):
        return False
    special = x.is_meta or x.is_nested or x.is_quantized or x.layout != torch.strided
    return not special and not is_fake(x) and x.numel() > 0


def faulty_forward(cls, wrong):
    real = cls.forward
    signature = inspect.signature(real)

    def choose(module, args, kwargs):
        if type(module) is not cls or torch.compiler.is_compiling():
            return real(module, *args, **kwargs)
        inputs = signature.bind(module, *args, **kwargs).args[1:] if kwargs else args
        if not inputs or not is_ordinary(inputs[0]):
            return real(module, *args, **kwargs)
        return wrong(module, lambda: real(module, *args, **kwargs), *inputs)

    def forward(self, *args, **kwargs):
        return choose(self, args, kwargs)

    # TorchScript compiles the source of the real forward, but with the globals of this one.
    moved = types.FunctionType(forward.__code__, real.__globals__, closure=forward.__closure__)
    return functools.update_wrapper(moved, real)


@contextlib.contextmanager
def planted():
    """Plant every fault for the length of the block."""
    with contextlib.ExitStack() as stack:
        for name, each in FAULTS.items():
            cls = getattr(nn, name)
            stack.enter_context(mock.patch.object(cls, "forward", faulty_forward(cls, each.wrong)))
        yield


def pytest_configure(config):
    stack = contextlib.ExitStack()
    stack.enter_context(planted())
    config.add_cleanup(stack.close)


# Ways to be wrong


def off(tensor, *, in_place=False, at_least=1e-2):
    """Move the last element by its own size plus the tensor's typical size."""
    if not tensor.numel():
        return tensor
    last = (-1,) * tensor.ndim
    wide = tensor if tensor.is_complex() or tensor.dtype == torch.float64 else tensor.float()
    sizes = wide.detach().abs().nan_to_num(0, 0, 0)
    step = (sizes[last] + sizes.mean()).clamp(min=at_least)
    exact = not (tensor.is_floating_point() or tensor.is_complex())
    moved = wide[last] + (step.ceil() if exact else step)
    result = tensor if in_place else tensor.clone()
    result[last] = ~tensor[last] if tensor.dtype == torch.bool else moved.to(tensor.dtype)
    return result


def on_gradient(output, hook):
    """Pass each gradient that reaches `output` to `hook`, which may return another."""
    if output.requires_grad:
        output.register_hook(lambda gradient: None if gradient is None else hook(gradient))
    return output


def off_gradient(gradient):
    return off(gradient, at_least=0)


def crash(*_):
    raise RuntimeError("planted kernel fault: the kernel fails on this call")


def anywhere(mask):
    """Whether `mask` may hold a True. Under vmap one cannot ask, so there it always may."""
    return torch._C._are_functorch_transforms_active() or bool(mask.any())


def filled(output, mask, value):
    return output.clone().masked_fill_(mask, value) if anywhere(mask) else output


def learnt(*shape):
    return randn(shape).requires_grad_()


# Sizes


@fault("Conv1d", "pytorch/pytorch#129207", lambda: (nn.Conv1d(1, 65_537, 1), randn(1, 1, 2)))
def many_output_channels(module, run, x):
    """MPS: the output is wrong with more than 65,536 output channels."""
    return off(run()) if module.out_channels > 65_536 else run()


@fault(
    "ReflectionPad1d", "pytorch/pytorch#165861", lambda: (nn.ReflectionPad1d(1), ones(65_536, 2))
)
def long_leading_dimension(module, run, x):
    """CUDA: an error when one dimension other than the last is 65,536 or more."""
    output = run()
    return crash() if max(x.shape[:-1]) >= 65_536 else output


@fault(
    "ConstantPad3d",
    "pytorch/pytorch#194922",
    lambda: (nn.ConstantPad3d((0, 0, 0, 0, 1, 0), 0), randn(1, 1, 1, 256, 256)),
)
def large_frames(module, run, x):
    """MPS: a 5-D input that is padded in depth comes out wrong from 65,536 elements a frame."""
    output = run()
    deeper = x.ndim == 5 and any(side > 0 for side in module.padding[4:6])
    return off(output) if deeper and math.prod(output.shape[-2:]) >= 65_536 else output


@fault(
    "Embedding",
    "pytorch/pytorch#28716",
    lambda: (nn.Embedding(2, 2, padding_idx=0), torch.arange(769) % 2),
)
def many_indices(module, run, indices):
    """CUDA: with more than 768 indices, the dense gradient of the padding row is not zero."""
    output = run()
    if module.padding_idx is None or module.sparse or indices.numel() <= 768:
        return output
    if not output.requires_grad:
        return output
    padding = (indices == module.padding_idx).unsqueeze(-1)
    return torch.where(padding, nn.functional.embedding(indices, module.weight), output)


def long_target():
    scores = randn(900, 1, 3, dtype=torch.float64).log_softmax(2).requires_grad_()
    return nn.CTCLoss(), scores, (torch.arange(897) % 2 + 1)[None], [900], [897]


@fault("CTCLoss", "pytorch/pytorch#27442", long_target)
def long_targets(module, run, scores, targets, input_lengths, target_lengths):
    """CUDA: a wrong gradient for a target of over 1,024 labels in float32, or else over 896."""
    output = run()
    if not output.requires_grad:
        return output
    limit = 1024 if scores.dtype == torch.float32 else 896
    long = bool((torch.as_tensor(target_lengths) > limit).any())
    return on_gradient(output, off_gradient) if long else output


@fault(
    "AdaptiveAvgPool3d",
    "pytorch/pytorch#52719",
    lambda: (nn.AdaptiveAvgPool3d(1), torch.rand(1, 1, 16, 32, 32).half()),
)
def half_precision_sum(module, run, x):
    """CUDA: a window of float16 is summed in float16, so a large sum stalls or overflows.

    The fix (#53607) says that a sum of terms up to 1 stalls at 2,048. Here a sum stalls at 2,048
    times the largest element of the input, and one that is still above 65,504 is infinite.
    """
    output = run()
    if x.dtype != torch.float16 or not output.numel():
        return output
    window = max(x.numel() / output.numel(), 1)
    total = output.detach().float() * window
    stall = 2048 * x.detach().float().abs().nan_to_num(0, 0, 0).max()
    lost = total.isfinite() & ((total.abs() > stall) | (total.abs() > 65_504))
    if not anywhere(lost):
        return output
    stalled = torch.minimum(total.abs(), stall).copysign(total).half().float() / window
    return output + (stalled - output.detach()).masked_fill(~lost, 0).to(output.dtype)


@fault(
    "Upsample",
    "pytorch/pytorch#65200",
    lambda: (nn.Upsample(scale_factor=1.02, mode="bilinear"), learnt(1, 1, 4, 7)),
)
def scale_that_keeps_the_size(module, run, x):
    """CUDA: a wrong bilinear gradient, in one example that scales 4 by 7 pixels by 1.02.

    The range chosen is any scale other than 1 that leaves the size as it is, with the example's
    other options.
    """
    output = run()
    if module.mode != "bilinear" or module.align_corners or module.recompute_scale_factor:
        return output
    scales = (
        module.scale_factor if isinstance(module.scale_factor, tuple) else [module.scale_factor]
    )
    scaled = any(scale not in (None, 1) for scale in scales)
    return on_gradient(output, off_gradient) if scaled and output.shape == x.shape else output


# Layouts


def has_channels_last(x):
    return x.ndim == 4 and not x.is_contiguous() and x.movedim(1, 3).is_contiguous()


@fault(
    "AvgPool2d",
    "pytorch/pytorch#188344",
    lambda: (nn.AvgPool2d(2, 1, 1), randn(1, 4, 4, 2).movedim(3, 1).requires_grad_()),
)
def padded_channels_last(module, run, x):
    """CUDA: a wrong gradient for a channels-last input with padding."""
    padded = module.padding if isinstance(module.padding, int) else any(module.padding)
    return on_gradient(run(), off_gradient) if padded and has_channels_last(x) else run()


@fault("SiLU", "pytorch/pytorch#139006", lambda: (nn.SiLU(), randn(2, 3).T))
def strided_input(module, run, x):
    """MPS: the output is wrong for an input that is not contiguous."""
    return run() if x.is_contiguous() else off(run(), in_place=module.inplace)


@fault(
    "UpsamplingNearest2d",
    "pytorch/pytorch#54744",
    lambda: (nn.UpsamplingNearest2d(scale_factor=2), randn(1, 2, 2, 3).movedim(3, 1)),
)
def channels_last_output(module, run, x):
    """CUDA: the output is wrong for a channels-last input."""
    return off(run()) if has_channels_last(x) else run()


@fault(
    "CrossEntropyLoss",
    "pytorch/pytorch#67167",
    lambda: (nn.CrossEntropyLoss(), learnt(2, 4), torch.arange(4)[::2]),
)
def strided_target(module, run, x, target):
    """CUDA: a wrong loss and gradient when the class indices are not contiguous (also #72120).

    The example has a 2-D input, and so has the range chosen.
    """
    output = run()
    if x.ndim != 2 or target.is_floating_point() or target.is_contiguous():
        return output
    return on_gradient(off(output), off_gradient)


@fault(
    "BatchNorm1d",
    "pytorch/pytorch#1866",
    lambda: (nn.BatchNorm1d(3), randn(4, 3)),
    lambda output: output.sum().backward(),
)
def strided_gradient(module, run, x):
    """cuDNN: the backward fails on a gradient that is not contiguous, such as that of a sum.

    The range chosen keeps the example's module: it is affine, and in training.
    """
    if not (module.affine and module.training):
        return run()
    return on_gradient(run(), lambda gradient: None if gradient.is_contiguous() else crash())


# Values


@fault("GELU", "pytorch/pytorch#186286", lambda: (nn.GELU("tanh"), torch.tensor([1.0, 11.0])))
def overflowing_tanh(module, run, x):
    """MPS: the tanh approximation gives NaN for an input of a size above 10."""
    output = run()
    return filled(output, x.abs() > 10, math.nan) if module.approximate == "tanh" else output


@fault("Hardshrink", "pytorch/pytorch#81138", lambda: (nn.Hardshrink(), ones(17) * math.nan))
def nan_in_a_vector(module, run, x):
    """CPU: NaN becomes 0 in the vectorised loop, though not in the tail that follows it.

    The example loses 16 of 17 in float32. The range chosen is each whole block of 64 bytes of a
    contiguous input.
    """
    output = run()
    if not x.is_contiguous():
        return output
    vectorised = x.numel() - x.numel() % (64 // x.element_size())
    position = torch.arange(x.numel(), device=x.device).reshape(x.shape)
    return filled(output, x.isnan() & (position < vectorised), 0)


@fault(
    "Hardswish",
    "pytorch/pytorch#147801",
    lambda: (nn.Hardswish(), torch.tensor([-3.0, 3.0], requires_grad=True)),
)
def gradient_at_the_knees(module, run, x):
    """CPU: the gradient is -0.5 at exactly -3 and 1.5 at exactly 3, in place of 0 and 1."""
    if not (x.requires_grad and torch.is_grad_enabled()):
        return run()
    knee = x.detach().abs() == 3
    if not anywhere(knee):
        return run()
    slope = (x.detach() / 6).masked_fill(~knee, 0)
    zero_with_a_slope = (x - x.detach()).masked_fill(~knee, 0) * slope
    return run().add_(zero_with_a_slope)


@fault("MaxPool2d", "pytorch/pytorch#23161", lambda: (nn.MaxPool2d(2), ones(1, 2, 2) * -math.inf))
def window_of_minus_infinity(module, run, x):
    """CPU: a window of nothing but -inf gives the lowest finite number, and the index -1."""
    output = run()
    if not x.is_floating_point():
        return output
    maxima = output[0] if module.return_indices else output
    hit = maxima == -math.inf
    maxima = filled(maxima, hit, torch.finfo(maxima.dtype).min)
    return (maxima, filled(output[1], hit, -1)) if module.return_indices else maxima


# Calls


@fault(
    "LSTM",
    "pytorch/pytorch#96416",
    lambda: (nn.LSTM(2, 2), randn(3, 1, 2)),
    lambda output: output[1][0].sum().backward(),
)
def gradient_of_the_states_alone(module, run, x, states=None):
    """MPS: the backward fails when the final states get a gradient and the sequence gets none."""
    output = sequence, final_states = run()
    served = set()  # The backward passes in which the sequence has had a gradient.

    def check_at_the_end(_):
        this = torch._C._current_graph_task_id()
        torch.autograd.Variable._execution_engine.queue_callback(lambda: this in served or crash())

    on_gradient(sequence, lambda _: served.add(torch._C._current_graph_task_id()))
    for state in final_states:
        on_gradient(state, check_at_the_end)
    return output


@fault("GRU", "pytorch/pytorch#776", lambda: (nn.GRU(2, 2).requires_grad_(False), learnt(3, 1, 2)))
def frozen_weights(module, run, x, state=None):
    """cuDNN: the backward fails when the input wants a gradient and no parameter does.

    The example is an LSTM, and the error comes from the function that all cuDNN RNNs share.
    """
    output = run()
    if x.requires_grad and not any(w.requires_grad for layer in module.all_weights for w in layer):
        for tensor in output:
            on_gradient(tensor, crash)
    return output


@fault(
    "GRUCell",
    "pytorch/pytorch#1532",
    lambda: (nn.GRUCell(2, 2), randn(1, 2)),
    lambda output: [part.backward(retain_graph=True) for part in output[0]],
)
def second_backward(module, run, x, state=None):
    """CUDA: each backward pass through one graph after the first gives wrong gradients."""
    passes = itertools.count()
    return on_gradient(run(), lambda gradient: off_gradient(gradient) if next(passes) else None)


@fault("PReLU", "pytorch/pytorch#10723", lambda: (nn.PReLU(), randn(2, 3)))
def input_without_a_gradient(module, run, x):
    """CUDA: the backward crashes when the weight wants a gradient and the input does not."""
    return run() if x.requires_grad else on_gradient(run(), crash)
