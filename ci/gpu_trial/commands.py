"""Running the trial's commands: each is logged as it prints, and stopped when the time is up."""

import shlex
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from modtests_ci.errors import UsageError
from modtests_ci.processes import die_with_parent

MODTESTS = (sys.executable, "-P", "-m", "modtests")


class Stopped(Exception):
    """The time is up, or a signal has come."""


class Commands:
    def __init__(self, log: Path, seconds: float | None) -> None:
        self._log, self._stopped = log, False
        self._running: subprocess.Popen[bytes] | None = None
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: self._stop())
        if seconds is not None:
            timer = threading.Timer(seconds, self._stop)
            timer.daemon = True
            timer.start()

    def modtests(self, *args: object, even_if_stopped: bool = False) -> int:
        status = self.run(*MODTESTS, *args, even_if_stopped=even_if_stopped)
        if status == 2:
            raise UsageError(f"`modtests {args[0]}` could not start, for the reason above.")
        return status

    def run(
        self, *words: object, quiet_into: Path | None = None, even_if_stopped: bool = False
    ) -> int:
        """Its output goes to the log and the terminal, or else to a file of its own."""
        command, began = list(map(str, words)), time.monotonic()
        if self._stopped and not even_if_stopped:
            raise Stopped
        self.say(f"$ {shlex.join(command)}")
        with (
            (quiet_into or self._log).open("ab", buffering=0) as file,
            subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                preexec_fn=die_with_parent,
            ) as process,
        ):
            self._running = None if even_if_stopped else process
            if self._stopped:
                self._stop()
            for line in process.stdout or ():
                file.write(line)
                if not quiet_into:
                    print(line.decode(errors="replace"), end="", flush=True)
        self.say(f"Exit {process.returncode} after {time.monotonic() - began:.1f} s")
        if self._stopped and not even_if_stopped:
            raise Stopped
        return process.returncode

    def say(self, line: str) -> None:
        with self._log.open("a", encoding="utf-8", errors="backslashreplace") as file:
            print(line, file=file)
        print(line, flush=True)

    def _stop(self) -> None:
        self._stopped = True
        if self._running:
            self._running.send_signal(signal.SIGINT)
