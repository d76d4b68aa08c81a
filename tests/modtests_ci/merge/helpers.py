"""Writes runs and JUnit files as the planner, the runner and other tools would."""

import itertools
import zlib
from xml.sax.saxutils import quoteattr

import msgspec

from modtests_ci.records.formats import FORMAT
from modtests_ci.records.journal import Attempt, Environment, Finished, Ran, Started, encode
from modtests_ci.records.plan import Plan, Revision, Shard, write_plan

_CLOCK = itertools.count(1_800_000_000)
_OUTCOMES = {
    "p": "passed",
    "F": "failed",
    "E": "error",
    "C": "crashed",
    "T": "timeout",
    "s": "skipped",
    "x": "xfailed",
}


def main(commit, **more):
    return Revision(commit, branch="main", on_default_branch=True, **more)


def make_plan(shards, axes=None, **fields):
    """`shards` maps an id such as `cpu-1` to its tests."""
    planned = tuple(
        Shard(
            id,
            id.rpartition("-")[0],
            tuple(tests),
            1.0,
            axes={test: axes[test] for test in tests if test in (axes or {})},
        )
        for id, tests in shards.items()
    )
    digest = zlib.crc32(msgspec.json.encode([planned, fields]))
    return Plan(FORMAT, f"{digest:08x}", planned, **fields)


def attempt(letter, message="AssertionError: wrong", seconds=1.0, **where):
    return Attempt(_OUTCOMES[letter], seconds, "" if letter == "p" else message, **where)


def write_shard(
    folder, plan, shard, results=None, *, events=(), end="finished", torch="2.13", **started
):
    """`results` maps tests to attempts, or to letters as in `Fp`; by default all pass."""
    if results is None:
        results = dict.fromkeys(plan.shard(shard).tests, "p")
    now = next(_CLOCK)
    environment = Environment(torch=torch, revision=started.pop("revision", plan.revision))
    lines = [
        Started(FORMAT, plan.id, shard, f"e{now}", now, environment=environment, **started),
        *events,
        *(
            Ran(test, attempt(each) if isinstance(each, str) else each)
            for test, attempts in results.items()
            for each in attempts
        ),
        *([Finished(now + 1, interrupted=end == "interrupted")] if end else []),
    ]
    folder.mkdir(parents=True, exist_ok=True)
    write_plan(plan, folder / "plan.json")
    (folder / "results.jsonl").write_bytes(b"".join(map(encode, lines)))
    return folder


def write_run(out, plan, results=None, **options):
    """Every shard of the plan. Tests that `results` does not name pass."""
    for shard in plan.shards:
        own = {test: (results or {}).get(test, "p") for test in shard.tests}
        write_shard(out / "shards" / shard.id, plan, shard.id, own, **options)
    write_plan(plan, out / "plan.json")
    return out


def case(name, body="", classname="c", **attributes):
    given = {"classname": classname, "name": name, **attributes}
    return (
        f"<testcase {' '.join(f'{k}={quoteattr(v)}' for k, v in given.items())}>{body}</testcase>"
    )


def write_junit(path, *cases, suite="name='s'"):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = f"<testsuites><testsuite {suite}>{''.join(cases)}</testsuite></testsuites>"
    path.write_text(text, encoding="utf-8")
    return path


def outcomes(summary):
    return {test.id: test.outcome for test in summary.tests}


def errors(summary):
    return "\n".join(error.message for error in summary.errors)


def notes(summary):
    return "\n".join(note.message for note in summary.notes)
