"""The event loop of a shard: starts processes, answers them, and holds them to their deadlines."""

import time
from collections.abc import Sequence
from pathlib import Path

from modtests_ci.errors import UsageError
from modtests_ci.run.protocol import messages
from modtests_ci.run.protocol.messages import CONTROLLER, ENDING, Message
from modtests_ci.run.protocol.sockets import Hub
from modtests_ci.run.schedule.slots import Slot
from modtests_ci.run.supervisor.job import Job
from modtests_ci.run.supervisor.results import Results
from modtests_ci.run.supervisor.spawner import Spawner
from modtests_ci.run.supervisor.watchdog import EXITING, STARTING, Clock, Watchdog

MOST_FATAL_FILES = 5
"""Each file whose import kills or hangs a worker costs another start, without that file."""

_TICK = 0.1


class Supervisor:
    def __init__(
        self, job: Job, results: Results, hub: Hub, spawner: Spawner, scratch: Path
    ) -> None:
        self._job, self._results, self._scheduler = job, results, results.scheduler
        self._hub, self._spawner, self._scratch = hub, spawner, scratch
        self._watches: dict[str, Watchdog] = {}
        self._unstarted: list[Slot] = []
        self._controller_address: str | None = None
        self._fatal_files: list[str] = []
        self._controller_devices = list(job.devices)
        """The one that its mask shows, and then those to try if it cannot start there."""
        self._hook_failed = False
        self._next_check, self._clock = 0.0, Clock()

    def run(self, signals: Sequence[int]) -> None:
        """Returns when the shard is over or a signal has come. The caller ends what still runs."""
        self._start(CONTROLLER, self._hub.address, self._controller_devices[:1])
        try:
            while CONTROLLER in self._watches and not signals:
                self._start_workers()
                for name, message in self._hub.poll(_TICK):
                    if message == "hello":
                        self._on_connect(name)
                    elif not signals:  # The same signal may have killed a worker.
                        self._on_message(name, message)
                if time.monotonic() >= self._next_check and not (
                    signals or self._check_deadlines()
                ):
                    break
        finally:
            for watch in self._watches.values():
                watch.close()
        if self._hook_failed:
            self._results.hook_failed()

    def _start_workers(self) -> None:
        for slot in self._scheduler.fill_slots():
            self._spawner.prepare(",".join(slot.devices))
            self._unstarted.append(slot)
        self._results.record_removals()
        if self._controller_address is None:
            return
        while self._unstarted:
            slot = self._unstarted.pop(0)
            self._start(slot.name, self._controller_address, slot.devices)
        if not self._scheduler.slots and self._watches[CONTROLLER].doing is None:
            self._dismiss(CONTROLLER, self._results.last_failed())

    def _start(self, name: str, address: str, devices: Sequence[str]) -> None:
        watch = self._watches[name] = Watchdog(
            self._clock, self._scratch / name, self._job.plan.timeout
        )
        watch.begin(STARTING)
        watch.lap()
        start = messages.Start(name, address, str(watch.stack_file))
        self._spawner.start(start, ",".join(devices))

    def _on_connect(self, name: str) -> None:
        if name in self._spawner:
            self._spawner.welcome(name)
        else:
            describe = not self._results.has_collection
            self._hub.send(name, self._job.settings(left_out=self._fatal_files, describe=describe))

    def _on_message(self, name: str, message: Message) -> None:
        if isinstance(message, messages.Exited):
            if message.name in self._watches:  # Else it was given up as unkillable.
                self._on_exit(message.name, message.status)
        elif name in self._watches and not self._watches[name].timed_out:
            self._note(name, message)
            if isinstance(message, messages.Found | messages.Executed):
                self._assign(name)

    def _note(self, name: str, message: Message) -> None:
        watch = self._watches[name]
        match message:
            case messages.Executed(attempts):
                assert watch.test is not None
                self._results.ran(name, watch.test, message, watch.lap(), watch.start_up)
                if attempts and attempts[-1].outcome == "crashed":
                    self._hub.send(CONTROLLER, messages.Lost(watch.test, attempts[-1].message))
                watch.test = None
            case messages.Busy(doing, file, so_far):
                watch.begin(doing, file)
                watch.so_far = so_far
            case messages.Failing(headline):
                watch.failing = headline
            case messages.Found() if self._suspects_device(name, watch.broken_files):
                watch.turned_away = True
            case messages.Found():
                watch.ready, watch.start_up = True, watch.lap()
                watch.keep_output(message.capture_files)
                self._results.collected(name, message)
            case messages.Listening(address):
                watch.ready = True
                watch.begin(None)
                self._controller_address = address
                self._results.controller_is_ready(message)
            case messages.SessionError(text, fatal, file):
                watch.complained = True
                if self._results.is_news(file):
                    self._problem(name, text)
                    watch.broken_files += [] if file is None else [file]
                if fatal:
                    self._scheduler.halt()
            case messages.Refused(text, no_device=True) if self._can_lose(name):
                watch.complained = True
                self._problem(name, text)
            case messages.Refused(text):
                raise UsageError(text)
            case messages.Ended(failed_by_hook, coverage):
                watch.ended = True
                watch.begin(EXITING, watch.file)
                self._hook_failed |= failed_by_hook
                self._results.coverage = coverage or self._results.coverage

    def _assign(self, worker: str) -> None:
        assignment = self._scheduler.assign(worker) if self._watches[worker].ready else None
        if assignment is None:
            self._dismiss(worker)
            return
        watch = self._watches[worker]
        watch.test, watch.failing = assignment.test, ""
        watch.lap()
        watch.begin(None)
        self._hub.send(worker, assignment)

    def _dismiss(self, name: str, last_failed: tuple[str, ...] | None = None) -> None:
        self._watches[name].begin(ENDING)
        self._hub.send(name, messages.Stop(last_failed))

    def _on_exit(self, name: str, status: int) -> None:
        watch = self._watches[name]
        for message in self._hub.drain(name):
            if not watch.timed_out:
                self._note(name, message)
        clean = watch.ended and status == 0
        if not clean:
            self._spawner.kill(name)  # For what it had started.
        outside = watch.doing not in (None, EXITING)
        if watch.test is not None and (watch.so_far is not None or not outside):
            if outside:  # No retry of the test may clear the fixture.
                self._problem(name, watch.blame_work(status))
            attempts = (outside and watch.so_far) or [watch.blame_test(status)]
            self._note(name, messages.Executed(attempts, lost=True))
        elif watch.ended and watch.timed_out:
            self._results.note(watch.blame_work(status))  # As when a failed test has left a child.
        elif not clean:
            self._problem(name, watch.blame_work(status))
        elif not (watch.ready or watch.complained):
            raise UsageError("pytest ended before any test. Leave out options such as --help.")
        self._watches.pop(name).close()
        if name != CONTROLLER:
            if watch.turned_away:
                hopeless = self._suspects_device(name, watch.broken_files)
            else:
                hopeless = not (watch.ready or self._leave_out(name, watch.file))
            self._scheduler.leave(name, failed_to_start=hopeless)
        elif not watch.ready and self._controller_devices[1:]:  # conftest.py may use the device.
            device = self._controller_devices.pop(0)
            self._scheduler.devices.failed_to_start(f"{CONTROLLER}:{device}", [device])
            self._start(CONTROLLER, self._hub.address, self._controller_devices[:1])

    def _problem(self, name: str, message: str) -> None:
        source = ""
        if name != CONTROLLER:
            source = self._scheduler.devices.source_of_problem(self._scheduler.slots[name])
        elif self._controller_address is None and self._controller_devices[1:]:
            source = f"{CONTROLLER}:{self._controller_devices[0]}"
        self._results.problem(message, source)

    def _can_lose(self, name: str) -> bool:
        """Whether the shard goes on, or ends in order, without this process's device."""
        return name != CONTROLLER and bool(self._job.devices) and not self._job.replays

    def _suspects_device(self, worker: str, files: Sequence[str]) -> bool:
        """Whether another device may import the files that this worker could not."""
        devices = self._scheduler.devices
        if not devices.break_everywhere(self._scheduler.slots[worker], files):
            return True
        devices.blame(files)
        return False

    def _leave_out(self, worker: str, file: str | None) -> bool:
        """Whether the next worker will be spared the file that was fatal to this one."""
        if file and file not in self._fatal_files and len(self._fatal_files) < MOST_FATAL_FILES:
            self._fatal_files += [] if self._suspects_device(worker, [file]) else [file]
        return file in self._fatal_files

    def _check_deadlines(self) -> bool:
        """Enforces the deadlines and shows progress. False if the shard cannot go on."""
        self._next_check = time.monotonic() + _TICK
        if fault := self._spawner.fault(self._clock.now()):
            self._results.problem(f"{fault}\n\n{self._job.log_tail()}")
            return False
        for name, watch in list(self._watches.items()):
            if not self._spawner.has_started(name):
                watch.begin(STARTING)
                watch.lap()
            elif watch.unkillable:
                self._on_exit(name, 0)
            elif watch.overdue and not watch.timed_out:
                watch.timed_out = True
                self._spawner.kill(name)
        doings = [(each.doing or each.test, each.seconds) for each in self._watches.values()]
        self._results.progress.tick({what: seconds for what, seconds in doings if what})
        return True
