"""This run's part of a pull request's comment. Another job, which may write there, posts it."""

import json

import msgspec

from modtests_ci.records.summary import Summary
from modtests_ci.report.digest import digest_of
from modtests_ci.report.markdown import brief_markdown
from modtests_ci.report.phrases import target_label
from modtests_ci.wording import listed

COMMENT_FILE = "modtests-comment.json"

_SIZES = (0, 3_000, 8_000, 20_000, 60_000)


def render_comment(summary: Summary, folder: str, job_attempt: int) -> bytes:
    """The text comes in several lengths, since all parts share the room of one comment.

    `folder` is the project's, from the root of the repository.
    """
    # Another part may have tested them, so they are named once all parts are known.
    digest = digest_of(msgspec.structs.replace(summary, untested_backends=()))
    targets = sorted(
        {(each.backend, each.variant) for each in summary.shards} | {*digest.grid.targets}
    )
    label = listed([target_label(*each) for each in targets]) or "tests"
    label += "" if folder == "." else f" in {folder}"
    part = {
        "key": json.dumps([folder, targets, summary.filters]),
        "attempt": job_attempt,
        "verdict": summary.verdict,
        "tested": sorted({backend for backend, _ in targets}),
        "untested": summary.untested_backends,
        "texts": [*dict.fromkeys(brief_markdown(digest, label, size) for size in _SIZES)],
    }
    return json.dumps(part).encode()
