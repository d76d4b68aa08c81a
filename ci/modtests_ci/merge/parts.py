"""What the steps of a merge yield, and the pipeline sorts into a summary."""

from typing import NamedTuple

from modtests_ci.history.run import Run
from modtests_ci.records.coverage import Total
from modtests_ci.records.summary import DeviceUse, Error, Note, ShardRun


class Scope(NamedTuple):
    """What the verdict is limited to."""

    text: str


Part = Run | ShardRun | DeviceUse | Error | Note | Scope | Total


def incomplete(message: str, shard: str = "") -> Error:
    """Something is absent or unreadable, so the run cannot be green."""
    return Error(shard, message, "incomplete")
