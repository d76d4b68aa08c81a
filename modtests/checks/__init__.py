"""The checks. A function under `@check` in one of these files is one; docs/checks.md lists them."""

from modtests.checks import (
    accelerators,
    batches,
    caches,
    construction,
    derivatives,
    extremes,
    layouts,
    moving,
    operators,
    purity,
    saving,
    transforms,
    values,
    variations,
)
from modtests.engine.toolkit import Check

# Where several checks meet one cause, the first of them reports it.
_FILES = (
    values,
    construction,
    operators,
    purity,
    layouts,
    derivatives,
    extremes,
    caches,
    moving,
    saving,
    batches,
    variations,
    transforms,
    accelerators,
)

CHECKS = tuple(each for file in _FILES for each in vars(file).values() if isinstance(each, Check))

ADVISING = tuple(each for each in vars(accelerators).values() if isinstance(each, Check))
"""They fail a strict run only if it names them, so what passed without them still does."""
