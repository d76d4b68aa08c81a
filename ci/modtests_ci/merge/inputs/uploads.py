"""Reads plans and journals, and sorts the journals by the plan that each backend follows."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from modtests_ci.errors import UsageError
from modtests_ci.history.run import label
from modtests_ci.merge.inputs.search import InputFile, Inputs, find_inputs
from modtests_ci.merge.parts import incomplete
from modtests_ci.records.formats import decode
from modtests_ci.records.journal import JOURNAL_FILE, Journal, read_journal
from modtests_ci.records.plan import PLAN_FILE, Plan, Revision, Shard
from modtests_ci.records.summary import Error
from modtests_ci.wording import listed


@dataclass(frozen=True, slots=True)
class Upload:
    """One execution of one shard."""

    file: InputFile
    journal: Journal
    plan: Plan
    shard: Shard

    @property
    def rank(self) -> tuple[int, float]:
        """The highest decides."""
        return self.journal.started.job_attempt, self.journal.started.time

    @property
    def revision(self) -> Revision:
        ran = self.journal.started.environment.revision
        return ran if ran.commit else self.plan.revision

    @property
    def torch(self) -> str:
        return self.journal.started.environment.torch


@dataclass(frozen=True, slots=True)
class PlannedRun:
    """One backend and variant: the plan that it follows, and what its shards sent."""

    backend: str
    plan: Plan
    newest: dict[str, Upload]
    """By shard id."""
    older: tuple[Upload, ...]
    """Those that a later execution replaced, oldest first."""


def read_planned_runs(inputs: Inputs) -> tuple[list[PlannedRun], list[Error]]:
    errors = list(inputs.errors)
    plans, paths = _read_plans(inputs.plans, errors)
    uploads = _read_uploads(inputs.journals, plans, errors)
    rivals: dict[tuple[str, str], dict[str, Plan]] = defaultdict(dict)
    for plan in plans.values():
        backends = [s.backend for s in plan.shards] + [e.backend for e in plan.errors]
        for backend in (*backends, *plan.choices):
            rivals[backend, plan.variant][plan.id] = plan
    planned_runs = []
    for (backend, variant), candidates in rivals.items():
        sent = [u for u in uploads if u.shard.backend == backend and u.plan.variant == variant]
        planned, refused = _choose_plan(backend, candidates.values(), sent, paths)
        planned_runs.append(planned)
        errors += (_refusal(planned, plan, paths[plan.id], sent) for plan in refused)
    return planned_runs, errors


def read_run(path: Path) -> tuple[list[PlannedRun], list[Error]]:
    """The plans and journals under one folder, as a merge of it would see them."""
    return read_planned_runs(find_inputs([path]))


def _read_plans(
    files: Sequence[InputFile], errors: list[Error]
) -> tuple[dict[str, Plan], dict[str, Path]]:
    """By id, each plan and a file that holds it: the run's own, rather than a shard's copy."""
    plans: dict[str, Plan] = {}
    paths: dict[str, Path] = {}
    decoded: list[bytes] = []  # Each shard carries a copy, and comparing is far the quicker.
    for found in sorted(files, key=lambda found: _is_copy(found.path)):
        try:
            data = found.path.read_bytes()
            if data in decoded:
                continue
            plan = decode(data, Plan, found.path)
        except OSError as error:
            errors.append(incomplete(f"Cannot read {found.path}: {error.strerror}. Copy it again."))
        except UsageError as error:
            errors.append(incomplete(str(error)))
        else:
            decoded.append(data)
            first, first_path = plans.get(plan.id, plan), paths.setdefault(plan.id, found.path)
            if first is not plan and not _agree(first, plan):
                message = f"{found.path} and {first_path} differ. Copy the damaged one again."
                errors.append(incomplete(message))
            met_anywhere = tuple(dict.fromkeys(first.errors + plan.errors))
            fuller = {shard.id: shard for shard in plan.shards if not shard.unlisted}
            shards = tuple(fuller.get(s.id, s) if s.unlisted else s for s in first.shards)
            plans[plan.id] = msgspec.structs.replace(first, shards=shards, errors=met_anywhere)
    return plans, paths


def _is_copy(plan: Path) -> bool:
    return os.path.lexists(plan.with_name(JOURNAL_FILE))


def _agree(one: Plan, other: Plan) -> bool:
    """Machines that each plan for themselves agree on this, and may differ in the rest."""
    return len(one.shards) == len(other.shards) and all(
        a.id == b.id and (a.unlisted or b.unlisted or set(a.tests) == set(b.tests))
        for a, b in zip(one.shards, other.shards, strict=True)
    )


def _read_uploads(
    files: Sequence[InputFile], plans: dict[str, Plan], errors: list[Error]
) -> list[Upload]:
    """Oldest first. Of several copies of one execution, the fullest."""
    copies: dict[tuple[str, str, str], list[Upload]] = defaultdict(list)
    for found in files:
        try:
            upload = _read_upload(found, plans)
        except UsageError as error:
            errors.append(incomplete(str(error)))
        else:
            started = upload.journal.started
            copies[started.plan, started.shard, started.execution].append(upload)
    fullest = (
        max(each, key=lambda u: (len(u.journal.events), -u.journal.damaged_lines))
        for each in copies.values()
    )
    return sorted(fullest, key=lambda upload: upload.rank)


def _read_upload(found: InputFile, plans: dict[str, Plan]) -> Upload:
    journal = read_journal(found.path)
    started = journal.started
    plan = plans.get(started.plan)
    shard = next((each for each in plan.shards if each.id == started.shard), None) if plan else None
    if plan is None or shard is None or shard.unlisted:
        raise UsageError(
            f"{found.path} holds shard {started.shard} of plan {started.plan}, and no readable "
            f"{PLAN_FILE} here has that shard. Copy the shard's whole folder."
        )
    return Upload(found, journal, plan, shard)


def _choose_plan(
    backend: str, candidates: Iterable[Plan], sent: Sequence[Upload], paths: dict[str, Path]
) -> tuple[PlannedRun, list[Plan]]:
    """Follows one plan, and refuses the others.

    But when a whole workflow is re-run it plans anew, and then the old plan is only the past.
    """

    def claim(plan: Plan) -> tuple[float, ...]:
        """The run's own plan.json, then the latest job attempt, most shards, the newest shard."""
        own = [upload for upload in sent if upload.plan is plan]
        if not own:
            return ()
        attempt, time = own[-1].rank
        return not _is_copy(paths[plan.id]), attempt, len({u.shard.id for u in own}), time

    plans = list(candidates)
    plan = max(plans, key=claim)
    newest = {upload.shard.id: upload for upload in sent if upload.plan is plan}
    replanned_at = min((upload.rank[0] for upload in newest.values()), default=0)
    last_attempt = {upload.plan.id: upload.rank[0] for upload in sent}
    replaced = {plan_id for plan_id, attempt in last_attempt.items() if attempt < replanned_at}
    older = tuple(
        upload
        for upload in sent
        if upload.plan.id in replaced
        or (upload.plan is plan and upload is not newest[upload.shard.id])
    )
    refused = [each for each in plans if each is not plan and each.id not in replaced]
    return PlannedRun(backend, plan, newest, older), refused


def _refusal(kept: PlannedRun, plan: Plan, path: Path, sent: Sequence[Upload]) -> Error:
    others = [upload for upload in sent if upload.plan is plan]
    names = [f"{upload.shard.id} in {upload.file.path.parent}" for upload in others]
    return incomplete(
        f"Refused {listed(names or [str(path)])}: of a different plan ({plan.id}) than the other "
        f"results for {label(kept.backend, plan.variant)} ({kept.plan.id}). Run all shards from "
        "one plan, or tell separate runs apart with --variant.",
        others[0].shard.id if others else "",
    )
