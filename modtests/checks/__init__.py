"""The checks. A function under `@check` in one of these files is one; docs/checks.md lists them."""

from modtests.checks import values
from modtests.engine.cells import Check

CHECKS = tuple(
    found for file in (values,) for found in vars(file).values() if isinstance(found, Check)
)
