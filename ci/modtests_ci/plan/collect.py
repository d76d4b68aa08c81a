"""Asks pytest, in a subprocess, which tests there are. No import can kill or hang the planner."""

import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec

from modtests_ci.backends import Backend
from modtests_ci.errors import UsageError
from modtests_ci.plugin.arguments import hash_seed, pytest_arguments
from modtests_ci.processes import describe_exit, end_group, end_tree
from modtests_ci.records.plan import Selection
from modtests_ci.run.protocol.messages import (
    SETTINGS_VARIABLE,
    Busy,
    Found,
    Message,
    SessionError,
    Test,
)

MOST_LEFT_OUT = 5
"""Each file that kills or hangs collection costs one more collection."""

LEAST_TIMEOUT = 20.0
"""Seconds for one file's import, however short `--timeout` is: it may import torch."""

_USAGE_ERROR = 4


@dataclass(frozen=True, slots=True)
class Collection:
    tests: tuple[Test, ...]
    errors: tuple[SessionError, ...]
    left_out: tuple[str, ...]
    preload: tuple[str, ...] = ()
    filters: tuple[str, ...] = ()
    maxfail: int = 0
    durations: int | None = None


def collect(selection: Selection, backend: Backend, seed: int, timeout: float) -> Collection:
    env = backend.environ(os.environ) | hash_seed(seed)
    if mask := backend.visible_devices:
        # As a worker does, see one device: some suites make a test for each.
        env[mask] = env.get(mask, "0").partition(",")[0]
    errors: list[SessionError] = []
    while True:
        arguments = pytest_arguments(selection, backend.name, backend.args, seed)
        events, status, output = _run_pytest(arguments, env, max(timeout, LEAST_TIMEOUT))
        failures = [event for event in events if isinstance(event, SessionError)]
        found = next((event for event in events if isinstance(event, Found)), None)
        if status == _USAGE_ERROR and "while loading conftest" not in output:
            if not errors and not failures:
                raise UsageError(_complaint(output) + _reminder(backend, output))
            # A test that was asked for by name lies in a file that cannot be imported.
            return Collection((), (*errors, *failures), selection.left_out)
        if found is not None:
            if not failures and status not in (0, 5):
                failures = [
                    SessionError(f"pytest failed after collection: {_ending(status)}.\n\n{output}")
                ]
            tests = tuple({test.id: test for test in found.tests}.values())
            errors += [*failures, *map(SessionError, found.repeats())]
            asked = found.filters, max(0, found.maxfail), found.durations
            return Collection(tests, tuple(errors), selection.left_out, found.preload, *asked)
        files = [event.file for event in events if isinstance(event, Busy)]
        file = files[-1] if files else None
        doing = f"importing {file}" if file else "loading conftest.py, plugins or hooks"
        errors.append(
            SessionError(f"Collection ended while {doing}: {_ending(status)}.\n\n{output}")
        )
        if not file or file in selection.left_out or len(selection.left_out) >= MOST_LEFT_OUT:
            return Collection((), (*errors, *failures), selection.left_out)
        selection = msgspec.structs.replace(selection, left_out=(*selection.left_out, file))


def _run_pytest(
    arguments: list[str], env: dict[str, str], timeout: float
) -> tuple[list[Message], int | None, str]:
    """The collector's events, the exit status (`None` after a hang) and the end of the output."""
    plugin = "modtests_ci.plan.collector"
    with tempfile.TemporaryDirectory(prefix="modtests-") as folder:
        events, log = Path(folder, "events"), Path(folder, "log")
        events.touch()
        with log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", "pytest", "-p", plugin, "--collect-only", *arguments],
                env={**env, SETTINGS_VARIABLE: str(events)},
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            status = _wait(process, events, timeout)
        finally:
            _end(process)
        whole_lines = events.read_bytes().rpartition(b"\n")[0]
        return (
            msgspec.json.Decoder(Message).decode_lines(whole_lines),
            status,
            log.read_text(encoding="utf-8", errors="replace")[-8000:].strip(),
        )


def _wait(process: subprocess.Popen[bytes], events: Path, timeout: float) -> int | None:
    """Waits as long as events keep coming."""
    size, silence, step = 0, 0.0, 0.25
    while silence < timeout:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(step)
        size, before = events.stat().st_size, size
        silence = silence + step if size == before else 0.0
    return None


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        process.terminate()  # The collector answers with its stack, and lives on.
        time.sleep(0.5)
        end_tree(process.pid)
        process.wait()
    end_group(process.pid)


def _ending(status: int | None) -> str:
    return "hung (timeout)" if status is None else describe_exit(status)


def _reminder(backend: Backend, output: str) -> str:
    if not backend.args:
        return ""
    where = " A conftest.py that defines an option must lie in or above a path, or in `testpaths`."
    hint = where if "unrecognized arguments" in output else ""
    return f"\n[tool.modtests.backends.{backend.name}] adds {shlex.join(backend.args)}.{hint}"


def _complaint(output: str) -> str:
    """pytest's own message, without its usage text."""
    _, marker, message = output.partition("ERROR: ")
    if not marker:
        return output
    if message.startswith("usage:"):
        message = "pytest says: " + message.partition("error: ")[2].partition("\n  inifile")[0]
    return message.partition("\n\n")[0]
