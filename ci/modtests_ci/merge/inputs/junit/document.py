"""One JUnit file: its tests with their attempts, and what it says went wrong around them."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from junitparser import junitparser

from modtests_ci.merge.inputs.junit import cases, own, stream
from modtests_ci.merge.inputs.junit.stream import Element
from modtests_ci.merge.parts import incomplete
from modtests_ci.records.journal import Attempt
from modtests_ci.records.summary import Error, Properties, Result

NAMELESS = "nameless test "

Class = tuple[tuple[str, ...], str, str]
"""The names of the enclosing suites, the classname, and the source file or package, if given."""
Tests = dict[str, tuple[Attempt, ...]]


@dataclass(slots=True)
class Document:
    classes: dict[Class, Tests] = field(default_factory=dict)
    """Another producer's tests."""
    results: list[Result] = field(default_factory=list)
    """Our own."""
    errors: list[Error] = field(default_factory=list)
    scope: str = ""


def read_document(path: Path) -> Document:
    """What precedes a fault in the file is kept, and the fault is one of its errors."""
    reader = _Reader(path)
    try:
        reader.read()
    except stream.FAULTS as fault:
        reader.document.errors.append(incomplete(stream.unreadable(path, fault)))
    reader.join_repeats()
    return reader.document


class _Reader:
    def __init__(self, path: Path) -> None:
        self.document = Document()
        self._path = path
        self._repeats: dict[tuple[Class, str], list[tuple[Attempt, ...]]] = {}
        self._filled: set[Element] = set()
        """The open suites that have a testcase, at any depth."""
        self._explained: set[Element] = set()
        """Those within which an error was reported."""
        self._lines: dict[tuple[Class, str], str] = {}
        self._nameless = 0
        # Of the suite that the last testcase lay in:
        self._suites: tuple[str, ...] = ()
        self._host = self._source = ""
        self._suite_properties: Properties = ()
        """Until a testcase has taken them."""
        self._labels: dict[str, str] | None = None

    def read(self) -> None:
        suite = previous = None
        with stream.elements(self._path) as elements:
            for _, element in elements:
                if not element.tag.endswith("testcase"):
                    self._close_suite(element)
                    suite = previous = None
                    continue
                parent = element.getparent()
                if parent is not suite:
                    suite = parent
                    self._enter(element)
                elif parent is not None and previous is not None:
                    parent.remove(previous)  # The parser still holds on to the current one.
                previous = element
                self._add(element)

    def join_repeats(self) -> None:
        """Repeats of a test are its attempts, in order."""
        for (key, name), repeats in self._repeats.items():
            tests = self.document.classes[key]
            parts = [tests[name]]
            for attempts in repeats:
                joined = cases.extend(parts[-1], attempts)
                parts[-1:] = [joined] if joined else [parts[-1], attempts]
            tests[name] = tuple(attempt for part in parts for attempt in part)

    def _enter(self, case: Element) -> None:
        *chain, _ = stream.enclosing(case)
        self._filled.update(chain)
        self._suites = _suite_names(chain)
        self._host = _innermost(chain, "hostname")
        self._source = _innermost(chain, "file", "filepath", "package")
        self._suite_properties = tuple(
            p for each in chain for p in cases.users_properties(stream.leading_properties(each))
        )
        self._labels = own.suite_labels(chain[-1], self._path)
        if self._labels and self._labels.get("scope"):
            self.document.scope = self._labels["scope"]

    def _add(self, case: Element) -> None:
        if self._labels is not None:
            match own.read_case(case, self._labels):
                case Error() as error:
                    self.document.errors.append(error)
                case result:
                    attempts = self._with_properties(result.attempts, case)
                    result = msgspec.structs.replace(result, attempts=attempts)
                    self.document.results.append(result)
            return
        name = case.get("name") or self._name_for(case)
        if name is None:
            return
        key = self._suites, case.get("classname", ""), case.get("file") or self._source
        if (line := case.get("line")) and self._lines.setdefault((key, name), line) != line:
            name = f"{name} (line {line})"
        tests = self.document.classes.get(key)
        if tests is None:
            tests = self.document.classes[key] = {}
        attempts = cases.read_attempts(case, self._host)
        if len(case) or self._suite_properties:
            attempts = self._with_properties(attempts, case)
        if name in tests:
            self._repeats.setdefault((key, name), []).append(attempts)
        else:
            tests[name] = attempts

    def _with_properties(self, attempts: tuple[Attempt, ...], case: Element) -> tuple[Attempt, ...]:
        given = cases.users_properties(case.find("{*}properties"))
        if not attempts or not (given or self._suite_properties):
            return attempts
        last = msgspec.structs.replace(
            attempts[-1], properties=given, suite_properties=self._suite_properties
        )
        self._suite_properties = ()
        return (*attempts[:-1], last)

    def _name_for(self, case: Element) -> str | None:
        """A nameless testcase counts alone, unless it is what pytest leaves when interrupted."""
        if case.keys() == ["time"] and not len(case):
            message = f"{self._path} is of a run that was interrupted. Run it to its end."
            self.document.errors.append(incomplete(message))
            return None
        self._nameless += 1
        return f"{NAMELESS}{self._nameless}"

    def _close_suite(self, suite: Element) -> None:
        chain = stream.enclosing(suite)
        name = "::".join(_suite_names(chain))
        where = f"Suite {name} in {self._path}" if name else str(self._path)
        faults = [
            Error("", f"{where} failed outside its tests: {cases.describe(error)}")
            for error in map(
                junitparser.Error.fromelem, suite.iterchildren("{*}error", "{*}failure")
            )
        ]
        if not faults and suite not in self._filled and suite not in self._explained:
            faults = _unbacked_claims(suite, where)
        if faults:
            self.document.errors += faults
            self._explained.update(chain)
        self._filled.discard(suite)
        suite.clear()


def _innermost(chain: list[Element], *attributes: str) -> str:
    return next((value for each in chain[::-1] for a in attributes if (value := each.get(a))), "")


def _suite_names(chain: list[Element]) -> tuple[str, ...]:
    return tuple(each.get("name", "") for each in chain if stream.local_name(each) == "testsuite")


def _unbacked_claims(suite: Element, where: str) -> list[Error]:
    """A header's counts are never trusted, but one without any testcase tells of a loss."""

    def claimed(*names: str) -> int:
        texts = (suite.get(name, "").strip() for name in names)
        return sum(int(text[:18]) for text in texts if text.isdecimal())

    if claimed("failures", "errors"):
        return [Error("", f"{where} claims failures, and has no testcase.")]
    if claimed("tests") > claimed("skipped", "skips", "disabled", "ignored"):
        return [incomplete(f"{where} claims tests, and has no testcase. Write it again.")]
    return []
