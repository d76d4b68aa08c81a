"""The functions that a declared backend's table names."""

import contextlib
import functools
import pkgutil
from typing import Any

from modtests_ci.backends import Backend
from modtests_ci.errors import UsageError

__tracebackhide__ = True

KEYS = ("context", "step", "seed")


def hook(backend: Backend, key: str) -> Any:
    """What the backend's table names under one of `KEYS`; or None."""
    name = getattr(backend, key)
    return name and _resolve(backend.name, key, name)


@functools.cache
def _resolve(backend: str, key: str, name: str) -> Any:
    try:
        found = pkgutil.resolve_name(name)
    except Exception as error:
        cause = f"loading it raised {type(error).__name__}: {error}"
    else:
        if callable(found) or (key == "context" and is_manager(found)):
            return found
        cause = f"it is a {type(found).__name__}, which cannot be called"
    raise UsageError(
        f"[tool.modtests.backends.{backend}] has {key} = {name!r}, but {cause}. "
        'Name a function that Python can import, as in "my_backend:function".'
    )


def is_manager(value: object) -> bool:
    return isinstance(value, contextlib.AbstractContextManager)
