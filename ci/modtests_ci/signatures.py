"""An error in words that its tests share: without numbers, paths or the values of their axes."""

import functools
import re
from collections.abc import Sequence

from msgspec.structs import replace

from modtests_ci.records.finding import Finding, Raised, code_in
from modtests_ci.records.operators import missing_operator
from modtests_ci.records.plan import Axes
from modtests_ci.text import top_line

_MAX_LENGTH = 600
_COMPARED_LENGTH = 200
"""Far shorter, so that long lines agree wherever the width of their numbers had them cut."""
_SIGNED_LENGTH = 300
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
"""What a wrapper says before it quotes the error that it met."""
_QUOTED = re.compile(r"[\w.]*(?:Error|Exception): \S")
"""The last line of a traceback that a message holds, as those of TorchScript and DataLoader do."""
_CALL = re.compile(r"(?<=<module>) on [^:]*(?=: )")
"""The inputs of a cell, in a journal that has no findings."""
BARE_ASSERTION = re.compile(r"AssertionError(: assert .*)?")
"""It has no words of its own, so only its line tells it from another."""
_FOLDERS = re.compile(r"(?<![\w.)\]<>/:])(?:[A-Za-z]:)?(?:[/\\]+[\w.@+~-]+)+[/\\]+(?=[\w.])")
_NOT_FINITE = re.compile(r"(?<!\w)-?(?:nan|inf)\b|\[\]")
_NESTED = re.compile(r"(?:\[ *)*\bN\b\]*(?:, *(?:(?:\[ *)*N\b|\.\.\.)\]*)*")
_SCALAR_TYPES = {
    "float16": "Half",
    "bfloat16": "BFloat16",
    "float32": "Float|float",
    "float64": "Double|double",
    "complex64": "ComplexFloat",
    "complex128": "ComplexDouble",
}
"""What torch's C++ calls each dtype."""


def headline(finding: Finding) -> str:
    """The first line of its exception, or else of its symptom."""
    if not finding.raised:
        return top_line(finding.symptom)[:_MAX_LENGTH]
    first = finding.raised[0]
    return ": ".join(filter(None, (first.name, top_line(first.text)[:_MAX_LENGTH])))


def signature(finding: Finding, axes: Axes, test: str) -> str:
    """Its error in words that no seed, machine, line number or axis value changes.

    Baselines store these words, so a change to them makes known failures new.
    """
    if operator := missing_operator(finding):
        return f"missing operator {operator}"
    if finding.wrong_values:
        return "wrong values"
    if not finding.raised:
        return f"a failed check: {finding.cause}" if finding.cause else "a failed check"
    first, last, code = finding.raised[0], finding.raised[-1], code_in(finding.line)
    error = _lasting_words(first, finding, axes, test)
    if _is_assertion(first) and code.startswith("self.assert"):
        error = first.name
    if code and (_is_assertion(first) or error == first.name):
        error += f" at `{code}`" + (finding.caller and f" in `{finding.caller}`")
    if last is not first and (root := _lasting_words(last, finding, axes, test)) not in error:
        error += f", from {root}"
    return error


def distinct_errors(findings: Sequence[Finding]) -> list[Finding]:
    """The first of each error among those of one test, which may have thousands of subtests."""
    first: dict[tuple[str, str], Finding] = {}
    for finding in findings:
        first.setdefault((finding.symptom, signature(finding, {}, "")), finding)
    return list(first.values())


@functools.lru_cache(maxsize=1024)
def without_numbers(line: str) -> str:
    """Numbers become N, and a shape or list of any length one N. `float32` stays as it is."""
    return _SEVERAL.sub("N", _NUMBER.sub("N", line))[:_COMPARED_LENGTH]


def _lasting_words(raised: Raised, finding: Finding, axes: Axes, test: str) -> str:
    if not _is_assertion(raised):
        raised = replace(raised, text=_gist(raised.text))
    error = _FOLDERS.sub("<folder>/", without_axes(replace(finding, raised=(raised,)), axes))
    if BARE_ASSERTION.fullmatch(error):
        return raised.name
    if names := _SCALAR_TYPES.get(axes.get("dtype", "")):
        named = rf"(?:\bc10::|\b|(?=[A-Z]))(?<!Complex)(?:{names})(?=\b|Tensor|Type)"
        error = re.sub(named, "<dtype>", error)
    if not finding.check:
        error = _without_params(error, test)
    error = _SEVERAL.sub("N", _NOT_FINITE.sub("N", _NUMBER.sub("N", error)))
    error = _NESTED.sub(lambda m: "N" + "]" * (m[0].count("]") - m[0].count("[")), error).strip()
    return error if len(error) <= _SIGNED_LENGTH else f"{error[:_SIGNED_LENGTH].rstrip()}..."


def _is_assertion(raised: Raised) -> bool:
    return not {"AssertionError", "Failed"}.isdisjoint(raised.types)


def _gist(text: str) -> str:
    """What went wrong, where the first line only announces it."""
    first, *rest = [line.strip() for line in text.splitlines() if line.strip()] or [""]
    if quoted := [line for line in rest if _QUOTED.match(line)]:
        return quoted[-1]
    return f"{first} {rest[0]}" if rest and first.endswith(":") else first


def without_axes(finding: Finding, axes: Axes) -> str:
    """Its headline without the test's own axis values, so that one fault of many tests is one."""
    line = _WRAPPING.sub("", headline(finding), count=1)
    for axis in _NAMED_AXES:
        value = axes.get(axis)
        if value and value in line:
            line = _word(value, axis == "module").sub(f"<{axis}>", line)
    return _CALL.sub("", line)


def _without_params(error: str, test: str) -> str:
    """A short parameter may be any word of the sentence, and so counts only in quotes."""
    name, colon, text = error.partition(": ")
    params = test.partition("[")[2].removesuffix("]")
    for param in dict.fromkeys((params, *params.split("-"))):
        if param[:1].isalpha() and param in text and not _NOT_FINITE.fullmatch(param):
            start, end = (r"(?<![\w<])", r"(?!\w)") if len(param) > 2 else ("(?<=')", "(?=')")
            text = re.sub(start + re.escape(param) + end, "<param>", text)
    return name + colon + text


@functools.lru_cache(maxsize=1024)
def _word(value: str, with_arguments: bool) -> re.Pattern[str]:
    arguments = r"(?:\((?:[^()]|\([^()]*\))*\))?" if with_arguments else ""
    return re.compile(rf"(?<!\w){re.escape(value)}(?!\w){arguments}")
