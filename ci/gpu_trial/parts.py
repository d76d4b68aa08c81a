"""The parts of the trial. Each takes up what an earlier command has left in its folder."""

import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from junitparser import JUnitXml
from msgspec import Struct

from gpu_trial.commands import MODTESTS, Commands, Stopped
from gpu_trial.judgement import PROVOCATIONS, Provocation, objections
from modtests_ci.backends import Backend
from modtests_ci.folder import RunFolder
from modtests_ci.records.formats import decode
from modtests_ci.records.journal import Note, read_journal
from modtests_ci.records.plan import read_plan
from modtests_ci.records.summary import SUMMARY_FILE, Summary, Verdict
from modtests_ci.wording import plural

PROVOCATIONS_FILE = "ci/gpu_trial/provocations.py"


class Conclusion(Struct, frozen=True):
    verdict: Verdict
    """`incomplete` for as long as there is something left to run."""
    lines: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Trial:
    commands: Commands
    backend: Backend
    commit: str
    plan_options: Sequence[str]
    shard_options: Sequence[str]


def machine(trial: Trial, folder: Path) -> Conclusion:
    listings = {
        "doctor": (*MODTESTS, "doctor"),
        "packages": (sys.executable, "-m", "pip", "list"),
        "nvidia-smi": ("nvidia-smi", "--query"),
    }
    files = []
    for name, command in listings.items():
        if shutil.which(command[0]):
            trial.commands.run(*command, quiet_into=folder / f"{name}.txt")
            files.append(f"{name}.txt")
    return Conclusion("passed", (f"Saved {', '.join(files)}.",))


def faults(trial: Trial, folder: Path) -> Conclusion:
    if trial.backend.needs_hardware and trial.backend.name != "cuda":
        return Conclusion("passed", (f"None was provoked: {trial.backend.name} has no recipe.",))
    trial.commands.say("Each of the next two runs is meant to fail, in its test_culprit alone.")
    judged = [_provoke(trial, each, folder / each.name) for each in PROVOCATIONS]
    verdict: Verdict = "passed" if all(shown for shown, _ in judged) else "failed"
    return Conclusion(verdict, tuple(line for _, line in judged))


def matrix(trial: Trial, folder: Path) -> Conclusion:
    try:
        summary = _run(trial, folder, ("--builtin", *trial.plan_options), trial.shard_options)
    except Stopped:
        if not (folder / SUMMARY_FILE).exists():
            raise
        summary = _summary(folder)
    unfinished = summary.counts.missing or any(each.state != "finished" for each in summary.shards)
    counts = summary.counts
    told = ", ".join(
        f"{count} {name}"
        for name in counts.__struct_fields__[1:]
        if (count := getattr(counts, name))
    )
    lines = [
        f"{plural(counts.total, 'test')}: {told or 'none ran'}.",
        *[f"Narrowed by {', '.join(summary.filters)}."] * bool(summary.filters),
        *[f"{plural(len(summary.errors), 'error')} outside the tests."] * bool(summary.errors),
        "See matrix/summary.md, or matrix/report.html.",
        *["The same command runs what is left."] * bool(unfinished),
    ]
    return Conclusion("incomplete" if unfinished else summary.verdict, tuple(lines))


PARTS: dict[str, Callable[[Trial, Path], Conclusion]] = {
    "machine": machine,
    "faults": faults,
    "matrix": matrix,
}


def has_plan(folder: Path) -> bool:
    """One without tests, as after a wrong option, is made anew."""
    plan = RunFolder(folder).plan
    return plan.exists() and any(shard.tests for shard in read_plan(plan).shards)


def _provoke(trial: Trial, provocation: Provocation, folder: Path) -> tuple[bool, str]:
    """Under modtests, and under plain pytest, which shows that there is harm to prevent."""
    tests, control = f"{PROVOCATIONS_FILE}::{provocation.tests}", folder / "plain-pytest.xml"
    summary = _run(
        trial, folder, ("--no-builtin", "--retries", "1", "--", tests), ("--workers", "1")
    )
    pytest = (sys.executable, "-m", "pytest", tests, "--mt-backend", trial.backend.name)
    trial.commands.run(*pytest, f"--junitxml={control}", quiet_into=control.with_suffix(".log"))
    cases = (
        [c for suite in JUnitXml.fromfile(str(control)) for c in suite] if control.exists() else []
    )
    harmed = sum(
        "test_after" in (c.name or "") and not (c.is_passed or c.is_skipped) for c in cases
    )
    events = (e for path in RunFolder(folder).records()[1:] for e in read_journal(path).events)
    forgiven = any(isinstance(each, Note) and (each.victim or each.withdrawn) for each in events)
    found = objections(provocation, summary.tests, forgiven, harmed)
    found += [error.message.partition("\n")[0].rstrip(".") for error in summary.errors]
    name = f"{provocation.name} ({'real' if trial.backend.needs_hardware else 'rehearsed'})"
    if found:
        return False, f"{name}: {'; '.join(found)}."
    return True, (
        f"{name}: cost one test, and none of its {len(summary.tests) - 1} neighbours. "
        f"Plain pytest lost {harmed} of them."
    )


def _run(trial: Trial, folder: Path, to_plan: Sequence[str], to_shard: Sequence[str]) -> Summary:
    modtests, plan = trial.commands.modtests, RunFolder(folder).plan
    place = ("--out", folder, "--commit", trial.commit)
    history = ("--history", folder / "history.db")
    if not has_plan(folder):
        backend = ("--backend", trial.backend.name, "--failure-budget", 0)
        modtests("plan", *place, *history, *backend, *to_plan)
    try:
        for shard in read_plan(plan).shards:
            modtests("shard", shard.id, "--resume", *place, *to_shard)
    finally:
        modtests("merge", *place, *history, even_if_stopped=True)
    return _summary(folder)


def _summary(folder: Path) -> Summary:
    return decode((folder / SUMMARY_FILE).read_bytes(), Summary, folder / SUMMARY_FILE)
