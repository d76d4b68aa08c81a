"""`modtests explain`."""

import shlex
from pathlib import Path

import click
import msgspec

from modtests.cli import options
from modtests.cli.machine import examine_machine, planned_backend
from modtests.cli.output import say
from modtests_ci.records.journal import Explanation
from modtests_ci.rerun import experiments
from modtests_ci.rerun.choose import holding, in_shard, whole_id
from modtests_ci.rerun.recorded import differences, load_records
from modtests_ci.revision import detect_revision
from modtests_ci.text import inert, short_id


@click.command(short_help="Find out why a test of a run fails.")
@click.argument("id", type=options.test_id)
@options.source
@click.option(
    "--shard", metavar="ID", help="The shard whose result to explain, if several ran the test."
)
@options.recorded_variant
@click.option(
    "--budget",
    cls=options.Bounded,
    type=click.FloatRange(min=0),
    default=experiments.BUDGET,
    metavar="SECONDS",
    help="The time to spend. After the first experiment, none starts that would end later than "
    "this.",
)
@options.as_json
@options.devices
@options.cold
@options.out
def explain(
    id: str,
    source: Path | None,
    shard: str | None,
    recorded_variant: str | None,
    budget: float,
    as_json: bool,
    devices: tuple[str, ...],
    cold: bool,
    out: Path,
) -> None:
    """Find out why a test of a recorded run fails.

    ID is the test's id. The test is run alone, with other seeds, and after the tests that came
    before it. The answer is one of deterministic, seed, order, random and not-reproduced.
    """
    source = source or out
    records = in_shard(load_records(source, recorded_variant, say), shard)
    id = whole_id(records, id)
    holders = holding(records, id)
    record = max(holders, key=lambda each: any(r.attempt.failed for r in each.run_up_to(id)[-1:]))
    backend = planned_backend(record.shard.backend, record.plan)
    machine = examine_machine(backend, detect_revision(Path.cwd()), None, devices, cold)
    for line in differences(record.environment, machine.environment):
        say(line)
    if not as_json:
        say(f"Experimenting on {backend.name} for up to {budget:g} s")
    found = experiments.explain(record, id, machine.resources, budget)
    if as_json:
        click.echo(msgspec.json.encode(found))
    else:
        named = record.shard.id if shard or len(holders) > 1 else None
        where = options.again(source, shard=named, variant=recorded_variant)
        click.echo(inert(_in_words(found, ["modtests", "rerun", "--test", short_id(id), *where])))


def _in_words(found: Explanation, rerun: list[str]) -> str:
    lines = [f"{found.cause}: {found.evidence}"]
    if found.polluter:
        lines.append(f"The polluter is {found.polluter}. Look for state that it leaves changed.")
    elif found.cause == "seed":
        for verb, seed in (("fail", found.failing_seed), ("pass", found.passing_seed)):
            lines.append(f"See it {verb}: {shlex.join([*rerun, '--seed', str(seed)])}")
    elif found.cause == "random":
        lines.append("Look for threads, clocks, the network, or a generator that is not seeded.")
    elif found.cause == "deterministic":
        lines.append(f"Debug it: {shlex.join([*rerun, '--pdb'])}")
    return "\n".join(lines)
