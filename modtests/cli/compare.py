"""`modtests compare`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import click
from rich.console import Console

from modtests.cli import options
from modtests.cli.output import say
from modtests_ci.comparison.pairing import compare_targets, pair, targets_of
from modtests_ci.config import Config, load_config
from modtests_ci.errors import UsageError, suggest
from modtests_ci.merge.saved import read_saved
from modtests_ci.records.bulk import without_gc
from modtests_ci.records.changes import KINDS, Changes, Extent, Setting
from modtests_ci.records.summary import EXIT_CODES, Summary, Target
from modtests_ci.report.markdown import comparison_markdown
from modtests_ci.report.summary_json import to_json
from modtests_ci.report.terminal import print_comparison
from modtests_ci.text import one_line, writable
from modtests_ci.wording import listed, plural, target_name

_ERRORS = 3


@dataclass(frozen=True, slots=True)
class _Side:
    name: str
    summary: Summary
    targets: Sequence[Target]
    """Those that are to be compared."""
    caveats: Sequence[str]


@click.command(short_help="Say which tests changed between two runs.")
@click.argument("old", type=click.Path(path_type=Path))
@click.argument("new", type=click.Path(path_type=Path))
@click.option(
    "--backend",
    "which",
    multiple=True,
    metavar="NAME",
    help="Compare only this backend. Give it twice to name the backend of OLD and then that of "
    "NEW.",
)
@click.option(
    "--variant",
    "labels",
    multiple=True,
    metavar="LABEL",
    help="Compare only this variant. Give it twice to name the variant of OLD and then that of "
    "NEW.",
)
@click.option("--markdown", is_flag=True, help="Print the result as Markdown.")
@options.as_json
@without_gc()
def compare(
    old: Path,
    new: Path,
    which: tuple[str, ...],
    labels: tuple[str, ...],
    markdown: bool,
    as_json: bool,
) -> int:
    """Say which tests changed between two runs, such as those of two commits, two versions of torch
    or two backends.

    OLD and NEW are each a results folder, a summary.json or a JUnit file. The exit status is 1 if a
    test is broken. Otherwise it is 3 if either run is incomplete, and 0 if not.
    """
    if markdown and as_json:
        raise UsageError("Give --markdown or --json, not both.")
    if max(len(which), len(labels)) > 2:
        raise UsageError("Give --backend and --variant twice at most: for OLD, and then for NEW.")
    config = load_config(Path.cwd())
    before = _side("old", old, config, which[:1], labels[:1])
    now = _side("new", new, config, which[-1:], labels[-1:])
    pairs = pair(before.targets, now.targets)
    devices = {name: backend.device for name, backend in config.all_backends.items()}
    found = [compare_targets(before.summary, now.summary, each, devices) for each in pairs]
    caveats = [
        *_caveats(before, [each.old for each in found]),
        *_caveats(now, [each.new for each in found]),
        *(line for each in found for line in _unselected(each)),
    ]
    caveats = [writable(each) for each in dict.fromkeys(caveats)]
    if as_json:
        for caveat in caveats:
            say(one_line(caveat))
        click.echo(to_json(_lists(found)))
    elif markdown:
        click.echo(comparison_markdown(found, caveats), nl=False)
    else:
        print_comparison(found, caveats, Console())
    if any(each.broken for each in found):
        return EXIT_CODES["failed"]
    errors = [*before.summary.errors, *now.summary.errors]
    lost = any(each.missing or each.new.extent.lost for each in found)
    is_incomplete = lost or any(error.verdict == "incomplete" for error in errors)
    return EXIT_CODES["incomplete" if is_incomplete else "passed"]


def _side(
    name: str, path: Path, config: Config, backend: Sequence[str], variant: Sequence[str]
) -> _Side:
    summary, caveats = read_saved(path, config)
    if not (targets := targets_of(summary)):
        cause = "".join(f" {error.headline}" for error in summary.errors[:1])
        raise UsageError(f"{path} holds no results.{cause}")
    for place, (noun, given) in enumerate((("backend", backend), ("variant", variant))):
        for wanted in given:
            known = [target[place] for target in targets]
            targets = [each for each in targets if each[place].casefold() == wanted.casefold()]
            if not targets:
                raise UsageError(
                    f"{path} has no {noun} {wanted!r}. {suggest(wanted, filter(None, known))}"
                )
    return _Side(name, summary, targets, caveats)


def _caveats(side: _Side, compared: Sequence[Setting]) -> Iterator[str]:
    yield from side.caveats
    errors, run = side.summary.errors, f"{side.name} run"
    for error in errors[:_ERRORS]:
        yield f"In the {run}: {error.headline}"
    if len(errors) > _ERRORS:
        yield f"The {run} has {plural(len(errors) - _ERRORS, 'more error')} outside the tests."
    paired = {(each.backend, each.variant) for each in compared}
    if alone := [target_name(*each) for each in side.targets if each not in paired]:
        yield f"Not compared, since only the {run} has it: {listed(alone)}."
    if any(not each.extent.suite for each in compared):
        yield f"The {run} has no plan here, so a test that it lacks may have been filtered out."


def _unselected(changes: Changes) -> Iterator[str]:
    old, new = changes.old.extent, changes.new.extent
    sides = ("old", "new", _narrower(new, old)), ("new", "old", _narrower(old, new))
    for count, (has, lacks, why) in zip(changes.unselected, sides, strict=True):
        if count:
            yield (
                f"Not compared: {plural(count, 'test')} of the {has} run that the {lacks} one was "
                f"not asked for{why and f' ({why})'}."
            )


def _narrower(extent: Extent, other: Extent) -> str:
    """Why a run lacks tests of the other."""
    if extent.partial:
        return "it is a part of a run"
    reasons = [*(extent.filters or ())]
    if other.slow > extent.slow:
        reasons.append("without --slow")
    if {extent.suite, other.suite} == {"own", "builtin"}:
        reasons.append("with --builtin" if extent.suite == "builtin" else "without --builtin")
    return listed(reasons)


def _lists(found: Sequence[Changes]) -> dict[str, list[str]]:
    """A test that changed alike on several backends stands once."""
    lists = {
        kind: list(dict.fromkeys(change.id for each in found for change in getattr(each, kind)))
        for kind in (*KINDS, "missing")
    }
    return {kind: ids for kind, ids in lists.items() if ids or kind in KINDS}
