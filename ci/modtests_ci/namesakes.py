"""Other programs' files that have the name of one of ours. They are renamed, never replaced."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path


def set_aside(path: Path, mark: bytes, say: Callable[[str], None]) -> None:
    """Rename the file at `path`, unless there is none or it is ours."""
    if path.is_file() and not bears_mark(path, mark):
        kept = path.rename(next(place for place in places_aside(path) if not place.exists()))
        say(f"{path} is another program's, and is kept as {kept}. Use --out to avoid this.")


def places_aside(path: Path) -> Iterator[Path]:
    return (path.with_name(f"{path.name}.{n}.orig") for n in itertools.count(1))


def bears_mark(path: Path, mark: bytes) -> bool:
    """Whether `path` is a file of ours. An empty one may be, from a full disk, and is no loss."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(1024)
    return mark in start or not start
