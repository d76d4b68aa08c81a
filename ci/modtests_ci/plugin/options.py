"""The `--mt-` options: declaring them and reading them."""

import argparse

import pytest

from modtests_ci.backends import Backend
from modtests_ci.config import Config, load_config
from modtests_ci.errors import UsageError
from modtests_ci.records.filters import FILTERED_AXES

_PROJECT = pytest.StashKey[Config]()


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("modtests")
    group.addoption(
        "--mt-backend",
        action="append",
        default=[],
        metavar="NAME",
        help="Generate cells for this backend, which must be present unless you only collect. "
        "May be repeated. Without it, there are cells for cpu, for cuda (skipped if there "
        "is no GPU) and for any other accelerator that is present.",
    )
    for axis in FILTERED_AXES:
        group.addoption(
            f"--mt-{axis}",
            action="append",
            default=[],
            metavar="NAME",
            help=f"Keep only the cells of this {axis}. Letter case is ignored, and `*` is a "
            "wildcard. May be repeated.",
        )
    group.addoption(
        "--mt-seed",
        type=int,
        metavar="N",
        help="Seed every test from N and the test's id. Without it, only cells are seeded, from 0.",
    )
    group.addoption(
        "--mt-slow",
        action="store_true",
        help="Add the checks that take seconds each, such as compile, export and ddp.",
    )
    group.addoption("--mt-leave-out", action="append", default=[], help=argparse.SUPPRESS)


def project(config: pytest.Config) -> Config:
    """The project's `[tool.modtests]` table."""
    if _PROJECT not in config.stash:
        try:
            config.stash[_PROJECT] = load_config(config.invocation_params.dir)
        except UsageError as error:
            raise pytest.UsageError(str(error)) from None
    return config.stash[_PROJECT]


def requested_backends(config: pytest.Config) -> list[Backend]:
    """The backends asked for by name; none under plain pytest, by default."""
    try:
        named = (project(config).find_backend(name) for name in config.option.mt_backend)
        return list(dict.fromkeys(named))
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
