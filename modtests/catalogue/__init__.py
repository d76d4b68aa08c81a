"""Every concrete class of torch.nn as cases, each with a reference written from its formula.

A family is a file of this package with a function ``cases()``. Files whose names start with an
underscore hold what the families share.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from modtests.devices.predictions import CONFIRMED_ON

if TYPE_CHECKING:
    from modtests.case import Case

__all__ = ["cases"]


def cases() -> Iterator[Case]:
    """Yield the cases of every family, in the same order on every machine."""
    for name in sorted(found.name for found in pkgutil.iter_modules(__path__)):
        if not name.startswith("_"):
            for case in importlib.import_module(f"{__name__}.{name}").cases():
                faults = [replace(each, confirmed_on=CONFIRMED_ON) for each in case.xfail]
                yield replace(case, xfail=faults) if faults else case
