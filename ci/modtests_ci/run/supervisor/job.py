"""Everything that is fixed about one execution of a shard."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from modtests_ci.config import Quarantine
from modtests_ci.plugin.arguments import pytest_arguments
from modtests_ci.records.plan import Plan, Shard
from modtests_ci.run.protocol.messages import Settings
from modtests_ci.run.replay import Replay


@dataclass(frozen=True, slots=True)
class Job:
    plan: Plan
    shard: Shard
    workers: int
    devices: tuple[str, ...]
    """Entries of the visibility mask; none for a backend without one."""
    host: str
    log: Path
    resume: bool
    replays: Sequence[Replay]
    earlier_failures: int | None
    """How many tests failed in the shards that this command ran before; `None` for its first."""
    quarantine: Sequence[Quarantine]
    map_folder: str = ""

    @property
    def maxfail(self) -> int | None:
        """How many tests may fail in this shard."""
        limit = self.plan.maxfail_of(self.shard.backend)
        if self.replays or not limit:
            return None
        return max(0, limit - (self.earlier_failures or 0))

    def settings(self, *, left_out: Collection[str], describe: bool) -> Settings:
        """`left_out` are the files whose import has killed or hung a worker."""
        plan, backend = self.plan, self.shard.backend
        files = (*plan.selection.left_out, *left_out)
        selection = msgspec.structs.replace(plan.selection, left_out=files)
        return Settings(
            arguments=pytest_arguments(selection, backend, plan.setup(backend).args, plan.seed),
            workers=self.workers,
            timeout=plan.timeout,
            describe=describe,
            replaying=bool(self.replays),
            append_coverage=self.resume or self.earlier_failures is not None,
            one_of_many=len(plan.shards) > 1 or plan.spares(backend),
            map_folder=self.map_folder,
        )

    def log_tail(self) -> str:
        with self.log.open("rb") as file:
            file.seek(max(0, self.log.stat().st_size - 20_000))
            return file.read().decode(errors="replace").strip()
