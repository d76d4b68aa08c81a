"""The one entry point: run a shard, or replays within it, into a folder."""

from collections.abc import Sequence
from pathlib import Path

from modtests_ci.records.journal import Environment
from modtests_ci.records.plan import Plan
from modtests_ci.run.replay import Replay
from modtests_ci.run.resources import Resources


def run_shard(
    plan: Plan,
    shard_id: str,
    folder: Path,
    resources: Resources,
    *,
    environment: Environment,
    job_attempt: int = 1,
    resume: bool = False,
    replays: Sequence[Replay] = (),
    progress: bool = True,
) -> bool:
    """Write `results.jsonl` and `pytest.log` into `folder`. Returns whether it was interrupted.

    With `replays`, they run instead of the shard's tests. Progress goes to standard error.
    Raises `UsageError`, after ending the journal, if pytest refuses its arguments or a worker
    lacks its device.
    """
    raise NotImplementedError
