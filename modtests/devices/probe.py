"""Examines backends in a child process, so that the caller neither imports torch nor uses a GPU."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec

from modtests.devices.presence import Presence, examine
from modtests_ci.backends import Backend

TIMEOUT = 120.0
"""Seconds, for a cold import of torch and the first call to a driver."""


def probe(backend: Backend) -> Presence:
    return probe_all([backend])[0]


def probe_all(backends: Sequence[Backend]) -> list[Presence]:
    """One answer a backend, in order. One child serves all, unless a backend kills it."""
    found = {each: examine(each) for each in backends if each.device == "cpu" and not each.imports}
    while waiting := [each for each in backends if each not in found]:
        found.update(zip(waiting, _ask_child(waiting), strict=False))
    return [found[each] for each in backends]


def _ask_child(backends: Sequence[Backend]) -> list[Presence]:
    """Answers for the first backends, up to and including one that ends the child."""
    with tempfile.TemporaryDirectory() as folder:
        # Not the child's stdout: drivers print there.
        path = Path(folder, "answers.jsonl")
        path.touch()
        ending = _run([sys.executable, "-m", __name__, str(path)], msgspec.json.encode(backends))
        answers = msgspec.json.Decoder(Presence).decode_lines(path.read_bytes())
    if len(answers) < len(backends):
        name = backends[len(answers)].name
        absence = (
            f"The backend {name} is absent: the process that looked for it {ending}. "
            "Check the driver, and that it suits this build of torch."
        )
        answers.append(Presence(name, absence=absence))
    return answers


def _run(command: list[str], question: bytes) -> str:
    """Says how the child ended."""
    try:
        child = subprocess.run(command, input=question, capture_output=True, timeout=TIMEOUT)
    except subprocess.TimeoutExpired:
        return f"gave no answer in {TIMEOUT:g} s"
    last_words = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return f"ended with status {child.returncode}" + (f" ({last_words})" if last_words else "")


def _answer(path: Path) -> None:
    with path.open("ab", buffering=0) as answers:
        for backend in msgspec.json.decode(sys.stdin.buffer.read(), type=list[Backend]):
            answers.write(msgspec.json.encode(examine(backend)) + b"\n")


if __name__ == "__main__":
    _answer(Path(sys.argv[1]))
