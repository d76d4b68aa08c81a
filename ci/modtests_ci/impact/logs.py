"""What a shard's supervisor and its pytest processes tell each other, in a scratch folder."""

from msgspec import Struct

PROJECT_FILE = "project.json"


class Project(Struct, frozen=True):
    root: str
    files: list[str]


class Entry(Struct, frozen=True, array_like=True, gc=False):
    """A line of one process's log. It numbers the nodes in the order in which it names them."""

    test: str
    """Empty in the last line."""
    file: str
    """The test's own, if that is in the project."""
    ran: list[int]
    needs: dict[int, list[int]]
    names: list[str]
