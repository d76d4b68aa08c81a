"""One <testcase> element, as attempts."""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from junitparser import junitparser, xunit2

from modtests_ci.merge.inputs.junit.stream import Element, local_name
from modtests_ci.records.journal import Attempt, AttemptOutcome
from modtests_ci.records.summary import OWN_PROPERTY, Properties
from modtests_ci.text import excerpt

MAX_MESSAGE = 64_000
"""Characters kept of one attempt's message and output: its start and its end."""
_clip = functools.partial(excerpt, limit=MAX_MESSAGE - 100)

_STATUSES: dict[str, AttemptOutcome] = {
    **dict.fromkeys(("notrun", "disabled", "skipped", "ignored", "pending"), "skipped"),
    **dict.fromkeys(("fail", "failed", "failure"), "failed"),
    "error": "error",
}
_ENTRIES: dict[str, Any] = xunit2.TestCase.ITER_TYPES
_FAILURES = (junitparser.Failure, junitparser.Error)
_NO_RESULTS = frozenset({"system-out", "system-err", "properties", "time"})
_MAX_SECONDS = 1e9
_PYTEST_TEARDOWN = "failed on teardown with "
_EXCEPTION = re.compile(r"[\w.$]+(Error|Exception|Failure)")


def read_attempts(case: Element, host: str) -> tuple[Attempt, ...]:
    """Oldest first. The last is the testcase's own result."""
    time = case.get("time")
    if len(case):
        if time is None:
            time = case.findtext("{*}time")
        if not _NO_RESULTS.issuperset([child.tag for child in case]):
            return _with_results(case, time, host)
    # A junitparser object costs several times what parsing the element did, so a testcase that
    # has no result in it is read directly.
    return _without_results(case.get("status"), time, host)


def properties(holder: Element | None) -> Iterator[tuple[str, str]]:
    """Of a <properties> element. A value may also be its property's text."""
    for each in () if holder is None else holder.iterchildren("{*}property"):
        yield each.get("name", ""), each.get("value", each.text or "")


def users_properties(holder: Element | None) -> Properties:
    return tuple((k, _clip(v)) for k, v in properties(holder) if not k.startswith(OWN_PROPERTY))


def parse_seconds(text: str | None) -> float:
    """Takes `1,234.56`, `1.234,56` and `0,25` too. What cannot be a duration counts as 0."""
    if not text:
        return 0.0
    try:
        seconds = float(text)
    except ValueError:
        text = "".join(text.split()).removesuffix("s")
        if text.count(",") > 1 or text.rfind(".") > text.rfind(","):
            text = text.replace(",", "")
        elif "," in text:
            text = text.replace(".", "").replace(",", ".")
        try:
            seconds = float(text)
        except ValueError:
            return 0.0
    return seconds if 0.0 <= seconds < _MAX_SECONDS else 0.0


def extend(earlier: tuple[Attempt, ...], later: tuple[Attempt, ...]) -> tuple[Attempt, ...] | None:
    """pytest writes a failed test's failed teardown as a second testcase. It is one attempt."""
    first, second = earlier[-1], later[-1]
    if not (first.outcome == "failed" and second.message.startswith(_PYTEST_TEARDOWN)):
        return None
    message = _clip(f"{first.message}\n\n{second.message}")
    return (
        *earlier[:-1],
        msgspec.structs.replace(first, seconds=first.seconds + second.seconds, message=message),
    )


def describe(result: junitparser.Result, *more: str | None) -> str:
    """The error's line first, then its text, and then `more`."""
    message, kind = (result.message or "").strip(), result.type or ""
    body = _joined((result.text, *more), "\n")
    if message and not body.startswith(message.partition("\n")[0]):
        if _EXCEPTION.fullmatch(kind) and kind.rpartition(".")[2] not in message:
            message = f"{kind}: {message}"
        return _clip(f"{message}\n{body}".rstrip())
    return _clip(body or kind)


@functools.lru_cache(maxsize=16_384)  # Times are rounded, so most tests can share their record.
def _without_results(status: str | None, time: str | None, host: str) -> tuple[Attempt, ...]:
    if status and (outcome := _STATUSES.get(status.casefold())):
        return (Attempt(outcome, parse_seconds(time), f"status: {status}", "", host),)
    return (Attempt("passed", parse_seconds(time), "", "", host),)


def _with_results(element: Element, time: str | None, host: str) -> tuple[Attempt, ...]:
    if element.tag != "testcase":
        for each in element.iter("*"):  # junitparser knows no namespaces.
            each.tag = local_name(each)
    entries = [_ENTRIES[child.tag].fromelem(child) for child in element if child.tag in _ENTRIES]
    earlier = [_interim(each, host) for each in entries if isinstance(each, xunit2.InterimResult)]
    if failures := [each for each in entries if isinstance(each, _FAILURES)]:
        outcome = max(map(_failure_kind, failures), key=lambda kind: kind != "failed")
        output = [each.text for each in entries if isinstance(each, junitparser.System)]
        message = _clip(_joined([*map(describe, failures), *output], "\n\n"))
        return (*earlier, Attempt(outcome, parse_seconds(time), message, "", host))
    for skip in entries:
        if isinstance(skip, junitparser.Skipped):
            outcome = "xfailed" if skip.type in ("pytest.xfail", "xfailed") else "skipped"
            reason = _clip((skip.message or skip.text or "").strip())
            return (*earlier, Attempt(outcome, parse_seconds(time), reason, "", host))
    if any(isinstance(each, xunit2.RerunFailure | xunit2.RerunError) for each in entries):
        return tuple(earlier)  # Surefire's reruns are those of a test that never passed.
    return (*earlier, *_without_results(element.get("status"), time, host))


def _joined(texts: Iterable[str | None], separator: str) -> str:
    return separator.join(filter(None, (text and text.strip() for text in texts)))


def _interim(result: xunit2.InterimResult, host: str) -> Attempt:
    message = describe(result, result.stack_trace, result.system_out, result.system_err)
    seconds = parse_seconds(result._elem.get("time"))
    return Attempt(_failure_kind(result), seconds, message, "", host)


def _failure_kind(result: junitparser.Result) -> AttemptOutcome:
    if result.type in ("crashed", "timeout"):
        return "crashed" if result.type == "crashed" else "timeout"
    errors = junitparser.Error | xunit2.FlakyError | xunit2.RerunError
    return "error" if isinstance(result, errors) else "failed"
