"""Seeding every generator that a module may draw from, and putting them all back."""

import contextlib
import functools
import random
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

CPU = torch.device("cpu")


def seed_all(seed: int, device: torch.device = CPU) -> None:
    # torch.manual_seed would also queue a call for every absent accelerator, at 100 times the cost.
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(seed % 2**32)
    if runtime := _runtime(device):
        (getattr(runtime, "manual_seed", None) or runtime.manual_seed_all)(seed)


def generator_states(device: torch.device) -> list[object]:
    """Equal before and after whatever drew no random number."""
    states: list[object] = [torch.get_rng_state().tolist(), random.getstate()]
    if numpy_random := sys.modules.get("numpy.random"):
        _, key, *position = numpy_random.get_state()
        states += [key.tobytes(), position]
    if runtime := _runtime(device):
        states.append(runtime.get_rng_state(device).tolist())
    return states


@contextlib.contextmanager
def isolated(device: torch.device = CPU) -> Iterator[None]:
    """Inside, gradients are on, autocast and warnings are off, and tensors start on the CPU.

    The generators are as they were afterwards.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch_generators_kept(device))
        stack.callback(random.setstate, random.getstate())
        if numpy_random := sys.modules.get("numpy.random"):
            stack.callback(numpy_random.set_state, numpy_random.get_state())
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for kind in {"cpu", device.type}:
            if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device() != CPU:
            stack.enter_context(CPU)
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        yield


@contextlib.contextmanager
def torch_generators_kept(device: torch.device) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        if runtime := _runtime(device):
            stack.callback(runtime.set_rng_state, runtime.get_rng_state(device), device)
        yield


@contextlib.contextmanager
def deterministic(refusal: str = "error") -> Iterator[None]:
    """`use_deterministic_algorithms` would also import the compiler, and set a switch of its."""
    with contextlib.ExitStack() as undo:
        if mode := torch.get_deterministic_debug_mode():
            undo.callback(torch.set_deterministic_debug_mode, mode)
        elif torch.is_deterministic_algorithms_warn_only_enabled():
            undo.callback(torch.use_deterministic_algorithms, False, warn_only=True)
        else:
            undo.callback(torch.set_deterministic_debug_mode, "default")
        torch.set_deterministic_debug_mode(refusal)
        yield


def has_own_stream(device: torch.device) -> bool:
    """Whether its generator can be read and set. A backend may have only stubs for that."""
    return _runtime(device) is not None


def _runtime(device: torch.device) -> Any:
    runtime = getattr(torch, device.type, None)
    read = getattr(runtime, "get_rng_state", None)
    return runtime if read and _gives_state(read, device) else None


@functools.cache
def _gives_state(read: Callable[[torch.device], object], device: torch.device) -> bool:
    try:
        return isinstance(read(device), torch.Tensor)
    except (TypeError, NotImplementedError):
        return False
