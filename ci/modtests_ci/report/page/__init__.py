"""report.html: one file that loads nothing from outside.

The first screen is plain HTML, so it shows at once, and also where scripts are forbidden. Scripts
draw the heat map, the list and the timeline from the records that `data` packs.
"""

import base64
import hashlib
from collections.abc import Iterator
from pathlib import Path

from modtests_ci.report import outline
from modtests_ci.report.changes import time_section
from modtests_ci.report.digest import Digest
from modtests_ci.report.page.data import packed_records
from modtests_ci.report.phrases import tally
from modtests_ci.report.support import backend_sections
from modtests_ci.text import inert_command, printable
from modtests_ci.wording import plural

_ASSETS = Path(__file__).with_name("assets")
_ENTRIES = 100
_ROWS = 1_000
_STYLES = ("theme.css", "layout.css", "topics.css", "heatmap.css", "tests.css", "timeline.css")
# They share one scope, so each may use what those before it declare.
_SCRIPTS = (
    "dom.js",
    "theme.js",
    "records.js",
    "view.js",
    "heatmap.js",
    "list.js",
    "detail.js",
    "timeline.js",
    "main.js",
)


def render_page(digest: Digest) -> Iterator[bytes]:
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(inert_command=inert_command, kind=lambda block: type(block).__name__)
    templates.globals.update(plural=plural)
    style, script = _joined(_STYLES), _joined(_SCRIPTS)
    parts = templates.get_template("page.html").generate(
        summary=digest.summary,
        digest=digest,
        tally=tally,
        preamble=outline.preamble(digest),
        topics=outline.topics(digest, _ENTRIES),
        backends=[
            *backend_sections(digest.summary, _ROWS),
            *outline.device_use(digest),
            *time_section(digest.summary.time_by_file, _ENTRIES),
        ],
        shards=outline.shards(digest),
        records=packed_records(digest),
        style=style,
        script=script,
        policy=_policy(style, script),
    )
    return (part.encode() for part in parts)


def _joined(names: tuple[str, ...]) -> str:
    return "\n".join((_ASSETS / name).read_text(encoding="utf-8") for name in names)


def _policy(style: str, script: str) -> str:
    """The browser is to use this style and this script, and to run or fetch nothing else."""
    return (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
