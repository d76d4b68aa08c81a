"""Each option, declared once, and its default from `[tool.modtests]`."""

import contextlib
import math
import os
import re
import shlex
from collections.abc import Callable
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

import click
import msgspec

from modtests_ci.config import find_project, load_config
from modtests_ci.errors import UsageError
from modtests_ci.project import read_project, table
from modtests_ci.records.plan import FAILURE_BUDGET

F = TypeVar("F", bound=Callable[..., Any])

_REPEATABLE = ("backend", "module", "check", "dtype")
_TABLES = ("backends", "quarantine", "xfail")
"""These keys are no option's default, even where a command has a parameter of that name."""


def configured_defaults() -> dict[str, Any]:
    config = msgspec.structs.asdict(load_config(Path.cwd()))
    defaults = {k: value for k, value in config.items() if value is not None and k not in _TABLES}
    for key in _REPEATABLE:
        if isinstance(defaults.get(key), str):
            defaults[key] = (defaults[key],)
    if isinstance(defaults.get("devices"), tuple):
        defaults["devices"] = ",".join(map(str, defaults["devices"]))
    return defaults


def configured_out() -> dict[str, str]:
    """That default alone, as far as a wrong configuration shows it."""
    with contextlib.suppress(UsageError):
        path = find_project(Path.cwd())
        folder = path and table(read_project(path), "tool", "modtests").get("out")
        if isinstance(folder, str):
            return {"out": folder}
    return {}


def typed(name: str) -> bool:
    """Whether the option was given on the command line, and not by a default."""
    source = click.get_current_context().get_parameter_source(name)
    return source is click.core.ParameterSource.COMMANDLINE


def together(*options: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


class TakesPytestArgs(click.Command):
    """A command that says where pytest's options go."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = list(args)
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            at = next((n for n, word in enumerate(words) if word.startswith(error.option_name)), 0)
            theirs = shlex.join(takewhile(lambda word: not word.startswith("-"), words[at + 1 :]))
            example = f"modtests {self.name} -- {shlex.quote(words[at])} {theirs}".strip()
            hint = f"If it is an option of pytest, put it after `--`, as in: {example}"
            raise click.UsageError(f"{error.format_message()}\n{hint}", ctx) from None


class Bounded(click.Option):
    """A number whose bounds are there to refuse nonsense, and so are left out of the help."""

    def get_help_extra(self, ctx: click.Context) -> click.types.OptionHelpExtra:
        extra = super().get_help_extra(ctx)
        extra.pop("range", None)
        return extra


def _finite(_context: click.Context, _option: click.Parameter, value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter("give a finite number.")
    return value


def _label(_context: click.Context, _option: click.Parameter, value: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._+-]{0,64}", value):
        raise click.BadParameter(
            f"{value!r} cannot be part of an artifact's name. "
            "Use up to 64 letters, digits and . _ + -, as in py3.12-torch2.11."
        )
    return value


def _reference(_context: click.Context, _option: click.Parameter, value: str | None) -> str | None:
    if value is not None and (not value.strip() or value.startswith("-")):
        raise click.BadParameter("give a branch, tag or commit, as in origin/main.")
    return value


def test_id(text: str) -> str:
    """Commands in a summary spell an id in UTF-8, whatever the locale that they are typed in."""
    try:
        return os.fsencode(text).decode()
    except UnicodeError:
        return text


def again(source: Path, **narrowing: str | None) -> list[str]:
    """The options with which a command that we suggest finds the same record."""
    given = [(f"--{name}", value) for name, value in narrowing.items() if value is not None]
    return ["--from", str(source), *(word for pair in given for word in pair)]


def _list(_context: click.Context, _option: click.Parameter, value: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, value.split(","))))


def _filter(axis: str, example: str) -> Callable[[F], F]:
    return click.option(
        f"--{axis}",
        multiple=True,
        metavar="NAME",
        help=f"Keep only the cells of this {axis}, such as {example}. Letter case is ignored, and "
        "`*` is a wildcard. May be repeated.",
    )


_POSITIVE = click.FloatRange(min=0, min_open=True)

backend = click.option(
    "--backend",
    multiple=True,
    default=("cpu",),
    metavar="NAME",
    help="The backend to test: cpu, cuda, rocm, mps, xpu, sim (a simulated accelerator), or one "
    "that pyproject.toml declares. May be repeated.",
)
builtin = click.option(
    "--builtin/--no-builtin",
    help="Whether to run the built-in suites, which cover torch.nn. They count as a path given "
    "to pytest, so your own tests run too only if you name their path.",
)
slow = click.option(
    "--slow",
    is_flag=True,
    help="Add the checks that take seconds each, such as compile, export and ddp.",
)
shards = click.option(
    "--shards",
    cls=Bounded,
    type=click.IntRange(min=1),
    default=1,
    metavar="N",
    help="Split each backend's tests into N shards. A plan can have 256 shards in all.",
)
target_minutes = click.option(
    "--target-minutes",
    cls=Bounded,
    type=_POSITIVE,
    callback=_finite,
    metavar="M",
    help="Instead of --shards, make enough shards for each to end within M minutes, going by the "
    "test times in the history.",
)
seed = click.option(
    "--seed",
    cls=Bounded,
    type=click.IntRange(0, 2**63 - 1),
    default=0,
    metavar="N",
    help="Seed each test from N and the test's id. N also fixes PYTHONHASHSEED.",
)
variant = click.option(
    "--variant",
    default="",
    callback=_label,
    metavar="LABEL",
    show_default=False,
    help="A label that keeps this environment's results apart from those of others, such as "
    "py3.12-torch2.11. It may have up to 64 letters, digits and characters of `._+-`.",
)
recorded_variant = click.option(
    "--variant",
    "recorded_variant",
    metavar="LABEL",
    help="The variant to use, if the recorded run has several.",
)
_retries = partial(
    click.option,
    "--retries",
    cls=Bounded,
    type=click.IntRange(0, 1000),
    default=2,
    metavar="N",
    help="Retry a failed test up to N times. A test that then passes is reported as flaky.",
)
_maxfail = partial(
    click.option,
    "--maxfail",
    cls=Bounded,
    type=click.IntRange(0, 2**31),
    metavar="N",
    help="Stop once N tests have failed all their retries, and report the tests that are left as "
    "missing. 0 means no limit.",
)
exit_first = click.option(
    "-x",
    "--exitfirst",
    is_flag=True,
    help="Stop after the first failed test, as `--maxfail 1` does.",
)
failure_budget = click.option(
    "--failure-budget",
    cls=Bounded,
    type=click.IntRange(0, 2**31),
    default=FAILURE_BUDGET,
    metavar="N",
    help="Stop retrying in a shard once more than N of its tests have failed. 0 means no limit.",
)
_timeout = partial(
    click.option,
    "--timeout",
    cls=Bounded,
    type=_POSITIVE,
    default=300.0,
    callback=_finite,
    metavar="SECONDS",
    help="The time limit for each test with its fixtures. It also limits the import of each test "
    "file, which gets at least 20 seconds.",
)
require_device = click.option(
    "--require-device/--no-require-device",
    help="Whether to call the run incomplete if no test used a backend's device.",
)
map_code = click.option(
    "--map-code",
    is_flag=True,
    help="Record in the history which code each test runs, for later use by --changed-since.",
)
changed_since = click.option(
    "--changed-since",
    callback=_reference,
    metavar="REF",
    help="Keep only the tests that the changes since this git branch, tag or commit can affect. "
    "Until a run with --map-code has been recorded, that is every test.",
)
workers = click.option(
    "--workers",
    cls=Bounded,
    type=click.IntRange(1, 1024),
    metavar="N",
    show_default="one for each core or GPU",
    help="The number of worker processes in each shard. By default, a shard that has only cells "
    "gets several for each GPU.",
)
devices = click.option(
    "--devices",
    default="",
    callback=_list,
    metavar="LIST",
    show_default="all that are visible",
    help="Use only these devices. Give their positions among the visible devices, separated by "
    "commas, as in 0,2.",
)
cold = click.option(
    "--cold",
    is_flag=True,
    help="Start each worker as a new interpreter, instead of forking it from a process that has "
    "already imported torch.",
)
explain = click.option(
    "--explain",
    is_flag=True,
    help="Run experiments on the first five flaky tests of each shard, to find out why they are "
    "flaky.",
)
fail_on_flaky = click.option(
    "--fail-on-flaky/--no-fail-on-flaky", help="Whether a flaky test fails the run."
)
out = click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="test-results",
    metavar="DIR",
    help="The results folder, which holds the plan, the shards' results and the reports.",
)
_from = partial(
    click.option,
    "--from",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="The results folder of the recorded run. It may come from another machine.",
)
source = _from("source", show_default="the folder of --out")
recorded = _from("out", default="test-results")  # So that the configured `out` is its default.
history = click.option(
    "--history",
    type=click.Path(dir_okay=False, path_type=Path),
    default=".modtests/history.db",
    metavar="FILE",
    help="The file that remembers earlier runs, with their outcomes and test times.",
)
commit = click.option(
    "--commit",
    metavar="SHA",
    show_default="from git, or else from the CI",
    help="The commit under test. If you give one, uncommitted changes are taken to be part of it.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
pytest_args = click.argument(
    "pytest_args", nargs=-1, type=click.UNPROCESSED, metavar="[-- PYTEST_ARGS]"
)

filters = together(
    _filter("module", "Linear"), _filter("check", "grad"), _filter("dtype", "bfloat16")
)
planned_limits = together(
    *(each(show_default="as in the plan") for each in (_retries, _maxfail, _timeout))
)
machine = together(workers, devices, cold)
planning = together(
    *(backend, builtin, filters, slow, shards, target_minutes),
    *(seed, variant, _retries(), _maxfail(), exit_first, failure_budget, _timeout()),
    *(require_device, map_code, changed_since, history, commit, pytest_args),
)
