"""The summary and the list of flaky tests, for a terminal or a CI log.

Lines are left for the terminal to wrap: a command stays one line to copy, and no wrapping moves
a test's `::` to the start of a line, where GitHub would obey it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from modtests_ci.records.changes import Changes
from modtests_ci.records.summary import FlakyTest, Summary
from modtests_ci.report import changes, outline
from modtests_ci.report.blocks import (
    Block,
    Command,
    Folded,
    Line,
    Listing,
    Section,
    Span,
    Spans,
    Table,
    bracketed,
)
from modtests_ci.report.digest import digest_of
from modtests_ci.report.phrases import RECENT_LEGEND, flake_rate, recent_marks, target_label
from modtests_ci.report.support import missing_operators
from modtests_ci.text import escaped, inert, inert_command, one_line, printable
from modtests_ci.wording import duration, plural

if TYPE_CHECKING:
    from rich.console import Console

_ENTRIES = 5
_CHANGES = 20
_INDENT = Span("  ")
_BAR = Span("| ", "quiet")
_GUTTER = 3
_STYLES = {
    "strong": "bold",
    "quiet": "dim",
    "command": "cyan",
    "error": "red",
    "caveat": "yellow",
    "new": "bold red",
    "passed": "green",
    "failed": "bold red",
    "missing": "bold yellow",
    "incomplete": "bold yellow",
    "flaky": "yellow",
    "quarantined": "magenta",
}


def print_summary(summary: Summary, out: Path | None, console: Console) -> None:
    """Print the short form. `out` is the folder that holds the report files, if any."""
    digest = digest_of(summary)
    verdict = [Span(summary.verdict.upper(), summary.verdict), Span("  "), *outline.totals(digest)]
    context = Span(digest.context and f" ({digest.context})", "quiet")
    lines = [[*verdict, context], *(line.spans for line in outline.preamble(digest))]
    sections = outline.sections(digest, _ENTRIES, missing_operators(summary, _ENTRIES, brief=True))
    for section in sections:
        lines += [[], [Span(section.title, "strong")], *_section(section, console)]
    if sections:
        # A log is read from its end.
        closing = [*changes.against_default_branch(summary.changes), *outline.limits(digest)]
        lines += [[], verdict, *(line.spans for line in closing)]
    if out is not None:
        lines.append([Span(f"Report: {out / 'report.html'}")])
    _print(lines, console)


def print_comparison(found: Sequence[Changes], caveats: Sequence[str], console: Console) -> None:
    lines = [line.spans for line in changes.comparison_preamble(found, caveats)]
    sections = changes.comparison_sections(found, _CHANGES)
    for section in sections:
        lines += [[], [Span(section.title, "strong")], *_section(section, console)]
    lines += [[], [Span("From old to new: ", "strong"), *changes.tally(found), Span(".")]]
    if any(section.total > _CHANGES for section in sections):
        lines.append([Span("--json lists every test.", "quiet")])
    _print(lines, console)


def print_flaky(rows: Sequence[FlakyTest], console: Console) -> None:
    """Print the rows in their order, with those that are only suspected apart."""
    gone = sum(row.gone for row in rows)
    rows = [row for row in rows if not row.gone]
    proven = [row for row in rows if not row.suspect]
    suspects = [row for row in rows if row.suspect and not row.untrusted]
    none = "No test that still exists" if gone else "No test"
    lines: list[Spans] = [[Span(f"{none} has both failed and passed on the same code.")]]
    if proven:
        lines = [[Span("Flaky tests, costliest first", "strong")], *_flaky_rows(proven)]
    if suspects:
        title = "Suspects: they often flip between commits, which does not prove them flaky"
        lines += [[], [Span(title, "strong")], *_flaky_rows(suspects)]
    if claimed := [row for row in rows if row.untrusted]:
        title = "Suspects: only untrusted runs found them flaky"
        lines += [[], [Span(title, "strong")], *_flaky_rows(claimed)]
    if rows:
        lines += [[], [Span(f"Recent runs are {RECENT_LEGEND}.", "quiet")]]
    if gone:
        lines.append([Span(f"Left out: {plural(gone, 'deleted or renamed test')}.", "quiet")])
    _print(lines, console)


def _flaky_rows(rows: Sequence[FlakyTest]) -> list[Spans]:
    header = ["Cost", "Flaky in (95% interval)", "Recent runs", "Backend", "Test"]
    table: list[Sequence[Spans]] = [[[Span(name, "quiet")] for name in header]]
    table += [
        [
            [Span(duration(row.wasted_seconds))],
            [Span(flake_rate(row))],
            [Span(recent_marks(row.recent), "flaky")],
            [Span(target_label(row.backend, row.variant))],
            [Span(row.id, "strong")],
        ]
        for row in rows
    ]
    return _aligned(table)


def _section(section: Section, console: Console) -> Iterator[Spans]:
    for entry in section.entries:
        for position, block in enumerate(entry):
            subordinate = position > 0
            for line in _block(block, console):
                yield [_INDENT, _INDENT, *line] if subordinate else [_INDENT, *line]
    if section.total > len(section.entries):
        yield [_INDENT, Span(f"{section.left_out(len(section.entries))}.", "quiet")]


def _block(block: Block, console: Console) -> Sequence[Spans]:
    match block:
        case Line(spans):
            return [[*map(bracketed, spans)]]
        case Listing(text):
            return [[Span(line.expandtabs())] for line in printable(text).splitlines()]
        case Command(text):
            return [[Span(inert_command(text, console.encoding), "command")]]
        case Table():
            return _table(block, console.width - len(_INDENT.text))
        case Folded(blocks=blocks, urgent=urgent):
            return [[_BAR, *line] for each in blocks if urgent for line in _block(each, console)]


def _table(table: Table, width: int) -> list[Spans]:
    """In columns where they fit, or else one cell a line under each column's name."""
    header: list[Spans] = [[Span(name, "quiet")] for name in table.header]
    lines = _aligned([header, *table.rows])
    if max(map(_width, lines)) <= width:
        return lines
    lines = []
    for column, name in enumerate(header[1:], 1):
        cells = _aligned([[row[0], row[column]] for row in table.rows if row[column]])
        lines += [name, *([_INDENT, *line] for line in cells)]
    return lines


def _aligned(rows: Sequence[Sequence[Spans]]) -> list[Spans]:
    widths = [max(map(_width, column)) + _GUTTER for column in zip(*rows, strict=True)]
    lines: list[Spans] = []
    for *cells, last in rows:
        padded = (
            [*cell, Span(" " * (width - _width(cell)))]
            for cell, width in zip(cells, widths, strict=False)
        )
        lines.append([*(span for cell in padded for span in cell), *last])
    return lines


def _width(spans: Spans) -> int:
    from rich.cells import cell_len

    return sum(cell_len(one_line(span.text)) for span in spans)


def _print(lines: Sequence[Spans], console: Console) -> None:
    from rich.text import Text

    shown = []
    for spans in lines:
        texts = [escaped(one_line(s.text), console.encoding) for s in spans]
        line = Text.assemble(*zip(texts, (_STYLES.get(s.style, "") for s in spans), strict=True))
        # The whole line is judged, since `::` or `##[` could lie across two spans.
        safe = inert(line.plain)
        shown.append(line if safe == line.plain else Text(safe))
    console.print(Text("\n").join(shown), soft_wrap=True)
