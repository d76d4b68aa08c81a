"""Quarantine and xfail entries: applying the first kind, and finding the stale of both."""

import dataclasses
import datetime
import functools
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from modtests_ci.config import Config, Entry, Quarantine, Xfail
from modtests_ci.history.run import FAILED, FLAKY, PASSED, Run
from modtests_ci.history.timeline import Timeline
from modtests_ci.patterns import matches_name
from modtests_ci.records.summary import Note, Result
from modtests_ci.text import toml_string
from modtests_ci.wording import listed, plural

PASSES_TO_RELEASE = 10
FLAKY_RUNS_TO_PROPOSE = 3
PROPOSED_DAYS = 30
MAX_PROPOSALS = 5

Timelines = Mapping[tuple[str, str], Timeline]


def apply_quarantine(run: Run, entries: Sequence[Quarantine], today: datetime.date) -> Run:
    """A live entry excuses failures, and nothing else. An expired one only leaves its reason."""
    if not entries:
        return run
    results = list(run.results)
    for entry in sorted(entries, key=lambda entry: entry.until):
        live = today <= entry.until
        for index in _selected(entry, run):
            result = run.results[index]
            if result.outcome in ("failed", "flaky", "quarantined") and live:
                reason = f"{entry.reason} (until {entry.until})"
                results[index] = msgspec.structs.replace(
                    result, outcome="quarantined", reason=reason
                )
            elif result.outcome == "failed":
                reason = f"Its quarantine expired on {entry.until}: {entry.reason}"
                results[index] = msgspec.structs.replace(result, reason=reason)
    return dataclasses.replace(run, results=results)


def review_entries(
    config: Config, runs: Sequence[Run], timelines: Timelines, today: datetime.date, whole: bool
) -> Iterator[Note]:
    """Only a `whole` run, one without filters or losses, can show that an entry is not needed."""
    entries: list[Quarantine | Xfail] = [*config.quarantine, *config.xfail]
    for entry in entries:
        tests = [run.results[index] for run in runs for index in _selected(entry, run)]
        if isinstance(entry, Quarantine) and today > entry.until:
            advice = f"expired on {entry.until}, and protects nothing. Remove it, or move the date."
        elif not whole or not (tests or _concerns(entry, runs, config)):
            continue
        elif not tests:
            advice = "matches no test of this run. Remove it if the test is gone."
        elif isinstance(entry, Quarantine):
            advice = _long_passing(tests, timelines)
        else:
            advice = _never_raised(entry, tests)
        if advice:
            yield Note(f"{_name(entry)} {advice}")


def propose_quarantine(results: Sequence[Result], today: datetime.date) -> Iterator[Note]:
    deserving = [
        (result, result.track_record)
        for result in results
        if result.track_record
        and result.outcome in ("failed", "flaky")
        and result.track_record.status == "known-flaky"
        and result.track_record.flaky_runs >= FLAKY_RUNS_TO_PROPOSE
    ]
    deserving.sort(key=lambda pair: -pair[1].flaky_runs)
    for result, record in deserving[:MAX_PROPOSALS]:
        rate = f"flaky in {record.flaky_runs} of {record.runs} runs"
        lines = (
            "[[tool.modtests.quarantine]]",
            f"test = {toml_string(result.id)}",
            f"backend = {toml_string(result.backend)}",
            f"reason = {toml_string(rate)}",
            f"until = {today + datetime.timedelta(days=PROPOSED_DAYS)}",
        )
        advice = "To keep it from failing runs while it is fixed, add this to pyproject.toml."
        yield Note(f"{result.id} was {rate}. {advice}", "\n".join(lines))


def _selected(entry: Entry, run: Run) -> list[int]:
    """Indices into its results. `Entry.selects` is slow, so it sees only the likely ones."""
    if entry.backend is not None and not matches_name(entry.backend, run.backend):
        return []
    results = run.results
    literal = max((entry.test or "").split("*"), key=len)
    likely = [index for index, result in enumerate(results) if literal in result.id]
    for axis, pattern in entry.selectors.items():
        if axis not in ("test", "backend"):
            fits = functools.cache(functools.partial(matches_name, pattern))
            likely = [index for index in likely if fits(results[index].axes.get(axis, ""))]
    return [at for at in likely if entry.selects(results[at].id, run.backend, results[at].axes)]


def _concerns(entry: Entry, runs: Sequence[Run], config: Config) -> bool:
    """False for an entry of a backend that exists and did not run. A misspelt one concerns all."""
    pattern = entry.backend or entry.device or "*"
    if any(matches_name(pattern, run.backend) for run in runs):
        return True
    return not any(matches_name(pattern, name) for name in config.all_backends)


def _long_passing(tests: Sequence[Result], timelines: Timelines) -> str:
    ran = [test for test in tests if test.outcome not in ("skipped", "xfailed")]
    if not ran or any(test.outcome != "passed" for test in ran):
        return ""
    for test in ran:
        timeline = timelines.get((test.backend, test.variant))
        strip = timeline.strip(test.id) if timeline else ""
        streak = strip.replace(FLAKY, FAILED).rpartition(FAILED)[2].count(PASSED) + 1
        if streak < PASSES_TO_RELEASE:
            return f"covers {plural(len(ran), 'test')} that passed in this run."
    return (
        f"may be stale: what it covers has been passing for {PASSES_TO_RELEASE} runs or more "
        f"on {_backends(ran)}. Remove it, or narrow it to where it is needed."
    )


def _never_raised(entry: Xfail, tests: Sequence[Result]) -> str:
    """An entry that names no error needs no advice, since its passing tests fail."""
    outcomes = {test.outcome for test in tests}
    if not entry.names_an_error or "xfailed" in outcomes or "passed" not in outcomes:
        return ""
    return (
        f"is stale: none of its tests raised {entry.raises or repr(entry.match)} "
        f"on {_backends(tests)}. "
        "Remove it, or narrow it to where it is needed."
    )


def _name(entry: Quarantine | Xfail) -> str:
    kind = "quarantine" if isinstance(entry, Quarantine) else "xfail"
    selectors = ", ".join(f"{key} = {toml_string(value)}" for key, value in entry.selectors.items())
    return f"The {kind} entry for {selectors} ({entry.reason})"


def _backends(tests: Sequence[Result]) -> str:
    return listed(sorted({test.backend for test in tests}))
