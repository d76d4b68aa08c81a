"""`modtests plan`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from modtests.cli import options
from modtests.cli.output import say
from modtests_ci.backends import Backend
from modtests_ci.config import load_config
from modtests_ci.errors import UsageError
from modtests_ci.folder import RunFolder
from modtests_ci.history import durations
from modtests_ci.impact.conditions import conditions_of, packages
from modtests_ci.impact.tree import Checkout
from modtests_ci.plan.affected import Chooser
from modtests_ci.plan.collect import collect
from modtests_ci.plan.planner import Workload, make_plan
from modtests_ci.plugin.arguments import sets_maxfail
from modtests_ci.plugin.setups import setup_of
from modtests_ci.records.plan import Conditions, Plan, Revision, Selection
from modtests_ci.records.summary import EXIT_CODES
from modtests_ci.revision import detect_revision
from modtests_ci.run.resources import Resources
from modtests_ci.wording import duration, plural


@dataclass(frozen=True, slots=True)
class PlanOptions:
    """The values of `options.planning`."""

    backend: tuple[str, ...]
    builtin: bool
    module: tuple[str, ...]
    check: tuple[str, ...]
    dtype: tuple[str, ...]
    slow: bool
    shards: int
    target_minutes: float | None
    seed: int
    variant: str
    retries: int
    maxfail: int | None
    exitfirst: bool
    failure_budget: int
    timeout: float
    require_device: bool
    map_code: bool
    changed_since: str | None
    history: Path
    commit: str | None
    pytest_args: tuple[str, ...]
    untested: tuple[str, ...] = ()

    @property
    def backends(self) -> list[Backend]:
        return list(dict.fromkeys(map(load_config(Path.cwd()).find_backend, self.backend)))

    @property
    def selection(self) -> Selection:
        args = tuple(map(_portable, self.pytest_args))
        return Selection(args, self.builtin, self.module, self.check, self.dtype, self.slow)


@click.command(
    cls=options.TakesPytestArgs, short_help="List the tests and divide them among shards."
)
@options.planning
@click.option("--untested", multiple=True, hidden=True)  # From the workflow: it has no runner.
@options.workers
@options.devices
@options.out
def plan(workers: int | None, devices: tuple[str, ...], out: Path, **planning: Any) -> int:
    """List every test, divide the tests among shards, and write that plan to plan.json in the
    results folder.

    PYTEST_ARGS are passed on to pytest, and choose the tests as they would for `python -m pytest`.
    Any machine can plan for any backend. Give --workers the number that each shard will have, so
    that the shards are balanced for it.

    The exit status is 1 after a collection error, and 3 if a backend has no test. The plan is
    written in both cases.
    """
    given = PlanOptions(**planning)
    folder = RunFolder(out)
    with folder.take_over():
        resources = [Resources(backend, workers, devices) for backend in given.backends]
        made = plan_run(given, resources, detect_revision(Path.cwd(), given.commit), out)
        folder.begin(made, say)
    for shard in made.shards:
        estimate = f", about {duration(shard.seconds)}" if shard.estimates else ""
        click.echo(f"{shard.id}: {plural(len(shard.tests), 'test')}{estimate}")
    for name, choice in made.choices.items():
        count = sum(len(shard.tests) for shard in made.shards if shard.backend == name)
        why = choice.everything and f": {choice.everything}"
        say(f"Chose {count:,} of {plural(choice.tests, 'test')} on {name}{why}.")
    for error in made.errors:
        say(f"Error on {error.backend}: {error.message}")
    say(f"Wrote {folder.plan}")
    if made.errors:
        return EXIT_CODES["failed"]
    idle = {each.backend for each in made.shards} - {s.backend for s in made.shards if s.tests}
    if idle := {name for name in idle if not made.spares(name)}:
        say(f"No test for {', '.join(sorted(idle))}. Name a path after --, or add --builtin.")
    return EXIT_CODES["incomplete" if idle else "passed"]


def plan_run(
    given: PlanOptions,
    resources: list[Resources],
    revision: Revision,
    out: Path,
    agreed: int | None = None,
) -> Plan:
    """With `agreed` shards, deal by nothing that may differ between machines: times, or cores."""
    if options.typed("shards") and options.typed("target_minutes"):
        raise UsageError("Give either --shards or --target-minutes, not both.")
    workloads, conditions = [], {}
    is_traced = given.map_code or given.changed_since
    checkout = Checkout.around(Path.cwd(), ours=[out, given.history]) if is_traced else None
    chooser = Chooser(checkout, given.changed_since or "", given.history, given.variant)
    installed = packages(checkout.root) if checkout else {}
    for each in resources:
        name = each.backend.name
        found = collect(given.selection, each.backend, given.seed, given.timeout)
        conditions[name], affected = _conditions(given, each.backend, installed), None
        if given.changed_since:
            affected = chooser.choose(name, found.tests, conditions[name])
        if agreed:
            workloads.append(Workload(name, found, {}, 1, agreed, affected=affected, fixed=True))
        else:
            spread = _spread(given, each.backend)
            known = _durations(given, name)
            sized = each.sized_for(len(found.tests), small=all(test.small for test in found.tests))
            workloads.append(Workload(name, found, known, sized.worker_count(), *spread, affected))
    maxfail, own_maxfail = _maxfail(given, workloads)
    return make_plan(
        workloads,
        given.selection,
        revision,
        seed=given.seed,
        variant=given.variant,
        retries=given.retries,
        timeout=given.timeout,
        maxfail=maxfail,
        own_maxfail=own_maxfail,
        failure_budget=given.failure_budget,
        require_device=given.require_device,
        setups={each.backend.name: setup_of(each.backend) for each in resources},
        conditions=conditions if given.map_code else None,
        configured=[*_configured_backends(), *given.untested],
    )


def _conditions(given: PlanOptions, backend: Backend, installed: Mapping[str, str]) -> Conditions:
    arguments = (*backend.args, *given.selection.pytest_args)
    asked = {"--seed": given.seed, "--slow": given.slow, "--builtin": given.builtin}
    return conditions_of(arguments, asked, backend.environ(os.environ), installed)


def _maxfail(given: PlanOptions, workloads: list[Workload]) -> tuple[int, dict[str, int]]:
    """The run's limit, and those of the backends that have their own.

    Our command line decides, then pytest's own options, then the configuration.
    """
    if given.exitfirst or options.typed("maxfail"):
        return 1 if given.exitfirst else given.maxfail or 0, {}
    of_pytest = {each.backend: each.collection.maxfail for each in workloads}
    own = {}
    if not sets_maxfail(given.pytest_args):
        own = {b.name: of_pytest.pop(b.name) for b in given.backends if sets_maxfail(b.args)}
    return max(of_pytest.values(), default=0) or given.maxfail or 0, own


def _configured_backends() -> list[str]:
    named = options.configured_defaults().get("backend", ())
    return [*map(str.casefold, named), *load_config(Path.cwd()).backends]


def _spread(given: PlanOptions, backend: Backend) -> tuple[int, float | None]:
    """Shards and target seconds: the command line, then the backend's table, then the default."""
    if options.typed("shards"):
        return given.shards, None
    if backend.shards and not options.typed("target_minutes"):
        return backend.shards, None
    return backend.shards or given.shards, given.target_minutes and given.target_minutes * 60


def _durations(given: PlanOptions, backend: str) -> Mapping[str, float]:
    try:
        return durations(given.history, backend, given.variant)
    except UsageError as error:
        say(f"Planning without history. {error}")
        return {}


def _portable(argument: str) -> str:
    """An absolute path into the checkout as a relative one, which another machine has too."""
    path, separator, rest = argument.partition("::")
    if Path(path).is_relative_to(Path.cwd()):
        return Path(path).relative_to(Path.cwd()).as_posix() + separator + rest
    return argument
