"""Activation checkpointing: backward gets its saved tensors from a second call of the module."""

import contextlib
import itertools
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint, set_checkpoint_early_stop

from modtests.engine.building import modules
from modtests.engine.building.draws import Inputs
from modtests.engine.diagnosis.tracing import nodes_behind
from modtests.engine.numbers.oracle import has_cpu_kernels
from modtests.engine.quirks.cudnn import without_cudnn
from modtests.engine.trials import runs
from modtests.engine.trials.randomness import deterministic, torch_generators_kept
from modtests.engine.trials.trial import Trial
from modtests.engine.wrappers.calls import through
from modtests.torch_internals import BatchNorm, own_buffers


def run(trial: Trial, undone: Collection[str] = (), early_stop: bool = True) -> runs.Run:
    """Under torch's checkpoint. The `undone` buffers are put back before the second call."""
    module = trial.build()
    start = {name: module.get_buffer(name).clone() for name in undone}

    def checkpointed(inputs: Inputs) -> Any:
        call, has_cudnn = _repeatable(trial, module, inputs), torch.backends.cudnn.enabled

        def region(_: Tensor) -> Any:
            for name, value in start.items():
                module.get_buffer(name).data.copy_(value)
            # The second call comes in backward, outside of what the trial sets for a call.
            with without_cudnn(not has_cudnn), contextlib.ExitStack() as stack:
                if trial.noise:
                    stack.enter_context(sdpa_kernel(SDPBackend.MATH))
                if has_cpu_kernels(trial):  # Or else unwritten memory may hold the right values.
                    stack.enter_context(deterministic("warn"))
                return call()

        # The checkpoint keeps the generator of the device on which its arguments lie.
        with set_checkpoint_early_stop(early_stop):
            return checkpoint(region, torch.zeros((), device=trial.device), use_reentrant=False)

    return runs.run(trial, module, call=lambda _, x: through(trial, module, checkpointed, x))


def may_stop_too_soon(run: runs.Run) -> bool:
    """The second call ends at the last saved tensor. RReLU saves its noise before drawing it."""
    nodes = nodes_behind(list(runs.differentiable(run.outputs).values()), set())
    return any(node.name().startswith("RreluWithNoise") for node in nodes)


def rehearse(trial: Trial) -> runs.Run:
    """The same steps without torch's checkpoint, which imports the compiler for two seconds."""
    module = trial.build()

    def twice(inputs: Inputs) -> Any:
        call, first = _repeatable(trial, module, inputs), itertools.count()
        saved: dict[int, Tensor] = {}

        def keep(tensor: Tensor) -> Tensor:
            saved[len(saved)] = tensor.detach()
            return saved[len(saved) - 1]

        with (
            torch_generators_kept(trial.device),
            saved_tensors_hooks(lambda _: next(first), saved.pop),
        ):
            returned = call()
        with saved_tensors_hooks(keep, lambda tensor: tensor):
            call()
        if len(saved) != next(first):
            raise RuntimeError("The second call saves other tensors than the first.")
        return returned

    return runs.run(trial, module, call=lambda _, x: through(trial, module, twice, x))


def _repeatable(trial: Trial, module: nn.Module, inputs: Inputs) -> Callable[[], Any]:
    """Each call has its own copies, as from the layer before, since it may write into them."""

    def call() -> Any:
        copies = inputs.map(Tensor.clone)
        return trial.method_of(module)(*copies.args, **copies.kwargs)

    return call


def changed_by_a_call(trial: Trial) -> list[str]:
    """The attributes, but for BatchNorm's statistics, which training does not read."""
    module = trial.build()
    before = modules.contents_of(module)
    trial.call(module)
    statistics = _buffers_of(module, lambda owner: isinstance(owner, BatchNorm))
    changed = modules.differences(before, modules.contents_of(module))
    return [name for name in changed if name not in statistics] or changed


def torchs_own_state(trial: Trial) -> list[str]:
    """What a layer of torch's both updates and reads, as spectral norm does its two vectors."""

    def is_torchs(owner: nn.Module) -> bool:
        return type(owner).__module__.startswith("torch.") and not isinstance(owner, BatchNorm)

    own = _buffers_of(trial.build(), is_torchs)
    return [name for name in changed_by_a_call(trial) if name in own]


def _buffers_of(module: nn.Module, chosen: Callable[[nn.Module], bool]) -> set[str]:
    return {
        f"{prefix}.{name}".lstrip(".")
        for prefix, owner in module.named_modules()
        if chosen(owner)
        for name, buffer in own_buffers(owner).items()
        if buffer is not None
    }
