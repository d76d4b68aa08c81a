"""Test every PyTorch module on every device and dtype.

Importing this package does not import torch; using one of its names does.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from modtests import inputs as inputs
    from modtests.case import Case as Case
    from modtests.case import Xfail as Xfail
    from modtests.engine.state import State as State

_HOMES = {
    "Case": "case",
    "State": "engine.state",
    "Xfail": "case",
    "inputs": "inputs",
}

__all__ = sorted(_HOMES)


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'modtests' has no attribute {name!r}")
        try:
            home = importlib.import_module(f"modtests.{_HOMES[name]}")
        except ModuleNotFoundError as error:
            if error.name != "torch":
                raise
            raise ModuleNotFoundError(
                f"modtests.{name} needs torch. Install it: pip install 'modtests[torch]'",
                name="torch",
            ) from None
        globals()[name] = home if name == _HOMES[name] else getattr(home, name)
        return globals()[name]
