"""Which backends get cells."""

from collections.abc import Iterable

import pytest

from modtests.devices.presence import is_present
from modtests_ci.backends import Backend
from modtests_ci.plugin.options import project, requested_backends

_ALWAYS = ("cpu", "cuda")
_CHOSEN = pytest.StashKey[tuple[Backend, ...]]()


def backends_for(config: pytest.Config) -> tuple[Backend, ...]:
    """Those asked for by name, whatever the hardware; else cpu, cuda and accelerators present."""
    if _CHOSEN not in config.stash:
        named = requested_backends(config)
        config.stash[_CHOSEN] = tuple(named or _by_default(project(config).all_backends.values()))
    return config.stash[_CHOSEN]


def _by_default(known: Iterable[Backend]) -> list[Backend]:
    return [
        each
        for each in known
        if each.name in _ALWAYS or (each.device not in ("cpu", "sim") and is_present(each))
    ]
