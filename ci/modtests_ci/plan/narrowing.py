"""What kept tests out of a collection. Only pytest knows: an option may come from `addopts`."""

import shlex
from collections.abc import Iterator, Sequence

import pytest

from modtests_ci.records.filters import FILTERED_AXES
from modtests_ci.text import writable

_OPTIONS = {
    **{f"mt_{axis}": f"--{axis}" for axis in FILTERED_AXES},
    "keyword": "-k",
    "markexpr": "-m",
    "deselect": "--deselect",
    "ignore": "--ignore",
    "ignore_glob": "--ignore-glob",
    "lf": "--lf",
    "stepwise": "--stepwise",
}


class Narrowing:
    """A plugin."""

    _deselected = False

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._deselected = self._deselected or bool(items)

    def filters(self, config: pytest.Config) -> tuple[str, ...]:
        options = list(_options(config))
        if self._deselected and not options:
            options.append("a plugin or conftest.py that deselects tests")
        return tuple(map(writable, (*_paths(config), *options)))


def _options(config: pytest.Config) -> Iterator[str]:
    for name, flag in _OPTIONS.items():
        given = config.getoption(name, None)
        if given is True:
            yield flag
        elif given:
            values = [given] if isinstance(given, str) else given
            yield from (shlex.join([flag, str(value)]) for value in values)


def _paths(config: pytest.Config) -> list[str]:
    """None if they hold all that pytest would collect without them."""
    given: list[str] = config.getoption("file_or_dir") or []
    paths = [(config.invocation_params.dir / path).resolve() for path in given]
    usual = [(config.rootpath / path).resolve() for path in config.getini("testpaths") or ["."]]
    whole = all(any(each.is_relative_to(path) for path in paths) for each in usual)
    return [] if whole else [*map(shlex.quote, given)]
