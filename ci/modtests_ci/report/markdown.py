"""summary.md, in GitHub's Markdown and within GitHub's limit."""

import itertools
import re
from collections.abc import Iterator, Sequence

from modtests_ci.records.changes import Changes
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
from modtests_ci.report.digest import Digest
from modtests_ci.report.support import backend_sections
from modtests_ci.text import clip, inert_command, one_line, printable
from modtests_ci.wording import plural

SIZE_LIMIT = 2**20 - 1024
"""In bytes. GitHub drops a step summary of more than 1 MiB, and does not fail the step."""

_ENTRIES = 50
_OPEN_ENTRIES = 5
_ROWS = 300
_BRIEF_ENTRIES = 10
# For a section's heading, its fold, and the line on what is left out.
_SECTION_FRAME_SIZE = 250
_SIGNS = {"passed": "✅", "failed": "❌", "incomplete": "⚠️"}
_LOUD = frozenset(
    {"strong", "new", "caveat", "failed", "blocked", "missing", "incomplete", "flaky"}
)
# Besides Markdown's own: HTML, entities, tables, maths, references, emoji and bare links.
_MARKUP = re.compile(r"[\\`*_\[\]<>&|~$#@]|:(?=[\w/+-])|(?<=www)\.", re.IGNORECASE)
# GitHub finds mentions and references in the rendered text, after it has dropped the backslashes.
# Only code is spared.
_REFERENCE = re.compile(
    r"((?:@\w[\w/-]*|#\d+|\bGH-\d+|/(?:issues|pull|discussions)/\d+)+)", re.IGNORECASE
)
_BLOCK_START = re.compile(r"^(\d*)(?=[-+=.)])")


def render_markdown(digest: Digest) -> Iterator[bytes]:
    yield markdown(digest, SIZE_LIMIT)


def markdown(digest: Digest, size: int) -> bytes:
    """The totals, then as much of each section as fits into `size` bytes."""
    verdict = digest.summary.verdict
    lines = [f"## {_SIGNS[verdict]} modtests: {verdict}", _spans(outline.totals(digest))]
    if digest.context:
        lines[-1] += f" ({_prose(clip(digest.context, 300))})"
    head = _paragraphs([*lines, *map(_block, outline.preamble(digest))])

    sections = outline.sections(digest, _ENTRIES, backend_sections(digest.summary, _ROWS))
    return _document(head, sections, size, "See report.html.")


def brief_markdown(digest: Digest, label: str, size: int) -> str:
    """For a comment: the totals and what a reviewer must act on, in about `size` bytes."""
    totals = _spans([Span(f"{clip(label, 200)}:", "strong"), Span(" "), *outline.totals(digest)])
    lines = [f"{_SIGNS[digest.summary.verdict]} {totals}", *map(_block, outline.preamble(digest))]
    sections = outline.topics(digest, _BRIEF_ENTRIES, only_urgent=True) if size else []
    whole = _document(_paragraphs(lines), sections, SIZE_LIMIT, "See report.html.")
    if len(whole) <= size:
        return whole.decode()
    lean = [s._replace(entries=[*map(_without_tracebacks, s.entries)]) for s in sections]
    return _document(_paragraphs(lines), lean, size, "See report.html.").decode()


def _without_tracebacks(entry: Sequence[Block]) -> list[Block]:
    return [b for b in entry if not (isinstance(b, Folded) and isinstance(b.blocks[0], Listing))]


def comparison_markdown(found: Sequence[Changes], caveats: Sequence[str]) -> bytes:
    lines = ["## modtests compare", f"From old to new: {_spans(changes.tally(found))}."]
    head = _paragraphs([*lines, *map(_block, changes.comparison_preamble(found, caveats))])
    sections = changes.comparison_sections(found, _ROWS)
    return _document(head, sections, SIZE_LIMIT, "`--json` lists every test.")


def _document(head: bytes, sections: Sequence[Section], size: int, elsewhere: str) -> bytes:
    entries = [[_paragraphs([*map(_block, entry)]) for entry in each.entries] for each in sections]
    room = size - len(head) - _SECTION_FRAME_SIZE * len(sections)
    shares = _share([sum(map(len, each)) for each in entries], room)
    return head + b"".join(map(_section, sections, entries, shares, itertools.repeat(elsewhere)))


def _share(wants: Sequence[int], room: int) -> list[int]:
    """Small sections get all that they want, and large ones split the rest."""
    shares = [0] * len(wants)
    for served, index in enumerate(sorted(range(len(wants)), key=wants.__getitem__)):
        shares[index] = min(wants[index], room // (len(wants) - served))
        room -= shares[index]
    return shares


def _section(section: Section, entries: Sequence[bytes], room: int, elsewhere: str) -> bytes:
    shown = []
    for entry in entries:
        if len(entry) <= room:
            shown.append(entry)
            room -= len(entry)
    text = _paragraphs([f"### {section.title}"]) + b"".join(shown[:_OPEN_ENTRIES])
    if rest := shown[_OPEN_ENTRIES:]:
        title = plural(len(rest), f"more {section.noun}")
        text += _paragraphs([_fold(title, b"".join(rest).decode().rstrip())])
    if len(shown) < section.total:
        text += _paragraphs([f"_{section.left_out(len(shown))}. {elsewhere}_"])
    return text


def _fold(title: str, body: str) -> str:
    return body and f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _paragraphs(paragraphs: Sequence[str]) -> bytes:
    return "".join(f"{paragraph}\n\n" for paragraph in paragraphs if paragraph).encode()


def _block(block: Block) -> str:
    match block:
        case Line(spans):
            return _BLOCK_START.sub(r"\1\\", _spans(spans).strip())
        case Listing(text):
            return _fenced(printable(text).rstrip("\n"), "text")
        case Command(text):
            return _fenced(inert_command(text), "sh")
        case Table(header, rows):
            cells = [[*map(_prose, header)], ["---"] * len(header)]
            cells += [[*map(_spans, row)] for row in rows]
            return "\n".join(f"| {' | '.join(row)} |" for row in cells)
        case Folded(title, blocks):
            return _fold(title, "\n\n".join(map(_block, blocks)))


def _spans(spans: Spans) -> str:
    text = ""
    for piece in (_span(bracketed(span)) for span in spans):
        # Two pieces of code that touch would be read as one.
        text += f"<!-- -->{piece}" if text.endswith("`") and piece.startswith("`") else piece
    return text


def _span(span: Span) -> str:
    if span.style in ("code", "error"):
        text = one_line(span.text)
        ticks = _ticks(text, 1)
        return f"{ticks} {text} {ticks}" if "`" in text else f"{ticks}{text}{ticks}"
    # A tag, since whether ** means bold depends on the characters on either side of it.
    return f"<b>{_prose(span.text)}</b>" if span.style in _LOUD else _prose(span.text)


def _prose(text: str) -> str:
    pieces = enumerate(_REFERENCE.split(one_line(text)))
    return "".join(f"`{each}`" if at % 2 else _MARKUP.sub(r"\\\g<0>", each) for at, each in pieces)


def _fenced(text: str, language: str) -> str:
    fence = _ticks(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def _ticks(text: str, least: int) -> str:
    """More backticks than any run of them in `text`."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
