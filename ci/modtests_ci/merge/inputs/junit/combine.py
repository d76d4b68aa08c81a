"""Many JUnit files as runs, in which each test stands once."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

import msgspec

from modtests_ci.history.run import Run
from modtests_ci.merge.inputs.junit import stream
from modtests_ci.merge.inputs.junit.document import NAMELESS, Class, Document, Tests, read_document
from modtests_ci.merge.inputs.search import InputFile
from modtests_ci.merge.parts import Part, Scope, incomplete
from modtests_ci.records.changes import Extent
from modtests_ci.records.journal import Attempt
from modtests_ci.records.outcome import decide
from modtests_ci.records.plan import Axes, Revision
from modtests_ci.records.summary import Note, Result
from modtests_ci.wording import listed, plural

_NO_AXES: Axes = {}
_GRAVITY = {"passed": 1, "flaky": 2, "quarantined": 3, "missing": 4, "failed": 5}


def read_junit(
    files: Sequence[InputFile],
    backend: str,
    variant: str,
    revision: Revision,
    planned: Collection[tuple[str, str]],
) -> Iterator[Part]:
    """Our own files add nothing for a backend and variant that is `planned`."""
    seen, others = set(), []
    foreign, ours = {}, []
    for found in files:
        try:
            digest = stream.digest(found.path)
        except stream.FAULTS as fault:
            if found.under and isinstance(fault, stream.OtherKind):
                others.append(str(found.path))
            else:
                yield incomplete(stream.unreadable(found.path, fault))
            continue
        if digest in seen:  # It was uploaded twice.
            continue
        seen.add(digest)
        document = read_document(found.path)
        unplanned = [r for r in document.results if (r.backend, r.variant) not in planned]
        if unplanned or not document.results:
            yield from _review(found, document)
            ours += unplanned
            if document.classes:
                foreign[digest] = document.classes
    if others:
        yield Note(f"Not read, since it is not JUnit XML: {listed(others)}.")
    own = _by_target(ours)
    classes, shared = _join_files(list(foreign.values()))
    results = _results(classes, backend, variant)
    # A glob may match both another producer's file and our earlier merge of it.
    if copies := own.get((backend, variant)):
        results = [_graver(each, copies.pop(each.id, each)) for each in results]
    for target, tests in own.items():
        if tests:  # They are not recorded: history had them when they were first merged.
            yield Run(*target, list(tests.values()), Revision(), "", {})
    if foreign:
        extent = Extent("junit", lost=any(map(_is_collection_error, results)))
        yield Run(backend, variant, results, revision, "", dict.fromkeys(foreign, 0), extent)
        yield from _repeats(results, shared)


def _review(found: InputFile, document: Document) -> Iterator[Part]:
    yield from document.errors
    if document.scope and found.under:
        message = f"{found.path} covers {document.scope}, and its plan is not here."
        yield incomplete(f"{message} Copy each shard's whole folder.")
    elif not (document.errors or document.classes or document.results):
        yield Note(f"{found.path} has no test.")
    elif document.scope:
        yield Scope(document.scope)


def _is_collection_error(result: Result) -> bool:
    """pytest writes it as a test, in place of those that it could not collect or then run."""
    return result.outcome == "failed" and "collection failure" in result.last_failure.headline


def _by_target(results: Sequence[Result]) -> dict[tuple[str, str], dict[str, Result]]:
    targets: dict[tuple[str, str], dict[str, Result]] = defaultdict(dict)
    for result in results:
        tests = targets[result.backend, result.variant]
        other = tests.setdefault(result.id, result)
        if other is not result:
            attempts = other.attempts + result.attempts
            tests[result.id] = msgspec.structs.replace(_graver(other, result), attempts=attempts)
    return targets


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
    results, sources = [], []
    for (suites, classname, source), tests in classes.items():
        prefix = _prefix(suites, classname)
        results += [
            Result(prefix + name, backend, variant, "", decide(each), _NO_AXES, each)
            for name, each in tests.items()
        ]
        sources += [source] * len(tests)
    if len({result.id for result in results}) < len(results):
        return list(_told_apart(results, sources))
    return results


def _prefix(suites: Sequence[str], classname: str) -> str:
    """Leaves out the names that say nothing: a suite named as its class, and pytest's default."""
    names = [name for name in suites if name not in (classname, "pytest")]
    return "".join(f"{name}::" for name in (*names, classname) if name)


def _told_apart(results: Sequence[Result], sources: Sequence[str]) -> Iterator[Result]:
    """By their source files, or else by numbers: `a` with `b::c` is spelt as `a::b` with `c`."""
    namesakes = Counter(result.id for result in results)
    taken: set[str] = set()
    for result, source in zip(results, sources, strict=True):
        id = f"{result.id} ({source})" if source and namesakes[result.id] > 1 else result.id
        unique, number = id, 1
        while unique in taken:
            number += 1
            unique = f"{id} ({number})"
        taken.add(unique)
        yield msgspec.structs.replace(result, id=unique)


def _repeats(results: Sequence[Result], shared: int) -> Iterator[Note]:
    if shared:
        yield Note(
            f"{plural(shared, 'test')} stood in more than one file. Each is counted once, "
            "and fails if it failed in any of them."
        )
    elif quiet := [r.id for r in results if len(r.attempts) > 1 and r.outcome == "passed"]:
        yield Note(
            f"Repeated without a failure, and counted once as passed: {listed(quiet, 3)}. "
            "pytest-rerunfailures writes a flaky test that way."
        )
