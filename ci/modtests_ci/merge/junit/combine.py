"""Many JUnit files as runs, in which each test stands once."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import msgspec

from modtests_ci.history.run import Run
from modtests_ci.merge.findings import Findings, gap, note
from modtests_ci.merge.inputs import Found
from modtests_ci.merge.junit import stream
from modtests_ci.merge.junit.document import (
    FAULTS,
    NAMELESS,
    Class,
    Document,
    Tests,
    read_document,
    unreadable,
)
from modtests_ci.records.journal import Attempt
from modtests_ci.records.outcome import decide
from modtests_ci.records.plan import Axes, Revision
from modtests_ci.records.summary import Result
from modtests_ci.wording import listed, plural

_NO_AXES: Axes = {}
_GRAVITY = {"passed": 1, "flaky": 2, "quarantined": 3, "missing": 4, "failed": 5}


def read_junit(
    files: Sequence[Found],
    backend: str,
    variant: str,
    revision: Revision,
    planned: Collection[tuple[str, str]],
) -> Findings:
    """Our own files add nothing for a backend and variant that is `planned`."""
    distinct, findings = _distinct(files)
    foreign, ours = {}, []
    for digest, found in distinct.items():
        document = read_document(found.path)
        lanes = {(result.backend, result.variant) for result in document.results}
        if lanes and lanes <= set(planned):
            continue
        findings += _review(found, document)
        if document.classes:
            foreign[digest] = document.classes
        ours += document.results
    runs = []
    if foreign:
        classes, shared = _join_files(list(foreign.values()))
        results = _results(classes, backend, variant)
        if ours:
            results, ours = _without_copies(results, ours)
        runs.append(Run(backend, variant, results, revision, "", dict.fromkeys(foreign, 0)))
        findings += _repeats(results, shared)
    return findings + Findings(runs=(*_own_runs(ours, planned), *runs))


def _distinct(files: Sequence[Found]) -> tuple[dict[str, Found], Findings]:
    """By digest, so that a file which was uploaded twice is read once."""
    distinct: dict[str, Found] = {}
    errors, others = [], []
    for found in files:
        try:
            distinct.setdefault(stream.digest(found.path), found)
        except FAULTS as fault:
            if found.under and isinstance(fault, stream.OtherKind):
                others.append(str(found.path))
            else:
                errors.append(unreadable(found.path, fault))
    notes = (note(f"Not read, since it is not JUnit XML: {listed(others)}."),) if others else ()
    return distinct, Findings(errors=tuple(errors), notes=notes)


def _review(found: Found, document: Document) -> Findings:
    errors = tuple(document.errors)
    if document.scope and found.under:
        message = f"{found.path} covers {document.scope}, and its plan is not here."
        return Findings(errors=(*errors, gap(f"{message} Copy each shard's whole folder.")))
    if not (errors or document.classes or document.results):
        return Findings(notes=(note(f"{found.path} has no test."),))
    return Findings(errors=errors, scopes=(document.scope,) if document.scope else ())


def _own_runs(results: Sequence[Result], planned: Collection[tuple[str, str]]) -> Iterator[Run]:
    """They are not recorded: history had them when they were first merged."""
    lanes: dict[tuple[str, str], dict[str, Result]] = defaultdict(dict)
    for result in results:
        tests = lanes[result.backend, result.variant]
        other = tests.setdefault(result.id, result)
        if other is not result:
            graver = _graver(other, result)
            attempts = other.attempts + result.attempts
            tests[result.id] = msgspec.structs.replace(graver, attempts=attempts)
    for lane, tests in lanes.items():
        if lane not in planned:
            yield Run(*lane, list(tests.values()), Revision(), "", {})


def _without_copies(
    foreign: Sequence[Result], ours: Sequence[Result]
) -> tuple[list[Result], list[Result]]:
    """A glob may match both another producer's file and our earlier merge of it."""
    tests = {(each.backend, each.variant, each.id): each for each in foreign}
    others = []
    for result in ours:
        if (key := (result.backend, result.variant, result.id)) in tests:
            tests[key] = _graver(tests[key], result)
        else:
            others.append(result)
    return list(tests.values()), others


def _graver(first: Result, second: Result) -> Result:
    return max(first, second, key=lambda each: _GRAVITY.get(each.outcome, 0))


def _join_files(files: Sequence[dict[Class, Tests]]) -> tuple[dict[Class, Tests], int]:
    """All tests, and how many stand in several files.

    Files have no order, so one file's pass never makes up for another's failure.
    """
    joined: dict[Class, Tests] = {}
    later: dict[tuple[Class, str], list[tuple[Attempt, ...]]] = defaultdict(list)
    for number, classes in enumerate(files, start=1):
        for key, tests in classes.items():
            known = joined.setdefault(key, tests)
            if known is tests:
                continue
            for name, attempts in tests.items():
                if name not in known:
                    known[name] = attempts
                elif name.startswith(NAMELESS):
                    known[f"{name} of file {number}"] = attempts
                else:
                    later[key, name].append(attempts)
    for (key, name), parts in later.items():
        ordered = sorted([joined[key][name], *parts], key=lambda p: decide(p) == "failed")
        joined[key][name] = tuple(attempt for part in ordered for attempt in part)
    return joined, len(later)


def _results(classes: dict[Class, Tests], backend: str, variant: str) -> list[Result]:
    results = []
    for (suites, classname), tests in classes.items():
        prefix = _prefix(suites, classname)
        results += [
            Result(prefix + name, backend, variant, "", decide(each), _NO_AXES, each)
            for name, each in tests.items()
        ]
    if len({result.id for result in results}) < len(results):
        return list(_told_apart(results))
    return results


def _prefix(suites: Sequence[str], classname: str) -> str:
    """Leaves out the names that say nothing: a suite named as its class, and pytest's default."""
    names = [name for name in suites if name not in (classname, "pytest")]
    return "".join(f"{name}::" for name in (*names, classname) if name)


def _told_apart(results: Sequence[Result]) -> Iterator[Result]:
    """Different tests can spell one id, as class `a` with `b::c` and class `a::b` with `c` do."""
    taken: set[str] = set()
    for result in results:
        unique, number = result.id, 1
        while unique in taken:
            number += 1
            unique = f"{result.id} ({number})"
        taken.add(unique)
        yield msgspec.structs.replace(result, id=unique)


def _repeats(results: Sequence[Result], shared: int) -> Findings:
    if shared:
        message = (
            f"{plural(shared, 'test')} stood in more than one file. Each is counted once, "
            "and fails if it failed in any of them."
        )
        return Findings(notes=(note(message),))
    quiet = [each.id for each in results if len(each.attempts) > 1 and each.outcome == "passed"]
    message = (
        f"Repeated without a failure, and counted once as passed: {listed(quiet, 3)}. "
        "pytest-rerunfailures writes a flaky test that way."
    )
    return Findings(notes=(note(message),) if quiet else ())
