"""The event loop of a shard: starts processes, answers them, and holds them to their deadlines."""

import time
from collections.abc import Sequence
from pathlib import Path

from modtests_ci.errors import UsageError
from modtests_ci.run import messages
from modtests_ci.run.books import Books
from modtests_ci.run.job import Job
from modtests_ci.run.launchers import Launchers
from modtests_ci.run.messages import CONTROLLER, Message
from modtests_ci.run.schedule.seats import Seat
from modtests_ci.run.watch import ENDING, EXITING, STARTING, Watch
from modtests_ci.run.wire import Hub

MOST_FATAL_FILES = 5
"""Each file whose import kills or hangs a worker costs another start, without that file."""

_TICK = 0.1


class Supervisor:
    def __init__(
        self, job: Job, books: Books, hub: Hub, launchers: Launchers, scratch: Path
    ) -> None:
        self._job, self._books, self._scheduler = job, books, books.scheduler
        self._hub, self._launchers, self._scratch = hub, launchers, scratch
        self._watches: dict[str, Watch] = {}
        self._unstarted: list[Seat] = []
        self._controller_address: str | None = None
        self._fatal_files: list[str] = []
        self._hook_failed = False
        self._next_round = 0.0

    def run(self, signals: Sequence[int]) -> None:
        """Returns when the shard is over or a signal has come. The caller ends what still runs."""
        self._start(CONTROLLER, self._hub.address, self._job.devices[:1])
        try:
            while CONTROLLER in self._watches and not signals:
                self._hire()
                for name, message in self._hub.poll(_TICK):
                    if message == "hello":
                        self._greet(name)
                    elif not signals:  # The same signal may have killed a worker.
                        self._hear(name, message)
                if time.monotonic() >= self._next_round and not (signals or self._make_round()):
                    break
        finally:
            for watch in self._watches.values():
                watch.close()
        if self._hook_failed:
            self._books.hook_failed()

    def _hire(self) -> None:
        for seat in self._scheduler.hire():
            self._launchers.prepare(",".join(seat.devices))
            self._unstarted.append(seat)
        if self._controller_address is None:
            return
        while self._unstarted:
            seat = self._unstarted.pop(0)
            self._start(seat.name, self._controller_address, seat.devices)
        if not self._scheduler.seats and self._watches[CONTROLLER].doing is None:
            self._dismiss(CONTROLLER)

    def _start(self, name: str, address: str, devices: tuple[str, ...]) -> None:
        watch = self._watches[name] = Watch(self._scratch / name, self._job.plan.timeout)
        start = messages.Start(name, address, str(watch.stack_file))
        self._launchers.start(start, ",".join(devices))

    def _greet(self, name: str) -> None:
        if name in self._launchers:
            self._launchers.welcome(name)
        else:
            describe = not self._books.has_collection
            self._hub.send(name, self._job.brief(left_out=self._fatal_files, describe=describe))

    def _hear(self, name: str, message: Message) -> None:
        if isinstance(message, messages.Exited):
            if message.name in self._watches:  # Else it was given up as unkillable.
                self._bury(message.name, message.status)
        elif name in self._watches and not self._watches[name].timed_out:
            self._note(name, message)
            if isinstance(message, messages.Found | messages.Result):
                self._assign(name)

    def _note(self, name: str, message: Message) -> None:
        watch = self._watches[name]
        match message:
            case messages.Result(attempts, retiring):
                assert watch.test is not None
                self._books.ran(name, watch.test, attempts, watch.seconds, retiring=retiring)
                if attempts and attempts[-1][0] == "crashed":
                    self._hub.send(CONTROLLER, messages.Lost(watch.test, attempts[-1][1]))
                watch.test = None
            case messages.Busy(doing, file):
                watch.begin(doing, file)
            case messages.Failing(headline):
                watch.failing = headline
            case messages.Found():
                watch.ready = True
                watch.keep_output(message.capture_files)
                self._books.collected(name, message)
            case messages.Listening(address, ignored_options):
                watch.ready = True
                watch.begin(None)
                self._controller_address = address
                self._books.ignored(ignored_options)
            case messages.Trouble(text, fatal):
                watch.complained = True
                self._books.problem(text)
                if fatal:
                    self._scheduler.halt()
            case messages.Refused(text):
                raise UsageError(text)
            case messages.Ended(failed_by_hook):
                watch.ended = True
                watch.begin(EXITING, watch.file)
                self._hook_failed |= failed_by_hook

    def _assign(self, worker: str) -> None:
        run = self._scheduler.assign(worker)
        if run is None:
            self._dismiss(worker)
            return
        watch = self._watches[worker]
        watch.test = run.test
        watch.begin(None)
        self._hub.send(worker, run)

    def _dismiss(self, name: str) -> None:
        self._watches[name].begin(ENDING)
        self._hub.send(name, messages.Stop())

    def _bury(self, name: str, status: int) -> None:
        watch = self._watches[name]
        for message in self._hub.last_words(name):
            if not watch.timed_out:
                self._note(name, message)
        clean = watch.ended and status == 0
        if not clean:
            self._launchers.kill(name)  # For what it had started.
        if watch.test is not None and watch.doing in (None, EXITING):
            self._note(name, messages.Result([watch.blame_test(status)], retiring=True))
        elif watch.ended and watch.timed_out:
            self._books.note(watch.blame_work(status))  # As when a failed test has left a child.
        elif not clean:
            self._books.problem(watch.blame_work(status))
        elif not (watch.ready or watch.complained):
            raise UsageError("pytest ended before any test. Leave out options such as --help.")
        self._watches.pop(name).close()
        if name != CONTROLLER:
            hopeless = not (watch.ready or self._leave_out(watch.file))
            self._scheduler.leave(name, failed_to_start=hopeless)

    def _leave_out(self, file: str | None) -> bool:
        """Whether the next worker will be spared the file that was fatal to this one."""
        if file and file not in self._fatal_files and len(self._fatal_files) < MOST_FATAL_FILES:
            self._fatal_files.append(file)
        return file in self._fatal_files

    def _make_round(self) -> bool:
        """Enforces the deadlines and shows progress. False if the shard cannot go on."""
        self._next_round = time.monotonic() + _TICK
        if fault := self._launchers.fault():
            self._books.problem(f"{fault}\n\n{self._job.log_tail()}")
            return False
        for name, watch in list(self._watches.items()):
            if not self._launchers.has_started(name):
                watch.begin(STARTING)
            elif watch.unkillable:
                self._bury(name, 0)
            elif watch.overdue and not watch.timed_out:
                watch.timed_out = True
                self._launchers.kill(name)
        doings = [(each.doing or each.test, each.seconds) for each in self._watches.values()]
        self._books.progress.tick({what: seconds for what, seconds in doings if what})
        return True
