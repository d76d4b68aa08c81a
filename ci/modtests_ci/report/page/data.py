"""The records inside report.html: slices of JSON, each deflated and in base64.

Base64 cannot close a script element, whatever a test says. The page unpacks every slice of tests
as it opens, and a slice of details only to show one of its tests, so tracebacks cost no time.
"""

import base64
import zlib
from collections.abc import Iterator

from msgspec.structs import replace

from modtests_ci.records.summary import Result
from modtests_ci.report.digest import Digest
from modtests_ci.report.summary_json import to_json
from modtests_ci.report.text import clip, inert_command
from modtests_ci.report.wording import OUTCOMES, explanation_phrase, past_phrase

_SLICE = 2_000
_HEADLINE_LIMIT = 200


def packed_records(digest: Digest) -> Iterator[tuple[str, str]]:
    """Each slice with its kind: `run`, `tests` or `details`."""
    summary = digest.summary
    run = {
        "slice": _SLICE,
        "outcomes": OUTCOMES,
        "environments": [(*key, label) for key, label in digest.grid.environments.items()],
        "dtypes": list(digest.grid.dtypes),
        "groups": [{"title": group.title, "members": group.members} for group in summary.groups],
        "shards": summary.shards,
    }
    yield "run", _pack(run)
    for start in range(0, len(summary.tests), _SLICE):
        tests = list(summary.tests[start : start + _SLICE])
        details = {}
        for index, test in enumerate(tests):
            if test.outcome != "passed" and test.attempts:
                tests[index], details[index] = _brief(test), _details(test)
        yield "tests", _pack(tests)
        yield "details", _pack(details)


def _brief(test: Result) -> Result:
    attempts = tuple(
        replace(attempt, message=clip(attempt.headline, _HEADLINE_LIMIT))
        for attempt in test.attempts
    )
    return replace(test, attempts=attempts, command="", explanation=None)


def _details(test: Result) -> dict[str, object]:
    cause = test.explanation
    return {
        "messages": [attempt.message for attempt in test.attempts],
        "command": inert_command(test.command),
        "history": test.past and past_phrase(test.past),
        "cause": cause and f"It {explanation_phrase(cause)}. {cause.evidence}",
    }


def _pack(value: object) -> str:
    return base64.b64encode(zlib.compress(to_json(value), level=1)).decode()
