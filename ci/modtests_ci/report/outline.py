"""The summary as a document of a few kinds of block, which the terminal and Markdown both set."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from modtests_ci.records.summary import Error, Note, Result, ShardRun
from modtests_ci.report.digest import Digest, Failure, Gap, Grid, last_failure
from modtests_ci.report.text import clip, excerpt
from modtests_ci.report.wording import (
    duration,
    environment_label,
    explanation_phrase,
    flake_rate,
    past_phrase,
    plural,
    tally,
)

T = TypeVar("T")

_SPAN_LIMIT = 500
_MESSAGE_LIMIT = 6_000
_ERROR_LIMIT = 1_500


class Span(NamedTuple):
    text: str
    style: str = ""
    """`code`, `strong`, `quiet`, an outcome or a verdict."""


Spans = Sequence[Span]


class Line(NamedTuple):
    spans: Spans


class Listing(NamedTuple):
    """Text whose lines and spacing matter."""

    text: str


class Command(NamedTuple):
    text: str


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Spans]]


class Folded(NamedTuple):
    """Detail for those who ask. A terminal, which cannot fold, leaves it out."""

    title: str
    blocks: Sequence["Block"]


Block = Line | Listing | Command | Table | Folded
Entry = Sequence[Block]


@dataclass(frozen=True, slots=True)
class Section:
    title: str
    entries: Sequence[Entry]
    """The first of `total`, each to be shown whole or not at all."""
    total: int
    noun: str

    def left_out(self, shown: int) -> str:
        return f"Left out: {plural(self.total - shown, 'more ' + self.noun)}, in report.html."


def totals(digest: Digest) -> Spans:
    """As in `120 tests: 3 failed, 117 passed`."""
    total = [Span(plural(digest.counts["total"], "test"))]
    return [*total, Span(": "), *_tally(digest.counts)] if digest.counts["total"] else total


def preamble(digest: Digest) -> Iterator[Line]:
    for caveat in digest.caveats:
        yield _line(Span(caveat, "incomplete"))
    if digest.novelty:
        yield _line(Span("Is it your change?", "strong"), Span(f" {digest.novelty}"))


def sections(digest: Digest, limit: int) -> list[Section]:
    """Those that have something to say, most urgent first, with up to `limit` entries each."""
    summary = digest.summary

    def section(title: str, noun: str, items: Sequence[T], show: Callable[[T], Entry]) -> Section:
        return Section(title, [show(item) for item in items[:limit]], len(items), noun)

    found = [
        section("Failures", "group", digest.failures, lambda f: _failure(f, summary.tests, limit)),
        section("Errors outside the tests", "error", summary.errors, _error),
        section("Missing", "shard", digest.gaps, lambda gap: _gap(gap, limit)),
        section("Flaky", "flaky test", digest.flaky, _flaky),
        section("Quarantined", "quarantined test", digest.quarantined, _quarantined),
        section("Results", "table", [digest.grid] if digest.grid.cells else [], _grid),
        section("Shards", "table", [digest] if summary.shards else [], _shards),
        section("Notes", "note", summary.notes, _note),
    ]
    return [each for each in found if each.total]


def _line(*spans: Span) -> Line:
    return Line([Span(clip(text, _SPAN_LIMIT), style) for text, style in spans if text])


def _tally(counts: Mapping[str, int]) -> Spans:
    spans = [span for name, text in tally(counts) for span in (Span(", "), Span(text, name))]
    return spans[1:]


def _named(test: Result, *remarks: str) -> Line:
    where = f" on {environment_label(test.backend, test.variant)}" if test.backend else ""
    remark = "; ".join(filter(None, remarks))
    return _line(Span(test.id, "code"), Span(where, "quiet"), Span(remark and f": {remark}"))


def _evidence(test: Result) -> Iterator[Block]:
    failure = last_failure(test)
    if failure.headline:
        yield _line(Span(failure.headline.rstrip(), "code"))
    if test.explanation:
        yield _line(Span(f"It {explanation_phrase(test.explanation)}."))
    if test.command:
        yield Command(test.command)
    if failure.message.strip() != failure.headline.strip():
        yield Folded("Traceback", [Listing(excerpt(failure.message, _MESSAGE_LIMIT))])


def _members(tests: Sequence[Result], total: int) -> Folded:
    lines = [_named(test, past_phrase(test.past) if test.past else "") for test in tests]
    title = (
        f"All {total:,} tests" if total == len(tests) else f"{len(tests)} of the {total:,} tests"
    )
    return Folded(title, lines)


def _failure(failure: Failure, tests: Sequence[Result], limit: int) -> Entry:
    history = Span(failure.history and f" [{failure.history}]", "failed" if failure.new else "")
    blocks = [
        _line(Span(failure.group.title, "strong"), history),
        _named(failure.example),
        *_evidence(failure.example),
    ]
    if len(failure.members) > 1:
        blocks.append(_members([tests[i] for i in failure.members[:limit]], len(failure.members)))
    return blocks


def _error(error: Error) -> Entry:
    headline, _, rest = error.message.partition("\n")
    line = _line(Span(error.shard and f"{error.shard}: ", "strong"), Span(headline.rstrip()))
    return [line, Listing(excerpt(rest.strip("\r\n"), _ERROR_LIMIT))] if rest.strip() else [line]


def _gap(gap: Gap, limit: int) -> Entry:
    count = len(gap.tests)
    line = _line(
        Span(f"{gap.where}: {plural(count, 'test')} without a result", "strong"),
        Span(gap.reason and f" ({gap.reason})"),
    )
    return [line, _named(gap.tests[0]) if count == 1 else _members(gap.tests[:limit], count)]


def _flaky(test: Result) -> Entry:
    failed = sum(attempt.failed for attempt in test.attempts)
    now = f"failed {failed} of {plural(len(test.attempts), 'attempt')}" if failed else ""
    before = (
        f"flaky before in {flake_rate(test.past)}" if test.past and test.past.flaky_runs else ""
    )
    return [_named(test, now, before), *_evidence(test)]


def _quarantined(test: Result) -> Entry:
    return [_named(test, test.reason), Folded("Its failure", list(_evidence(test)))]


def _grid(grid: Grid) -> Entry:
    def row(dtype: str) -> list[Spans]:
        name = dtype or ("no dtype" if len(grid.dtypes) > 1 else "all")
        cells = [grid.cells.get((environment, dtype), {}) for environment in grid.environments]
        return [[Span(name)], *map(_tally, cells)]

    corner = "dtype" if any(grid.dtypes) else ""
    return [Table([corner, *grid.environments], [row(dtype) for dtype in grid.dtypes])]


def _shards(digest: Digest) -> Entry:
    shards = digest.summary.shards
    unfinished = [
        _line(Span(f"{environment_label(shard.id, shard.variant)}: {shard.state}.", "incomplete"))
        for shard in shards
        if shard.state != "finished"
    ]
    header = ["Shard", "State", "Tests", "Planned", "Took", "Workers", "Ran on"]
    return [
        *(_line(Span(sentence)) for sentence in digest.balance),
        *unfinished[:5],
        Folded("Each shard", [Table(header, [_shard_row(shard) for shard in shards])]),
    ]


def _shard_row(shard: ShardRun) -> list[Spans]:
    ran = shard.state != "absent"
    machine = shard.environment
    ran_on = [
        machine.host,
        machine.torch and f"torch {machine.torch}",
        *sorted(set(machine.devices)),
    ]
    cells = [
        environment_label(shard.id, shard.variant),
        shard.state + (f" in job attempt {shard.job_attempt}" if shard.job_attempt > 1 else ""),
        f"{shard.tests:,}",
        duration(shard.planned_seconds),
        duration(shard.seconds) if ran else "",
        str(shard.workers) if ran else "",
        ", ".join(filter(None, ran_on)),
    ]
    return [[Span(cell)] for cell in cells]


def _note(note: Note) -> Entry:
    line = _line(Span(note.message))
    return [line, Listing(note.snippet)] if note.snippet else [line]
