"""Writes a file so that a reader finds the whole of the old one, or the whole of the new."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from modtests_ci.errors import UsageError

_OTHER_OUT = "Give --out a folder that is writable and has room."


def save(chunks: Iterable[bytes], path: Path, cure: str = _OTHER_OUT) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.writelines(chunks)
        partial.replace(path)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. {cure}") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
