"""junit.xml: one testcase a test, in Surefire's dialect, with properties for the rest.

The XML is written as text: building elements would take longer than all the rest of a merge.
"""

import functools
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from modtests_ci.records.formats import FORMAT
from modtests_ci.records.journal import Attempt
from modtests_ci.records.summary import OWN_PROPERTY, Error, Result, ShardRun, Summary
from modtests_ci.text import clip, excerpt, one_line, printable
from modtests_ci.wording import target_name

_CASES_PER_CHUNK = 1_000
_MESSAGE_ATTRIBUTE_LIMIT = 1_000
# libxml2, behind most readers, refuses a text of more than 10 MB.
_TEXT_LIMIT = 1_000_000
_IN_ATTRIBUTE = str.maketrans({'"': "&quot;", "\n": "&#10;", "\t": "&#9;"})
# JUnit has no element for these, so a property names them.
_OWN_OUTCOMES = frozenset({"flaky", "xfailed", "quarantined", "missing"})


class _Totals(NamedTuple):
    tests: int = 0
    failures: int = 0
    errors: int = 0
    skipped: int = 0
    time: float = 0.0


def render_junit(summary: Summary) -> Iterator[bytes]:
    suites: defaultdict[tuple[str, str, str], list[Result]] = defaultdict(list)
    for test in summary.tests:
        suites[test.backend, test.variant, test.shard].append(test)
    totals = {key: _totals(tests) for key, tests in suites.items()}
    errors = _errors(summary)
    error_totals = _Totals(tests=len(errors), errors=len(errors))
    shards = {(shard.backend, shard.variant, shard.id): shard for shard in summary.shards}

    yield b'<?xml version="1.0" encoding="utf-8"?>\n'
    yield f'<testsuites name="modtests"{_counted(*totals.values(), error_totals)}>\n'.encode()
    for key, tests in suites.items():
        backend, variant, shard = key
        name = target_name(shard or backend, variant)
        details = _counted(totals[key]) + _origin(shards.get(key))
        recorded = {p: None for test in tests for a in test.attempts for p in a.suite_properties}
        labels = {"backend": backend, "variant": variant, "shard": shard, "scope": summary.scope}
        if any(each.backend == backend for each in summary.device_use):
            unused = (a.seconds for t in tests if t.used_device is False for a in t.attempts)
            labels["unused-device-minutes"] = f"{sum(unused) / 60:.4f}"
        yield _open_suite(name, details, recorded, **labels)
        # Other tools know a test by classname and name, so the classname tells backends apart.
        classname = _attribute(target_name(backend, variant))
        for start in range(0, len(tests), _CASES_PER_CHUNK):
            chunk = tests[start : start + _CASES_PER_CHUNK]
            yield "".join([_testcase(test, classname) for test in chunk]).encode()
        yield b"</testsuite>\n"
    if errors or not suites:
        yield _open_suite("outside the tests", _counted(error_totals), (), scope=summary.scope)
        for number, error in enumerate(errors, 1):
            yield _error_case(number, error).encode()
        yield b"</testsuite>\n"
    yield b"</testsuites>\n"


def _errors(summary: Summary) -> Sequence[Error]:
    """At least one, if a run that did not pass would otherwise look green to other tools."""
    counts = summary.counts
    if summary.verdict == "passed" or summary.errors or counts.failed or counts.missing:
        return summary.errors
    return [Error("", f"The verdict is {summary.verdict}: see summary.md.", summary.verdict)]


def _totals(tests: Sequence[Result]) -> _Totals:
    outcomes = Counter([test.outcome for test in tests])
    errors = sum(_is_error(_failures(test)[-1]) for test in tests if test.outcome == "failed")
    return _Totals(
        tests=len(tests),
        failures=outcomes["failed"] - errors,
        errors=errors + outcomes["missing"],
        skipped=outcomes["skipped"] + outcomes["xfailed"] + outcomes["quarantined"],
        time=sum([test.attempts[-1].seconds for test in tests if test.attempts]),
    )


def _counted(*parts: _Totals) -> str:
    tests, failures, errors, skipped, time = map(sum, zip(*parts, strict=True))
    return (
        f' tests="{tests}" failures="{failures}" errors="{errors}" skipped="{skipped}"'
        f' time="{time:.3f}"'
    )


def _origin(shard: ShardRun | None) -> str:
    if shard is None or not shard.started:
        return ""
    started = datetime.fromtimestamp(shard.started, UTC).isoformat(timespec="seconds")
    return f' timestamp="{started}" hostname="{_attribute(shard.environment.host)}"'


def _open_suite(
    name: str, details: str, recorded: Iterable[tuple[str, str]], **labels: str
) -> bytes:
    listed = _properties({"format": str(FORMAT), **labels}.items()) + _recorded(recorded)
    return (
        f'<testsuite name="{_attribute(name)}"{details}>\n<properties>{listed}</properties>\n'
    ).encode()


def _testcase(test: Result, classname: str) -> str:
    seconds = test.attempts[-1].seconds if test.attempts else 0
    start = f'<testcase classname="{classname}" name="{_attribute(test.id)}" time="{seconds:.3f}"'
    properties = "".join(map(_axis_property, test.axes.items())) if test.axes else ""
    elements = ""
    if test.properties:
        properties = _recorded(test.attempts[-1].properties) + properties
    if not test.id.isprintable():
        properties += _properties([("id", json.dumps(test.id))])
    if test.missing_operators:
        properties += _properties([("missing-operators", " ".join(test.missing_operators))])
    if test.attempts and test.attempts[-1].used_device is not None:
        properties += _device_properties(test.attempts[-1])
    if test.outcome != "passed":
        outcome = test.outcome if test.outcome in _OWN_OUTCOMES else ""
        properties += _properties(
            [("outcome", outcome), ("reason", test.reason), ("command", test.command)]
        )
        elements = _outcome_elements(test)
    if properties:
        return f"{start}><properties>{properties}</properties>{elements}</testcase>\n"
    return f"{start}>{elements}</testcase>\n" if elements else f"{start}/>\n"


def _outcome_elements(test: Result) -> str:
    if test.outcome == "failed":
        *earlier, last = _failures(test)
        tag = "error" if _is_error(last) else "failure"
        return _element(tag, last.outcome, last.message) + _interim("rerun", earlier)
    failures = [attempt for attempt in test.attempts if attempt.failed]
    if test.outcome == "flaky":
        return _interim("flaky", failures)
    if test.outcome == "missing":
        final = _element("error", "missing", f"No result. {test.reason}".strip())
    elif test.outcome == "quarantined":
        final = _element("skipped", "quarantined", f"Quarantined. {test.reason}".strip())
    else:
        final = _element(
            "skipped", test.outcome, test.attempts[-1].message if test.attempts else ""
        )
    return final + _interim("rerun", failures)


def _failures(test: Result) -> list[Attempt]:
    """Of a failed test: never none, since a testcase without one would read as a pass."""
    return [attempt for attempt in test.attempts if attempt.failed] or [
        Attempt("failed", 0.0, test.reason)
    ]


def _is_error(attempt: Attempt) -> bool:
    return attempt.outcome != "failed"


def _element(tag: str, kind: str, message: str) -> str:
    return f"<{tag}{_described(kind, message)}>{_text(message)}</{tag}>"


def _interim(prefix: str, attempts: Iterable[Attempt]) -> str:
    elements = ""
    for attempt in attempts:
        tag = prefix + ("Error" if _is_error(attempt) else "Failure")
        elements += (
            f'<{tag}{_described(attempt.outcome, attempt.message)} time="{attempt.seconds:.3f}">'
            f"<stackTrace>{_text(attempt.message)}</stackTrace></{tag}>"
        )
    return elements


def _described(kind: str, message: str) -> str:
    headline = clip(message.partition("\n")[0].rstrip("\r"), _MESSAGE_ATTRIBUTE_LIMIT)
    return f' type="{kind}" message="{_attribute(headline)}"'


def _error_case(number: int, error: Error) -> str:
    name = _attribute(f"error {number} in {error.shard}" if error.shard else f"error {number}")
    properties = _properties([("outcome", f"error-{error.verdict}"), ("shard", error.shard)])
    return (
        f'<testcase classname="modtests" name="{name}" time="0">'
        f"<properties>{properties}</properties>"
        f"{_element('error', error.verdict, error.message)}</testcase>\n"
    )


def _device_properties(attempt: Attempt) -> str:
    peak = "" if attempt.peak_bytes is None else str(attempt.peak_bytes)
    return _properties([("used-device", str(attempt.used_device).lower()), ("peak-bytes", peak)])


@functools.lru_cache(maxsize=4096)
def _axis_property(axis: tuple[str, str]) -> str:
    return _properties([(f"axis.{axis[0]}", axis[1])])


def _properties(properties: Iterable[tuple[str, str]]) -> str:
    return "".join(
        f'<property name="{OWN_PROPERTY}{_attribute(name)}" value="{_attribute(value)}"/>'
        for name, value in properties
        if value
    )


def _recorded(properties: Iterable[tuple[str, str]]) -> str:
    """A test's own, as pytest writes them. None may pass for one of ours."""
    return "".join(
        f'<property name="{_attribute(f"_{name}" if name.startswith(OWN_PROPERTY) else name)}"'
        f' value="{_text(value).translate(_IN_ATTRIBUTE)}"/>'
        for name, value in properties
    )


def _attribute(text: str) -> str:
    return one_line(text).replace("&", "&amp;").replace("<", "&lt;").replace('"', "&quot;")


def _text(text: str) -> str:
    text = excerpt(printable(text), _TEXT_LIMIT)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
