"""Keeps two commands from writing the same results at once."""

import contextlib
import os
import platform
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec
import psutil

from modtests_ci.errors import UsageError
from modtests_ci.text import clip, escaped


class _Claim(msgspec.Struct, frozen=True):
    host: str
    pid: int
    born: float
    shard: str | None
    command: str

    def is_alive(self) -> bool:
        try:
            process = psutil.Process(self.pid)
            same = abs(process.create_time() - self.born) < 2  # The system's clock may be set.
            return same and process.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False


@contextlib.contextmanager
def claim(folder: Path, shard: str | None = None) -> Iterator[None]:
    """Holds the whole folder, or one shard of it, against the other commands of this machine."""
    command = escaped(clip(shlex.join(["modtests", *sys.argv[1:]]), 200))
    ours = _Claim(platform.node(), os.getpid(), psutil.Process().create_time(), shard, command)
    file, is_new = folder / f".running-{ours.host}-{ours.pid}", not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        file.write_bytes(msgspec.json.encode(ours))  # First, so that one of two sees the other.
        for path in folder.glob(".running-*"):
            _refuse_rival(ours, path)
        yield
    finally:
        with contextlib.suppress(OSError):
            file.unlink(missing_ok=True)
            if is_new:
                folder.rmdir()


def _refuse_rival(ours: _Claim, path: Path) -> None:
    try:
        other = msgspec.json.decode(path.read_bytes(), type=_Claim)
    except (OSError, msgspec.DecodeError):
        return
    if other.host != ours.host or other == ours:
        return
    if not other.is_alive():
        path.unlink(missing_ok=True)
    elif other.shard is None or ours.shard in (None, other.shard):
        raise UsageError(
            f"`{other.command}` (process {other.pid}) is still writing to {path.parent}. "
            "Wait for it, or choose another --out."
        )
