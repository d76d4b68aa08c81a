"""The probe's child process: how it is asked, how it answers, and how long it may take."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from modtests.devices import facts
from modtests.devices.presence import Presence, Tried, examine
from modtests_ci.backends import Backend
from modtests_ci.processes import describe_exit, die_with_parent, end_tree

_TICK = 0.01
_LOADING, _LOADED = b"\t", b"\n"
"""Blanks between the answers, which tell the parent which limit holds."""


class Question(Struct, frozen=True):
    backends: Sequence[Backend]
    """They all have the same `env`."""
    device: int | None = None
    """The one to try. Without it, the only device of the only backend is tried."""
    env: dict[str, str] = {}


class Reply(Struct, frozen=True):
    found: list[Presence]
    """For the first backends, up to one that ended the child."""
    tried: Tried | None
    ending: str
    """As in `gave no answer in 120 s`."""


def ask(questions: Sequence[Question], to_import: float, to_answer: float) -> list[Reply]:
    """A child for each, side by side, with so many seconds for its imports and for each answer."""
    with contextlib.ExitStack() as stack:
        children = [stack.enter_context(_start(each)) for each in questions]
        while [child for child in children if child.is_working(to_import, to_answer)]:
            time.sleep(_TICK)
        return [child.reply() for child in children]


class _Child:
    def __init__(self, process: subprocess.Popen[bytes], answers: Path, errors: Path) -> None:
        self._process, self._answers, self._errors = process, answers, errors
        self._said, self._since, self._ending = b"", time.monotonic(), ""

    def is_working(self, to_import: float, to_answer: float) -> bool:
        if self._ending:
            return False
        status, said = self._process.poll(), self._answers.read_bytes()
        if said != self._said:
            self._said, self._since = said, time.monotonic()
        limit = to_answer if said and not said.endswith(_LOADING) else to_import
        if status is not None:
            words = self._errors.read_bytes().decode(errors="replace").strip()
            ending = (
                f"ended with status {status}" if status >= 0 else f"was {describe_exit(status)}"
            )
            self._ending = ending + (f" ({words.splitlines()[-1][:300]})" if words else "")
        elif time.monotonic() - self._since > limit:
            self._ending = f"gave no answer in {limit:g} s"
        return not self._ending

    def reply(self) -> Reply:
        whole = self._said.rpartition(b"\n")[0]
        lines = msgspec.json.Decoder(Presence | Tried).decode_lines(whole)
        tried = next((each for each in lines if isinstance(each, Tried)), None)
        return Reply([each for each in lines if isinstance(each, Presence)], tried, self._ending)


@contextlib.contextmanager
def _start(question: Question) -> Iterator[_Child]:
    """It speaks through files: drivers print to stdout, and their daemons keep a pipe open."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        asked, answers, errors = (Path(folder, name) for name in ("question", "answers", "errors"))
        asked.write_bytes(msgspec.json.encode(question))
        answers.touch()
        with errors.open("wb") as stderr:
            process = subprocess.Popen(
                [sys.executable, "-m", __name__, asked, answers],
                env=question.backends[0].environ(os.environ) | question.env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
            )
        try:
            yield _Child(process, answers, errors)
        finally:
            if process.poll() is None:
                end_tree(process.pid)
                # A process that is stuck in a driver may never end.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(1)


def _answer(question: Question, path: Path) -> None:
    with path.open("ab", buffering=0) as answers:
        for backend in question.backends:
            answers.write(_LOADING)
            found = examine(backend, lambda: answers.write(_LOADED))
            answers.write(msgspec.json.encode(found) + b"\n")
        is_lone = len(question.backends) == found.count == 1 and backend.device != "sim"
        if found.present and (is_lone or question.device is not None):
            answers.write(msgspec.json.encode(_try(backend, question.device or 0)) + b"\n")


def _try(backend: Backend, index: int) -> Tried:
    device, fault = facts.describe(backend, index), ""
    if backend.device != "cpu":
        from modtests.devices.kernel import why_unusable

        fault = why_unusable(backend, index)
    return Tried(device, fault, None if fault else facts.free_memory(backend, index))


if __name__ == "__main__":
    die_with_parent()
    _answer(msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=Question), Path(sys.argv[2]))
