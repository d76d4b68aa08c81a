"""What pytest-cov measured, in one shard and in all."""

from msgspec import Struct


class Measured(Struct, frozen=True, gc=False):
    """One file. A line is spelled `12`, and a branch `12>14`."""

    size: int
    """How many lines and branches it has."""
    missed: tuple[str, ...]
    covered: tuple[str, ...]
    digest: str
    """Of its text, by which a copy under another path is known."""


class Coverage(Struct, frozen=True):
    """Of one shard."""

    threshold: float
    """One that only the merge can judge; else 0."""
    precision: int
    files: dict[str, Measured]
    """By the path from the project's folder or, for an installed file, from site-packages."""


class Total(Struct, frozen=True):
    """Of all the shards of one variant."""

    variant: str
    percent: float
    precision: int
    is_whole: bool
    """Whether each shard ran to its end."""
    files: dict[str, Measured]
