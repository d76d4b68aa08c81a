"""`nox -s bench -- [TOPIC...]`: prints each figure beside its peer, as a Markdown table."""

import importlib
import multiprocessing
import sys
import tempfile
from pathlib import Path

import click

from tests.benchmarks.measure import Bench

TOPICS = sorted(
    path.stem for path in Path(__file__).parent.glob("*.py") if "\ndef run(" in path.read_text()
)


def number(value, unit):
    digits = ",.0f" if abs(value) >= 100 else ".3g"
    return f"{value:{digits}} {unit}".strip()


def row(figure):
    peer = "" if figure.peer is None else f"{number(figure.peer, figure.unit)} ({figure.peer_name})"
    met = {True: "met", False: "**missed**", None: ""}[figure.met]
    cells = (figure.what, number(figure.ours, figure.unit), peer, figure.target, met)
    return f"| {' | '.join(cells)} |"


def show(topic, scale, pytorch_tests):
    click.echo(f"\n## {topic}\n\n| What | modtests | Peer | Target | |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), scale, pytorch_tests)
        for figure in importlib.import_module(f"tests.benchmarks.{topic}").run(bench):
            click.echo(row(figure))


@click.command()
@click.argument("topics", nargs=-1, type=click.Choice(TOPICS))
@click.option("--scale", default=1.0, help="Run at this fraction of each size.")
@click.option(
    "--pytorch-tests",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="PyTorch's test_modules.py, the peer of the matrix.",
)
def main(topics, scale, pytorch_tests):
    for topic in topics or TOPICS:
        # A process each: a child's peak memory starts from its parent's, which a topic may swell.
        fork = multiprocessing.get_context("fork")
        process = fork.Process(target=show, args=(topic, scale, pytorch_tests))
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(1)


main()
