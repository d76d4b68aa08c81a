"""Walks a JUnit file in constant memory, with entities off.

junitparser's own `fromfile` holds the whole tree, expands entities, rejects Eclipse's root, and
gives nothing of a file that is cut off. So lxml drives, and junitparser reads the elements.
"""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from lxml import etree

from modtests_ci.errors import UsageError
from modtests_ci.merge.inputs.junit import long_texts

Element = etree._Element

MAX_BYTES = 2 * 2**30
MAX_DEPTH = 200
"""Elements around a testcase or suite."""
TOO_DEEP = f"nests deeper than the limit of {MAX_DEPTH} elements. Flatten its suites."

ROOTS = ("testsuites", "testsuite", "testrun")
# Cobertura's and Clover's coverage, JaCoCo's, Maven's own files, and lint results.
_NEIGHBOURS = ("coverage", "report", "project", "failsafe-summary", "checkstyle")

_NO_MEMORY = 2
"""libxml2's code for it, which lxml raises as a syntax error."""

# Without huge_tree, libxml2 stops at 10 MB of one test's output, which real suites exceed.
_PARSING: dict[str, Any] = {
    "resolve_entities": False,
    "load_dtd": False,
    "no_network": True,
    "huge_tree": True,
    "remove_comments": True,
    "remove_pis": True,
}


class BadFile(Exception):
    """The message completes a sentence that begins with the file's name."""


class OtherKind(BadFile):
    """Known to be no report of tests. An unknown kind may be an error page in place of one."""


FAULTS = (BadFile, UsageError, OSError, MemoryError, etree.XMLSyntaxError)


def unreadable(path: Path, fault: Exception) -> str:
    """The message for one of `FAULTS`."""
    if isinstance(fault, UsageError):
        return str(fault)
    if isinstance(fault, OSError):
        return f"Cannot read {path}: {fault.strerror or fault}."
    if isinstance(fault, MemoryError) or getattr(fault, "code", None) == _NO_MEMORY:
        return f"Memory ran out while {path} was read. Split it, or merge on a larger machine."
    if isinstance(fault, etree.XMLSyntaxError):
        if "Excessive depth" in fault.msg:  # libxml2's own limit, met before any element ended
            return f"{path} {TOO_DEEP}"
        return f"{path} is cut off, or is not XML ({fault.msg}). Write or copy it again."
    return f"{path} {fault}"


def digest(path: Path) -> str:
    """Of the file's bytes. Raises `BadFile` unless it is a JUnit file within the limits."""
    _root(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def is_ours(path: Path) -> bool:
    try:
        return _root(path).get("name") == "modtests"
    except FAULTS:
        return False


@contextlib.contextmanager
def elements(path: Path) -> Iterator[Iterator[tuple[str, Element]]]:
    """Each testcase, suite and root as it ends. Raises `etree.XMLSyntaxError` where XML does."""
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(_opened(path))
        if long_texts.has_long_text(file):
            file.seek(0)
            copy = stack.enter_context(tempfile.TemporaryFile())
            with contextlib.suppress(ValueError, LookupError):  # lxml knows more encodings.
                long_texts.copy_shortened(file, copy)
                file = copy
        file.seek(0)
        tags = [f"{{*}}{name}" for name in ("testcase", *ROOTS)]
        yield etree.iterparse(file, tag=tags, **_PARSING)


def leading_properties(element: Element) -> Element | None:
    """Only its first child: a search would visit each child of a suite of any size."""
    first = next(element.iterchildren("*"), None)
    return first if first is not None and local_name(first) == "properties" else None


def local_name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def enclosing(element: Element) -> list[Element]:
    """The element and all around it, outermost first."""
    chain = [element, *element.iterancestors()]
    if len(chain) > MAX_DEPTH:
        raise BadFile(TOO_DEEP)
    return chain[::-1]


def _root(path: Path) -> Element:
    if not path.is_file():
        raise BadFile("is not a regular file. Save the report to one.")
    if path.stat().st_size > MAX_BYTES:
        raise BadFile(f"is larger than the limit of {MAX_BYTES // 2**30} GiB. Split it.")
    with _opened(path) as file:
        root: Element = next(etree.iterparse(file, events=("start",), **_PARSING))[1]
    if local_name(root) not in ROOTS:
        fault = OtherKind if local_name(root) in _NEIGHBOURS else BadFile
        raise fault(f"is not JUnit XML: its root is <{local_name(root)}>. Name the reports alone.")
    # Even with resolve_entities off, libxml2 would expand them within attributes.
    dtd: Any = root.getroottree().docinfo.internalDTD
    if dtd is not None and dtd.entities():
        raise BadFile("declares entities, which are never expanded. Remove its DOCTYPE.")
    return root


def _opened(path: Path) -> IO[bytes]:
    """By a name in bytes, since lxml cannot encode every name that a file may have."""
    return open(os.fsencode(path), "rb")  # noqa: PTH123
