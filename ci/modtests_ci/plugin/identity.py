"""A test's id, axes and seed: the same on every machine, wherever the code lies."""

import functools
import random
import sys
from pathlib import Path

import pytest

from modtests_ci.records.plan import Axes
from modtests_ci.seeds import derive_seed
from modtests_ci.text import escaped

AXES_MARK = "mt_axes"

SMALL = pytest.StashKey[bool]()
"""In `item.stash`: whether the test needs so little of its device that others may share it."""


def id_of(item: pytest.Item | pytest.Collector) -> str:
    """pytest's node id, with the path of an installed package's file starting at the package.

    pytest derives that path from the root directory and the arguments, so it would name the
    virtual environment, or be empty.
    """
    path, separator, rest = item.nodeid.partition("::")
    path = _installed_path(item.path, item.config.rootpath) or path
    return escaped(path + separator + rest)


def axes_of(item: pytest.Item) -> Axes:
    """The axes from every `mt_axes` mark on the test; the nearest mark wins."""
    axes: Axes = {}
    for mark in item.iter_markers(AXES_MARK):
        axes = {name: str(value) for name, value in mark.kwargs.items()} | axes
    return axes


def seed_of(item: pytest.Item) -> int:
    """A 32-bit seed from the run's seed and the test's id, whatever the shard or order."""
    return derive_seed(item.config.option.mt_seed or 0, id_of(item))


def seed_test(item: pytest.Item) -> None:
    seed_generators(item.config, seed_of(item))


def seed_generators(config: pytest.Config, seed: int) -> None:
    """Python's, and NumPy's and the framework's where they are imported."""
    random.seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed)
    config.hook.pytest_modtests_seed(seed=seed)


@functools.cache
def _installed_path(file: Path, root: Path) -> str | None:
    """The path from the top-level package, unless the file is one of the project's own."""
    for folder in file.parents:
        if folder == root:
            return None
        if folder.name in ("site-packages", "dist-packages"):
            return file.relative_to(folder).as_posix()
    top = file
    while (top.parent / "__init__.py").is_file():
        top = top.parent
    return None if top == file else file.relative_to(top.parent).as_posix()
