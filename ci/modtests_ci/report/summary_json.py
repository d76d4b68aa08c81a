"""summary.json: the record itself."""

import json
from collections.abc import Iterator

import msgspec

from modtests_ci.records.summary import Summary

_TESTS_PER_LINE = 1_000


def render_json(summary: Summary) -> Iterator[bytes]:
    """The verdict and counts on the first line; the tests follow in slices, to bound memory."""
    rest = msgspec.structs.asdict(summary)
    tests = rest.pop("tests")
    yield to_json(rest)[:-1] + b',"tests":['
    for start in range(0, len(tests), _TESTS_PER_LINE):
        yield b",\n" if start else b"\n"
        yield to_json(tests[start : start + _TESTS_PER_LINE])[1:-1]
    yield b"]}\n"


def to_json(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        # The name of a file that is not UTF-8 holds lone surrogates, which strict readers refuse.
        return json.dumps(msgspec.to_builtins(value), ensure_ascii=False).encode(errors="replace")
