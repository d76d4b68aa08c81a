"""Whether two failures of a test are one error."""

import re

from msgspec import Struct

from modtests_ci.records.finding import Finding, Raised
from modtests_ci.records.summary import Result
from modtests_ci.signatures import signature
from modtests_ci.text import clip, escaped

_ERROR = re.compile(r"(?:(?P<type>[A-Za-z_][\w.$]*)(?:: |$))?(?P<text>.*)")
_STOPS = {"crashed": "a crash", "timeout": "a timeout"}
_LIMIT = 400


class Cause(Struct, frozen=True, array_like=True):
    """A failure, in words that no seed, machine, line number or axis value changes."""

    errors: tuple[str, ...]
    """From its findings, which JUnit and the journals of the first release lack."""
    line: str
    """From its message. Empty for a cell with findings, whose message each release words anew."""

    def differs_from(self, old: "Cause") -> bool:
        """A cell that has only lost one of several errors has no other cause."""
        if self.errors and old.errors:
            return not set(self.errors) <= set(old.errors)
        return bool(self.line and old.line) and self.line != old.line

    def words(self, beside: "Cause") -> str:
        """An error that the other lacks, if there is one."""
        if self.errors and beside.errors:
            return next((e for e in self.errors if e not in beside.errors), self.errors[0])
        return self.line


def cause_of(test: Result) -> Cause:
    attempt = test.last_failure
    if stop := _STOPS.get(attempt.outcome):
        return Cause((stop,), stop)
    axes = {"device": test.backend} | test.axes

    def signed(finding: Finding) -> str:
        return escaped(clip(signature(finding, axes, test.id), _LIMIT))

    findings = attempt.failures
    errors = tuple(dict.fromkeys(map(signed, findings)))
    headline = attempt.headline.strip()[:_LIMIT]
    if not headline or any(each.check for each in findings):
        return Cause(errors, "")
    return Cause(errors, signed(_finding_in(headline)))


def _finding_in(headline: str) -> Finding:
    found = _ERROR.match(headline)
    assert found  # Each part of the pattern may be empty.
    name = found["type"] or ("AssertionError" if headline.startswith("assert ") else "Error")
    return Finding("failure", raised=(Raised((name,), found["text"]),))
