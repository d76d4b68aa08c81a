"""Which tests a run was asked for, as its plan shows it."""

import dataclasses
import hashlib
from collections.abc import Sequence

import msgspec

from modtests_ci.history.run import Run
from modtests_ci.merge.parts import Scope
from modtests_ci.records.changes import Extent
from modtests_ci.records.plan import Plan
from modtests_ci.records.summary import Error

_BY_LAST_RUN = ("--lf", "--last-failed", "--sw", "--stepwise")
_NARROWING = ("-k", "-m", "--deselect", "--ignore", *_BY_LAST_RUN)


def extent_of(plan: Plan, backend: str, alone: bool = False) -> Extent:
    """`alone` is for one shard that is merged by itself."""
    chosen = plan.selection
    words = (*chosen.pytest_args, *plan.setup(backend).args)
    typed = msgspec.json.encode([words, chosen.modules, chosen.checks, chosen.dtypes])
    filters = plan.backend_filters.get(backend, plan.filters)
    may_be_paths = any(not word.startswith("-") for word in words)
    is_known = backend in plan.backend_filters or filters or not (may_be_paths or _picks(plan))
    is_rerun = plan.origin != plan.id
    return Extent(
        suite="builtin" if chosen.builtin else "own",
        filters=tuple(sorted(filters)) if is_known else None,
        arguments=hashlib.sha256(typed).hexdigest()[:12],
        slow=chosen.slow,
        partial=alone
        or is_rerun
        or plan.spares(backend)
        or any(w in _BY_LAST_RUN for w in (*words, *filters)),
        lost=any(error.backend == backend for error in plan.errors)
        or any(shard.unlisted for shard in plan.shards if shard.backend == backend),
    )


def with_losses(run: Run, errors: Sequence[Error], scopes: Sequence[Scope]) -> Run:
    """No plan lists the tests of JUnit files, so any gap in the merge may have cost some."""
    if run.extent.suite not in ("", "junit"):
        return run
    lost = run.extent.lost or any(error.verdict == "incomplete" for error in errors)
    extent = msgspec.structs.replace(run.extent, partial=bool(scopes), lost=lost)
    return dataclasses.replace(run, extent=extent)


def is_narrowed(plan: Plan) -> bool:
    """Whether the plan is known to leave tests out."""
    return _picks(plan) or bool(plan.errors) or any(map(plan.spares, plan.choices))


def _picks(plan: Plan) -> bool:
    selection = plan.selection
    words = [*selection.pytest_args, *(w for setup in plan.setups.values() for w in setup.args)]
    picks = any(word.startswith(_NARROWING) or "::" in word for word in words)
    return picks or any((selection.modules, selection.checks, selection.dtypes))
