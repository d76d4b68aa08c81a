"""The phrases that the outputs share."""

from collections.abc import Iterable, Mapping

from modtests_ci.records.journal import Explanation
from modtests_ci.records.plan import Revision
from modtests_ci.records.summary import FlakyTest, Outcome, Portion, Result, ShardRun, TrackRecord
from modtests_ci.text import clip
from modtests_ci.wording import listed, plural, target_name

OUTCOMES: tuple[Outcome, ...] = (
    "failed",
    "missing",
    "flaky",
    "quarantined",
    "xfailed",
    "passed",
    "skipped",
)
"""In the order in which they deserve attention."""

SIMULATED = "sim"
_RECENT_MARKS = str.maketrans("pFks-", ".X~s ")
RECENT_LEGEND = "oldest first: . passed, X failed, ~ flaky, s skipped"


def target_label(backend: str, variant: str) -> str:
    """For people, who must not take the simulated device for hardware."""
    return target_name(f"{backend} (simulated)" if backend == SIMULATED else backend, variant)


def on_target(test: Result) -> str:
    """What follows a test's id. Foreign JUnit may name no backend."""
    return f" on {target_label(test.backend, test.variant)}" if test.backend else ""


def tally(counts: Mapping[str, int]) -> list[tuple[Outcome, str]]:
    """Each outcome that occurs, with its phrase, as in `3 failed`."""
    return [(name, f"{counts[name]:,} {name}") for name in OUTCOMES if counts.get(name)]


def short_commit(commit: str) -> str:
    return commit[:10]


def recent_marks(recent: str) -> str:
    return recent.translate(_RECENT_MARKS)


def flake_rate(record: TrackRecord | FlakyTest) -> str:
    low, high = record.interval
    return f"{record.flaky_runs:,} of {plural(record.runs, 'run')} ({low:.0%} to {high:.0%})"


def revision_phrase(revision: Revision, branch: bool = True) -> str:
    parts = [
        revision.commit and f"commit {short_commit(revision.commit)}",
        revision.branch and f"on {revision.branch}" if branch else "",
        revision.changes and "with uncommitted changes",
    ]
    return " ".join(filter(None, parts))


def novelty_phrase(record: TrackRecord) -> str:
    """For a failure that is new."""
    if not record.torch:
        return "new"
    versions = "from {} to {}".format(*record.torch)
    if record.same_code:
        return f"new on the same code, since torch went {versions}"
    return f"new, but torch also went {versions}"


def track_record_phrase(record: TrackRecord) -> str:
    if record.status == "known-flaky":
        return f"known to be flaky, in {flake_rate(record)}"
    phrases = [novelty_phrase(record)]
    if record.status == "already-failing":
        since = f" since {short_commit(record.since)}" if record.since else ""
        torch = ", when torch went from {} to {}".format(*record.torch) if record.torch else ""
        phrases = [f"already failing on the default branch{since}{torch}"]
    if record.earlier_error:
        phrases.append(f"on the default branch it fails with {clip(record.earlier_error, 120)}")
    if record.last_good and record.since not in ("", record.last_good) and not record.same_code:
        phrases.append(
            f"it broke in {short_commit(record.last_good)}..{short_commit(record.since)}"
        )
    return "; ".join(phrases + ["it often flips between commits"] * record.suspect)


def explanation_phrase(explanation: Explanation) -> str:
    match explanation:
        case Explanation(cause="order", polluter=str(polluter)):
            return f"fails after {polluter}"
        case Explanation(cause="seed", failing_seed=int(failing), passing_seed=int(passing)):
            return f"fails with seed {failing} and passes with seed {passing}"
        case Explanation(cause="random", rate=float(rate)):
            return f"fails at random, in {rate:.0%} of tries"
    return {
        "deterministic": "fails every time",
        "not-reproduced": "did not fail again",
    }.get(explanation.cause, f"cause: {explanation.cause}")


def portion_sentence(portion: Portion) -> str:
    target, since = target_label(portion.backend, portion.variant), f"since {portion.ref}"
    if portion.everything:
        return f"No test on {target} is left out as unchanged {since}: {portion.everything}."
    if not portion.chosen:
        tests = plural(portion.tests, "test")
        return f"No change {since} reaches any of the {tests} on {target}, so none was chosen."
    if portion.chosen >= portion.tests:
        return f"No test on {target} is left out as unchanged {since}."
    share = "" if portion.share is None else f", {max(portion.share, 0.001):.1%} of their time"
    return (
        f"This verdict covers {portion.chosen:,} of {plural(portion.tests, 'test')} on {target}"
        f"{share}. No change {since} reaches the others."
    )


def device_sentences(runs: Iterable[ShardRun]) -> list[str]:
    """One for the accelerators that are alike in model, driver and libraries."""
    alike: dict[str, dict[str, None]] = {}
    for run in runs:
        libraries = [*map(" ".join, run.environment.libraries.items())]
        for each in run.environment.accelerators:
            facts = [each.architecture, each.driver and f"driver {each.driver}", *libraries]
            if any(facts) or each.uuid:
                kind = ", ".join(filter(None, [each.name, *facts]))
                alike.setdefault(f"{run.backend} ran on {kind}", {})[each.uuid] = None
    uuids = {kind: listed([*filter(None, found)]) for kind, found in alike.items()}
    return [kind + (named and f" ({named})") + "." for kind, named in uuids.items()]
