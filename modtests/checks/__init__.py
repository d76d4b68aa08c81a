"""The checks: the functions under `@check` here, which docs/reference/checks.md lists."""

from types import ModuleType

from modtests.checks import (
    accelerators,
    batches,
    caches,
    construction,
    deployment,
    derivatives,
    extremes,
    layouts,
    moving,
    operators,
    purity,
    saving,
    training,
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
    training,
    deployment,
    accelerators,
)


def _checks_in(*files: ModuleType) -> tuple[Check, ...]:
    return tuple(each for file in files for each in vars(file).values() if isinstance(each, Check))


CHECKS = _checks_in(*_FILES)

NEWER = _checks_in(operators, variations, training, deployment, accelerators)
"""They came after the first release, so a check of the user's may have one of their names."""

ADVISING = _checks_in(accelerators)
"""They fail a strict run only if it names them, so what passed without them still does."""
