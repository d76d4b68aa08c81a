"""The few kinds of block that a summary is made of. Their text is raw: each view escapes it."""

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlencode

from modtests_ci.wording import plural


class Span(NamedTuple):
    text: str
    style: str = ""
    """`code`, `error`, `strong`, `quiet`, `caveat`, `new`, `known`, `blocked`, an outcome or a
    verdict."""
    link: str = ""
    """The place in report.html that shows more."""


Spans = Sequence[Span]


def link(**filters: object) -> str:
    """To the tests that report.html lists under these filters."""
    return "#" + urlencode(filters, errors="replace")


def bracketed(span: Span) -> Span:
    """For a view that has no badges."""
    return span._replace(text=f"[{span.text}]") if span.style in ("new", "known") else span


class Line(NamedTuple):
    spans: Spans
    recent: str = ""
    """The history of the test that it names, for a view that can draw one."""


class Listing(NamedTuple):
    """Text whose lines and spacing matter."""

    text: str


class Command(NamedTuple):
    text: str


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Spans]]


class Folded(NamedTuple):
    """Detail for those who ask. A terminal, which cannot fold, shows it only if `urgent`."""

    title: str
    blocks: Sequence["Block"]
    link: str = ""
    """The place in report.html that stands in for the blocks."""
    urgent: bool = False


Block = Line | Listing | Command | Table | Folded

Entry = Sequence[Block]
"""One item of a section, to be shown whole or not at all."""


class Section(NamedTuple):
    title: str
    entries: Sequence[Entry]
    """The first of `total`."""
    total: int
    noun: str

    def left_out(self, shown: int) -> str:
        return f"Left out: {plural(self.total - shown, self.noun)}"
