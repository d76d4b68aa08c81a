"""The names of a map's nodes. Paths start at the top of the repository, so never with a slash.

`net/layers.py` is what that file does when it is imported, and `net/layers.py::Block.forward` is
the body of a function, with all that is nested in it.
"""

SESSION = "/session"
"""What runs outside every test, file and fixture. All tests need it."""

PROCESS = "/process"
"""Another process, which may run or read anything."""

COMPILER = "/compiler"
"""A compiler, which reads functions without running them, and keeps what it has made."""

ANY_MODULE = "/modules"
"""What a file needs that computes the names of its imports."""

COLLECTED = "/collected"
"""It needs the test files, and so lists them."""

IMPORT = "<module>"
"""As a function's name: it shows that the file was seen being imported."""

SHARED = "/shared/"


def function(path: str, qualified_name: str) -> str:
    return f"{path}::{qualified_name.partition('.<locals>')[0]}"


def keeper(path: str, qualified_name: str) -> str:
    """A nested one has a node of its own, since the decorator around it runs on import."""
    return f"{path}::{qualified_name}"


def file_of(node: str) -> str:
    """Empty for a node that is neither a file nor a function."""
    return "" if node.startswith("/") else node.rpartition("::")[0] or node


def is_file(node: str) -> bool:
    return file_of(node) == node


def text(node: str) -> str:
    """A file or a function as something reads it, comments and all."""
    return f"/text/{node}"


def listing(folder: str) -> str:
    return f"/listing/{folder}"


def shared(name: str) -> str:
    """Work that serves several tests, as in `the module fixture 'db' of test_a.py`."""
    return SHARED + name
