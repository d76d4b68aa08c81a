"""The event loop of a shard: starts processes, answers them, and holds them to their deadlines."""

import threading
import time
from pathlib import Path

from modtests_ci.errors import UsageError
from modtests_ci.run import messages
from modtests_ci.run.books import Books
from modtests_ci.run.job import Job
from modtests_ci.run.launchers import Launchers
from modtests_ci.run.messages import CONTROLLER, Message
from modtests_ci.run.schedule.seats import Seat
from modtests_ci.run.watch import ENDING, STARTING, Watch
from modtests_ci.run.wire import Hub

_TICK = 0.1


class _Abandoned(Exception):
    """The shard cannot go on. The journal says why, and the rest of its tests are missing."""


class Supervisor:
    def __init__(
        self, job: Job, books: Books, hub: Hub, launchers: Launchers, scratch: Path
    ) -> None:
        self._job, self._books, self._scheduler = job, books, books.scheduler
        self._hub, self._launchers, self._scratch = hub, launchers, scratch
        self._watches: dict[str, Watch] = {}
        self._unstarted: list[Seat] = []
        self._controller_address: str | None = None
        self._left_out: set[str] = set()
        self._hook_failed = False
        self._next_round = 0.0

    def run(self, interrupt: threading.Event) -> None:
        """Returns when the shard is over or interrupted. The caller ends what still runs."""
        self._hire()
        self._start(CONTROLLER, self._hub.address, self._job.devices[:1])
        try:
            while CONTROLLER in self._watches and not interrupt.is_set():
                for name, message in self._hub.poll(_TICK):
                    if message == "hello":
                        self._greet(name)
                    else:
                        self._hear(name, message)
                self._hire()
                self._make_round()
        except _Abandoned as reason:
            self._books.problem(str(reason))
        if self._hook_failed:
            self._books.problem(_hook_failure(self._job.log))

    def _hire(self) -> None:
        for seat in self._scheduler.hire():
            self._launchers.prepare(",".join(seat.devices))
            self._unstarted.append(seat)
        if self._controller_address is None or CONTROLLER not in self._watches:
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
            self._watches[name].left_out = frozenset(self._left_out)
            describe = not self._books.has_collection
            self._hub.send(name, self._job.brief(left_out=self._left_out, describe=describe))

    def _hear(self, name: str, message: Message) -> None:
        if isinstance(message, messages.Exited):
            self._bury(message.name, message.status)
        elif not self._watches[name].timed_out:  # Else it is being killed, whatever it says now.
            self._note(name, message)
            if isinstance(message, messages.Found | messages.Result):
                self._assign(name)

    def _note(self, name: str, message: Message) -> None:
        watch = self._watches[name]
        match message:
            case messages.Result(attempts, retiring):
                assert watch.test is not None
                self._books.ran(name, watch.test, attempts, watch.seconds, retiring=retiring)
                watch.test = None
            case messages.Busy(doing, file):
                watch.begin(doing, file)
            case messages.Failing(headline):
                watch.failing = headline
            case messages.Found():
                watch.collected = True
                self._books.collected(name, message)
            case messages.Listening(address, ignored_options):
                self._controller_address = address
                watch.begin(None)
                watch.collected = True
                if ignored_options:
                    self._books.note(_ignored(ignored_options))
            case messages.Trouble(text, fatal):
                self._books.problem(text)
                watch.complained = True
                if fatal:
                    self._scheduler.halt()
            case messages.Refused(text):
                raise UsageError(text)
            case messages.Ended(failed_by_hook):
                watch.ended = True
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
        in_test = watch.test is not None and watch.doing is None
        if in_test or not watch.ended:
            self._launchers.kill(name)  # What it had started.
        if watch.test is not None and in_test:
            verdict = watch.blame_test(status)
            self._books.ran(name, watch.test, [verdict], watch.seconds, retiring=True)
            self._hub.send(CONTROLLER, messages.Lost(watch.test, verdict[1]))
        elif not watch.ended:
            self._books.problem(watch.blame_work(status))
        elif not (watch.collected or watch.complained):
            raise UsageError("pytest ended without running tests. Leave out options like --help.")
        del self._watches[name]
        if name == CONTROLLER:
            return
        # Leaving a fatal file out is progress; dying at the same place again is not.
        progress = watch.collected or (
            not watch.ended and watch.file not in (None, *watch.left_out)
        )
        if watch.file is not None and not watch.ended:
            self._left_out.add(watch.file)
        self._scheduler.leave(name, failed_to_start=not progress)

    def _make_round(self) -> None:
        if time.monotonic() < self._next_round:
            return
        self._next_round = time.monotonic() + _TICK
        if fault := self._launchers.fault():
            raise _Abandoned(f"{fault}\n\n{_tail(self._job.log)}")
        for name, watch in self._watches.items():
            if not self._launchers.has_started(name):
                watch.begin(STARTING)
            elif watch.overdue:
                watch.timed_out = True
                self._launchers.kill(name)
        busy = [(w.doing or w.test, w.seconds) for w in self._watches.values()]
        named = [(what, seconds) for what, seconds in busy if what]
        self._books.progress.tick(max(named, key=lambda each: each[1], default=None))


def _ignored(options: list[str]) -> str:
    return (
        f"Ignored pytest's {' and '.join(options)}: a shard runs all of its tests unattended, "
        "and modtests writes junit.xml itself."
    )


def _hook_failure(log: Path) -> str:
    tail = _tail(log)
    errors = [
        line.removeprefix("ERROR: ") for line in tail.splitlines() if line.startswith("ERROR: ")
    ]
    return f"{errors[-1] if errors else 'A plugin or a session hook failed the run.'}\n\n{tail}"


def _tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 20_000))
        return file.read().decode(errors="replace").strip()
