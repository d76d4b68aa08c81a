"""report.html: one file that loads nothing from outside."""

import html
from collections.abc import Iterator

from modtests_ci.records.summary import Summary
from modtests_ci.report.markdown import render_markdown


def render_page(summary: Summary) -> Iterator[bytes]:
    text = b"".join(render_markdown(summary)).decode()
    yield f"<!doctype html><meta charset=utf-8><pre>{html.escape(text)}</pre>".encode()
