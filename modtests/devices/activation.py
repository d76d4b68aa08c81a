"""A declared backend's `context` and `step`: around work on its device, and around nothing else.

A context may capture every call of torch, so references and comparisons have to stay outside.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from modtests.devices.declared import hook, is_manager
from modtests.torch_internals import tree_leaves, without_function_modes
from modtests_ci.backends import Backend
from modtests_ci.errors import UsageError

__tracebackhide__ = True

_thread = threading.local()


@contextlib.contextmanager
def activated(backend: Backend) -> Iterator[None]:
    """The backend's `context`, which need not be reentrant."""
    context = hook(backend, "context")
    if context is None or getattr(_thread, "is_inside", False):
        yield
        return
    manager = context if is_manager(context) else context()
    if not is_manager(manager):
        raise UsageError(
            f"[tool.modtests.backends.{backend.name}] has context = {backend.context!r}, which "
            "returns no context manager. Decorate it with @contextlib.contextmanager."
        )
    _thread.is_inside = True
    try:
        with without_function_modes(_Switch), manager:
            yield
    finally:
        _thread.is_inside = False


def step(backend: Backend) -> None:
    if run := hook(backend, "step"):
        with activated(backend):
            run()


@contextlib.contextmanager
def clearing_errors(backend: Backend) -> Iterator[None]:
    """A lazy device may raise an error once more in its next work, which is someone else's."""
    try:
        yield
    except BaseException:
        clear_errors(backend)
        raise


def clear_errors(backend: Backend) -> None:
    for _ in range(2):  # The first may meet a new error, in work that was never read.
        with contextlib.suppress(Exception):
            return step(backend)
    return None


def seed(backend: Backend, number: int) -> None:
    if run := hook(backend, "seed"):
        with activated(backend):
            run(number)


def switching(backend: Backend) -> contextlib.AbstractContextManager[object]:
    """Inside, a call of torch is `activated` if it names the device or one of its tensors."""
    if backend.context is None or backend.device == "cpu":
        return contextlib.nullcontext()
    return _Switch(backend)


class _Switch(TorchFunctionMode):
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_attribute = getattr(func, "__name__", "") == "__get__"
        if is_attribute or not any(map(self._is_on_device, tree_leaves((args, kwargs)))):
            return func(*args, **kwargs or {})
        with activated(self._backend):
            return func(*args, **kwargs or {})

    def _is_on_device(self, value: object) -> bool:
        place = value.device if isinstance(value, torch.Tensor) else value
        is_place = isinstance(place, str | torch.device)
        return is_place and str(place).partition(":")[0] == self._backend.device
