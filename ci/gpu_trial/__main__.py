"""The trial's command line."""

import contextlib
import sys
from pathlib import Path

import click

from gpu_trial.commands import Commands, Stopped
from gpu_trial.packing import packed
from gpu_trial.parts import PARTS, Conclusion, Trial
from gpu_trial.state import State, digest_of_code, take_up
from modtests_ci.config import load_config
from modtests_ci.errors import UsageError
from modtests_ci.records.summary import EXIT_CODES, Verdict
from modtests_ci.revision import detect_revision

UNFINISHED = Conclusion("incomplete", ("It has begun. The same command goes on with it.",))


@click.command(context_settings={"ignore_unknown_options": True})
@click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for everything. A trial that it holds goes on.",
)
@click.option("--backend", default="cuda", help="cuda (the default), or sim for a rehearsal.")
@click.option(
    "--part",
    "parts",
    multiple=True,
    type=click.Choice(list(PARTS), case_sensitive=False),
    help="Only this part. May repeat.",
)
@click.option(
    "--minutes",
    type=click.FloatRange(0, 10**6, min_open=True),
    help="Stop in good order after this time.",
)
@click.option(
    "--pack",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Keep a zip file of the folder here.",
)
@click.option("--workers", type=click.IntRange(min=1), help="For the matrix.")
@click.argument("plan_options", nargs=-1, type=click.UNPROCESSED)
def main(
    out: Path,
    backend: str,
    parts: tuple[str, ...],
    minutes: float | None,
    pack: Path | None,
    workers: int | None,
    plan_options: tuple[str, ...],
) -> None:
    """Describe the machine, provoke two faults of the device, and run the matrix.

    Other options, such as --module or --slow, go to `modtests plan` for the matrix.
    """
    try:
        chosen = load_config(Path.cwd()).find_backend(backend)
        revision, code = detect_revision(Path.cwd()), digest_of_code()
        commit = revision.commit if revision.commit and not revision.changes else code
        state = take_up(out, State(chosen.name, plan_options, code, commit))
        state.write(out)
        commands = Commands(out / "trial.log", minutes and 60 * minutes)
        to_shard = ("--workers", str(workers)) if workers else ()
        trial = Trial(commands, chosen, state.commit, plan_options, to_shard)
        with packed(out, pack) if pack else contextlib.nullcontext():
            verdict = _go_on(trial, state, [p for p in PARTS if p in (parts or PARTS)], out)
    except UsageError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2)
    sys.exit(EXIT_CODES[verdict])


def _go_on(trial: Trial, state: State, parts: list[str], out: Path) -> Verdict:
    with contextlib.suppress(Stopped):
        for name in parts:
            if state.verdict_of(name) == "incomplete":
                state.parts[name] = UNFINISHED
                state.write(out)
                (out / name).mkdir(exist_ok=True)
                state.parts[name] = PARTS[name](trial, out / name)
                state.write(out)
    trial.commands.say(f"\n{state.text()}")
    worst_first: tuple[Verdict, ...] = ("incomplete", "failed", "passed")
    return min(map(state.verdict_of, parts), key=worst_first.index)


if __name__ == "__main__":
    main(prog_name="nox -s gpu-trial --")
