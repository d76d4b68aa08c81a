"""The records inside report.html: slices of JSON, each deflated and in base64.

Base64 cannot close a script element, whatever a test says. The page unpacks every slice of tests
as it opens, and details only to show a test or to search, so tracebacks cost no time before that.
"""

import base64
import zlib
from collections.abc import Iterator

from modtests_ci.records.summary import Result
from modtests_ci.report.digest import Digest
from modtests_ci.report.phrases import OUTCOMES, explanation_phrase, track_record_phrase
from modtests_ci.report.summary_json import to_json
from modtests_ci.text import clip, inert_command
from modtests_ci.wording import describe, first_line

_SLICE = 2_000
_HEADLINE_LIMIT = 200
_OMISSIONS = (
    "advisories",
    "skips",
    "unchecked",
    "excused",
    "baselined",
    "missing_operators",
    "chosen",
)


def packed_records(digest: Digest) -> Iterator[tuple[str, str]]:
    """Each slice with its kind: `run`, `tests` or `details`."""
    summary = digest.summary
    advised = {index for group in summary.advisories for index in group.members}
    lists = {"": summary.groups} | {f"{name}-": getattr(summary, name) for name in _OMISSIONS}
    run = {
        "slice": _SLICE,
        "outcomes": OUTCOMES,
        "environments": [(*key, label) for key, label in digest.grid.targets.items()],
        "dtypes": list(digest.grid.dtypes.items()),
        "groups": {
            f"{prefix}{number}": {"title": group.title, "members": group.members}
            for prefix, groups in lists.items()
            for number, group in enumerate(groups)
        },
        "advisories": {"title": digest.advisories, "members": sorted(advised)},
        "shards": summary.shards,
    }
    yield "run", _pack(run)
    for start in range(0, len(summary.tests), _SLICE):
        tests = summary.tests[start : start + _SLICE]
        details = [None if _is_terse(test) else _details(test) for test in tests]
        yield "tests", _pack([_brief(t) if d else t for t, d in zip(tests, details, strict=True)])
        yield "details", _pack(details)


def _is_terse(test: Result) -> bool:
    """It has nothing to tell, so its record is packed as it is, which is much quicker."""
    if test.outcome in ("passed", "skipped"):
        return not (test.track_record or (test.attempts and test.attempts[-1].findings))
    return test.outcome == "missing"


def _brief(test: Result) -> dict[str, object]:
    """The fields that the list, the heat map and the timeline use."""
    headline = next((each.headline for each in reversed(test.attempts) if each.message), "")
    if test.outcome == "passed":
        headline = next((first_line(f) for f in test.findings if f.kind == "advisory"), "")
    return {
        "id": test.id,
        "backend": test.backend,
        "variant": test.variant,
        "shard": test.shard,
        "outcome": test.outcome,
        "axes": test.axes,
        "attempts": [
            {"outcome": a.outcome, "seconds": a.seconds, "worker": a.worker, "started": a.started}
            for a in test.attempts
        ],
        "reason": test.reason,
        "missing_operators": test.missing_operators,
        "headline": clip(headline, _HEADLINE_LIMIT),
        "history": test.track_record and test.track_record.status,
        "recent": test.track_record and test.track_record.recent,
    }


def _details(test: Result) -> dict[str, object]:
    cause = test.explanation
    return {
        "attempts": test.attempts,
        "findings": [
            {"kind": each.kind, "case": each.case, "text": describe(each), "script": each.script}
            for each in test.findings
            if each.script or each.kind != "failure"  # The attempt's message tells of a failure.
        ],
        "command": test.command and inert_command(test.command),
        "history": test.track_record and track_record_phrase(test.track_record),
        "cause": cause and f"It {explanation_phrase(cause)}. {cause.evidence}",
    }


def _pack(value: object) -> str:
    return base64.b64encode(zlib.compress(to_json(value), level=1)).decode()
