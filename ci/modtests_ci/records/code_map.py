"""What each test ran: one shard's `Traces`, and the `CodeMap` that a merge makes of them.

Both are graphs of nodes, whose names `impact.nodes` explains. A test or a node *needs* the nodes
by which a change can reach it.
"""

from msgspec import Struct

from modtests_ci.records.plan import Conditions

TRACES_FILE = "code-map.bin"

MAP_FORMAT = 1
"""A map of any other number is not used, so raise it when the meaning of a node changes."""


class Edit(Struct, frozen=True):
    """A file that was not as committed."""

    digest: str
    """Empty for a deleted file, and `UNKNOWN` where no one content is known."""
    source: bytes | None = None
    """Of a Python file."""


UNKNOWN = "?"


class Tree(Struct, frozen=True):
    """The files that ran: those of a commit, but for some."""

    commit: str
    edits: dict[str, Edit] = {}


class Traces(Struct, frozen=True):
    """What a shard's folder carries. Nodes are indices into `names`."""

    format: int
    execution: str
    """As in the journal's `Started`."""
    tree: Tree
    runner: str
    """A digest of the Python and the packages that ran it."""
    variables: list[str]
    """Words of the project's code that may name an environment variable."""
    names: list[str]
    needs: dict[int, list[int]]
    tests: dict[str, list[int]]


class MapHeading(Struct, frozen=True):
    format: int
    tree: Tree
    conditions: Conditions
    runners: tuple[str, ...]
    whole: bool
    """Whether its run left no test out."""


class CodeMap(Struct, frozen=True):
    """Of one backend and variant. A set of tests is packed, as one bit for each of `tests`."""

    heading: MapHeading
    tests: list[str]
    names: list[str]
    needed_by: dict[int, list[int]]
    """Between nodes."""
    reaches: dict[int, bytes]
    """The tests that need each node."""
    failed: bytes
    """A failure cuts a trace short."""
    used_device: bytes
    unplanned: bytes
    """Those that a runner collected and the planner did not."""
