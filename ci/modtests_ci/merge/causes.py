"""A failure's cause: its error, without what differs from one occurrence to the next."""

import functools
import re

from modtests_ci.records.summary import Result

_MAX_LENGTH = 600
_COMPARED_LENGTH = 200
"""Far shorter, so that long lines agree wherever the width of their numbers had them cut."""
_NAMED_AXES = ("module", "dtype", "device", "mode")
_NUMBER = re.compile(
    r"""
      \b0x[0-9a-fA-F]+\b                              # an address
    | \b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b # a UUID
    | \b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,}\b        # a hash, or Java's address
    | (?<=\bgw)\d+ | (?<=[/\\]tmp)\w{8}\b             # an xdist worker; a temporary file
    | (?<![^\W_])-?\d+(?:[.,]\d+)*(?:[eE][-+]?\d+)?   # a number that is no part of a word,
      (?:\.(?=[,\])]))?                               # with the point of torch's `1.`
    """,
    re.VERBOSE,
)
_SEVERAL = re.compile(r"(?<=[(\[]) *N(?:(?:, *|x)N)*,?(?=[)\]])|\bN(?:x\d+)+")
_WRAPPING = re.compile(r"^.*: (?=[\w.]*(?:Error|Exception): \S)")
"""What a check or a wrapper says before it quotes the error that it met."""
_CALL = re.compile(r"(?<=<module>) on [^:]*(?=: )")
"""The inputs on which a cell called its module."""


def headline(result: Result) -> str:
    """The first line of its last failure."""
    failures = (attempt for attempt in reversed(result.attempts) if attempt.failed)
    attempt = next(failures, None)
    if attempt is None:
        return "failed without a message"
    return attempt.headline.strip()[:_MAX_LENGTH] or f"{attempt.outcome} without a message"


@functools.lru_cache(maxsize=1024)
def without_numbers(line: str) -> str:
    """Numbers become N, and a shape or list of any length one N. `float32` stays as it is."""
    return _SEVERAL.sub("N", _NUMBER.sub("N", line))[:_COMPARED_LENGTH]


def cause(result: Result) -> str:
    """Also leaves out the test's own id and axis values, so that one fault of many is one."""
    line = _WRAPPING.sub("", headline(result), count=1)
    if "::" in result.id:
        line = line.replace(result.id, "<test>")
    for axis in _NAMED_AXES:
        value = result.axes.get(axis)
        if value and value in line:
            line = _word(value, axis == "module").sub(f"<{axis}>", line)
    return without_numbers(_CALL.sub("", line))


@functools.lru_cache(maxsize=1024)
def _word(value: str, with_arguments: bool) -> re.Pattern[str]:
    arguments = r"(?:\((?:[^()]|\([^()]*\))*\))?" if with_arguments else ""
    return re.compile(rf"(?<!\w){re.escape(value)}(?!\w){arguments}")
