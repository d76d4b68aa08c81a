"""The one entry point: run a shard, or replays within it, into a folder."""

import contextlib
import signal
import socket
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from modtests_ci.config import Quarantine
from modtests_ci.errors import UsageError
from modtests_ci.impact.sealing import mapping
from modtests_ci.plugin.arguments import hash_seed
from modtests_ci.records.formats import FORMAT
from modtests_ci.records.journal import JOURNAL_FILE, Environment, Started
from modtests_ci.records.plan import Plan
from modtests_ci.run.preload import safe_for
from modtests_ci.run.protocol.messages import ServerSettings
from modtests_ci.run.protocol.sockets import Hub
from modtests_ci.run.replay import Replay
from modtests_ci.run.resources import Resources
from modtests_ci.run.supervisor.job import Job
from modtests_ci.run.supervisor.journal_writer import JournalWriter
from modtests_ci.run.supervisor.loop import Supervisor
from modtests_ci.run.supervisor.results import Results
from modtests_ci.run.supervisor.spawner import CAN_FORK, Spawner

LOG_FILE = "pytest.log"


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
    earlier_failures: int | None = None,
    quarantine: Sequence[Quarantine] = (),
    progress: bool = True,
) -> bool:
    """Write `results.jsonl` and `pytest.log` into `folder`. Returns whether it was interrupted.

    The backend of `resources` must be `as_planned`.
    With `replays`, they run instead of the shard's tests. Progress goes to standard error.
    Raises `UsageError`, after ending the journal, if pytest refuses its arguments or a worker
    lacks a device that cannot be taken out.
    """
    shard = plan.shard(shard_id)
    resources = resources.sized_for(len(shard.tests), small=shard.small)
    workers, devices = resources.worker_count(), resources.mask_entries(resources.environ)
    host = environment.host or socket.gethostname()
    log = folder / LOG_FILE
    job = Job(
        plan, shard, workers, devices, host, log, resume, replays, earlier_failures, quarantine
    )
    started = Started(
        FORMAT, plan.id, shard.id, uuid.uuid4().hex, time.time(), job_attempt, workers, environment
    )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (
            _interruptions() as signals,
            contextlib.closing(
                JournalWriter(folder / JOURNAL_FILE, started, resume=resume)
            ) as journal,
        ):
            results = Results(job, journal, sys.stderr if progress else None)
            for note in resources.left_out.values():
                results.note(note)
            cut_short = True
            try:
                is_mapped = shard.backend in plan.conditions and not replays
                with mapping(folder, started.execution) if is_mapped else nullcontext("") as logs:
                    _supervise(replace(job, map_folder=logs), results, resources, signals)
                cut_short = bool(signals)
            except UsageError as error:
                results.note(str(error))
                raise
            finally:
                results.end(interrupted=cut_short)
    except OSError as error:
        raise UsageError(
            f"Cannot run shard {shard.id} into {folder}: {error}. Make room or fix the "
            f"permissions; `modtests shard {shard.id} --resume` then runs what is left."
        ) from None
    return cut_short


def _supervise(job: Job, results: Results, resources: Resources, signals: Sequence[int]) -> None:
    if not job.resume:
        job.log.write_bytes(b"")
    if job.maxfail == 0:
        return
    # A run inside another suite's xdist worker is not itself one.
    environ = {k: text for k, text in resources.environ.items() if "PYTEST_XDIST_WORKER" not in k}
    environ |= hash_seed(job.plan.seed) | resources.thread_limits(environ)
    environ["PYTHONUNBUFFERED"] = "1"
    with tempfile.TemporaryDirectory(prefix="modtests-", ignore_cleanup_errors=True) as scratch:
        hub = Hub(Path(scratch, "supervisor"))
        cold = resources.cold or not CAN_FORK
        settings = ServerSettings(
            hub.address, scratch, cold, safe_for(resources.backend, job.plan.preload)
        )
        spawner = Spawner(hub, settings, environ, resources.backend.visible_devices, job.log)
        try:
            Supervisor(job, results, hub, spawner, Path(scratch)).run(signals)
        finally:
            hub.close()
            spawner.close()
            results.progress.close()
    with job.log.open("a", encoding="utf-8") as log:
        log.write(f"\n{results.progress.line()}\n")


@contextlib.contextmanager
def _interruptions() -> Iterator[list[int]]:
    """SIGINT and SIGTERM only join this list, so a second one cannot cut the shutdown short."""
    signals: list[int] = []  # Not an event: a handler that interrupts another would deadlock.
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                before = signal.signal(number, lambda received, _: signals.append(received))
                stack.callback(signal.signal, number, before)
        yield signals
