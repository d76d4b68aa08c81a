"""The records inside report.html: slices of JSON, each deflated and in base64.

Base64 cannot close a script element, whatever a test says. The page unpacks every slice of tests
as it opens, and a slice of details only to show one of its tests, so tracebacks cost no time.
"""

import base64
import zlib
from collections.abc import Iterator

from modtests_ci.records.summary import Result
from modtests_ci.report.digest import Digest
from modtests_ci.report.phrases import OUTCOMES, explanation_phrase, track_record_phrase
from modtests_ci.report.summary_json import to_json
from modtests_ci.text import clip, inert_command

_SLICE = 2_000
_HEADLINE_LIMIT = 200
# Such a test has no message, so its record is packed as it is, which is much quicker.
_TERSE = ("passed", "missing")


def packed_records(digest: Digest) -> Iterator[tuple[str, str]]:
    """Each slice with its kind: `run`, `tests` or `details`."""
    summary = digest.summary
    run = {
        "slice": _SLICE,
        "outcomes": OUTCOMES,
        "environments": [(*key, label) for key, label in digest.grid.targets.items()],
        "dtypes": list(digest.grid.dtypes.items()),
        "groups": [{"title": group.title, "members": group.members} for group in summary.groups],
        "shards": summary.shards,
    }
    yield "run", _pack(run)
    for start in range(0, len(summary.tests), _SLICE):
        tests = summary.tests[start : start + _SLICE]
        yield "tests", _pack([test if test.outcome in _TERSE else _brief(test) for test in tests])
        yield (
            "details",
            _pack([None if test.outcome in _TERSE else _details(test) for test in tests]),
        )


def _brief(test: Result) -> dict[str, object]:
    """The fields that the list, the heat map and the timeline use."""
    telling = next((each for each in reversed(test.attempts) if each.message), None)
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
        "headline": clip(telling.headline, _HEADLINE_LIMIT) if telling else "",
        "history": test.past and test.past.status,
        "recent": test.past and test.past.recent,
    }


def _details(test: Result) -> dict[str, object]:
    cause = test.explanation
    return {
        "attempts": test.attempts,
        "command": inert_command(test.command),
        "history": test.past and track_record_phrase(test.past),
        "cause": cause and f"It {explanation_phrase(cause)}. {cause.evidence}",
    }


def _pack(value: object) -> str:
    return base64.b64encode(zlib.compress(to_json(value), level=1)).decode()
