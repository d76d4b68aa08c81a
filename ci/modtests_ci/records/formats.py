"""Format numbers: every file of ours carries one, and a newer one is refused by name."""

import zlib
from pathlib import Path
from typing import TypeVar

import msgspec

from modtests_ci.errors import UsageError

FORMAT = 1
MARK = b'{"format":'
"""How a plan and a summary begin."""

T = TypeVar("T")


class NewerFormat(UsageError):
    def __init__(self, path: Path, found: int, newest: int = FORMAT) -> None:
        super().__init__(
            f"{path} has format {found}, and this modtests reads up to format {newest}. "
            "Upgrade modtests."
        )


class _Numbered(msgspec.Struct):
    format: int


def decode(data: bytes, kind: type[T], path: Path) -> T:
    """One JSON document of ours. Raises `UsageError`, naming `path`."""
    try:
        text = data.decode("utf-8-sig")
        found = msgspec.json.decode(text, type=_Numbered).format
        if found > FORMAT:
            raise NewerFormat(path, found)
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UsageError(
            f"{path} is damaged ({error}). Copy it again, or repeat the run that wrote it."
        ) from None


def pack(record: msgspec.Struct) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(record), 1)


def unpack(packed: bytes, kind: type[T]) -> T:
    """Raises `ValueError` for what is damaged."""
    try:
        return msgspec.msgpack.decode(zlib.decompress(packed), type=kind)
    except (zlib.error, msgspec.DecodeError) as error:
        raise ValueError(str(error)) from None
