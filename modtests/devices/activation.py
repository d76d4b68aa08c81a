"""A declared backend's `context` and `step`: around work on its device, and around nothing else.

A context may capture every call of torch, so references and comparisons have to stay outside.
"""

import contextlib
import functools
import pkgutil
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from modtests.torch_internals import tree_leaves, without_function_modes
from modtests_ci.backends import Backend
from modtests_ci.errors import UsageError

__tracebackhide__ = True

_thread = threading.local()


def hook(backend: Backend, key: str) -> Any:
    """What the backend's table names under `context`, `step` or `seed`; or None."""
    name = getattr(backend, key)
    return name and _resolve(backend.name, key, name)


@functools.cache
def _resolve(backend: str, key: str, name: str) -> Any:
    try:
        found = pkgutil.resolve_name(name)
    except Exception as error:
        cause = f"loading it raised {type(error).__name__}: {error}"
    else:
        if callable(found) or (key == "context" and _is_manager(found)):
            return found
        cause = f"it is a {type(found).__name__}, which cannot be called"
    raise UsageError(
        f"[tool.modtests.backends.{backend}] has {key} = {name!r}, but {cause}. "
        'Name a function that Python can import, as in "my_backend:function".'
    )


@contextlib.contextmanager
def activated(backend: Backend) -> Iterator[None]:
    """The backend's `context`, which need not be reentrant."""
    context = hook(backend, "context")
    if context is None or getattr(_thread, "is_inside", False):
        yield
        return
    manager = context if _is_manager(context) else context()
    if not _is_manager(manager):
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


def _is_manager(value: object) -> bool:
    return isinstance(value, contextlib.AbstractContextManager)
