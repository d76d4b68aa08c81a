"""A request to run given tests again, exactly."""

from msgspec import Struct

from modtests_ci.records.journal import Attempt


class Replay(Struct, frozen=True):
    """One fresh worker runs these tests in this order, whatever their outcomes, without retries.

    A test may stand in it more than once, and in many replays. After a crash or a timeout the
    rest go on in another fresh worker. A test that is not collected is in `Collected.absent`.
    """

    tests: tuple[str, ...]
    seed: int
    """The run seed from which each test's own is made. Collection keeps the plan's."""


def worker_name(serial: int, replay: int | None) -> str:
    return f"gw{serial}" if replay is None else f"gw{serial}r{replay}"


def replay_index(attempt: Attempt) -> int:
    """The position, among those given to `run_shard`, of the replay that made this attempt."""
    return int(attempt.worker.rpartition("r")[2])
