"""Test every PyTorch module on every device and dtype.

Importing this package does not import torch; using one of its names does.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from modtests import inputs as inputs
    from modtests.case import Case as Case
    from modtests.case import Xfail as Xfail
    from modtests.collect import AdvisoryWarning as AdvisoryWarning
    from modtests.collect import suite as suite
    from modtests.devices.dtypes import ALL_DTYPES as ALL_DTYPES
    from modtests.devices.dtypes import COMPLEX as COMPLEX
    from modtests.devices.dtypes import FLOATS as FLOATS
    from modtests.devices.dtypes import INTEGERS as INTEGERS
    from modtests.devices.helpers import available_devices as available_devices
    from modtests.devices.helpers import math_dtypes as math_dtypes
    from modtests.devices.matrix import matrix as matrix
    from modtests.devices.matrix import not_on as not_on
    from modtests.devices.matrix import only_on as only_on
    from modtests.dims import Dim as Dim
    from modtests.direct import check as check
    from modtests.engine.building.state import State as State
    from modtests.engine.trials.trial import Trial as Trial
    from modtests.recording.direct import record as record
    from modtests.report import Finding as Finding
    from modtests.report import Report as Report

_HOMES = {
    "ALL_DTYPES": "devices.dtypes",
    "AdvisoryWarning": "collect",
    "COMPLEX": "devices.dtypes",
    "Case": "case",
    "Dim": "dims",
    "FLOATS": "devices.dtypes",
    "Finding": "report",
    "INTEGERS": "devices.dtypes",
    "Report": "report",
    "State": "engine.building.state",
    "Trial": "engine.trials.trial",
    "Xfail": "case",
    "available_devices": "devices.helpers",
    "check": "direct",
    "math_dtypes": "devices.helpers",
    "matrix": "devices.matrix",
    "not_on": "devices.matrix",
    "only_on": "devices.matrix",
    "record": "recording.direct",
    "suite": "collect",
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
            from modtests.devices.presence import INSTALL_TORCH

            message = f"modtests.{name} needs torch. {INSTALL_TORCH}"
            raise ModuleNotFoundError(message, name="torch") from None
        globals()[name] = home if name == _HOMES[name] else getattr(home, name)
        return globals()[name]
