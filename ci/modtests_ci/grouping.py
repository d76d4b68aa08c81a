"""Which findings are one fault. The summary and `modtests.check` both ask here.

Each finding has a few keys, and findings that share a key are in one group.
"""

import functools
import re
from collections.abc import Hashable, Iterator, Sequence

from msgspec.structs import replace

from modtests_ci.records.finding import Finding, Raised
from modtests_ci.records.operators import missing_operator
from modtests_ci.records.plan import Axes

Located = tuple[Finding, Axes]

WRONG_DTYPE = "dtype"
"""The `cause` of an output in another dtype, which explains no fault of another check."""

_MAX_LENGTH = 600
_COMPARED_LENGTH = 200
"""Far shorter, so that long lines agree wherever the width of their numbers had them cut."""
_SIGNED_LENGTH = 300
_ERROR_START = 40
"""Within one module, errors that begin alike are one: their ends name dtypes and shapes."""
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
_BARE_ASSERTION = re.compile(r"AssertionError(: assert .*)?")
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


def group_findings(located: Sequence[Located]) -> list[list[int]]:
    """Indices into `located`. In a group, failures precede advisories, and echoes come last.

    A failure that is known only as text is a finding with just a `symptom`.
    """
    ranked = sorted(range(len(located)), key=lambda index: located[index][0].kind != "failure")
    inner = repeats(located)
    sources = _roots(_sources(located, ranked) | inner)
    keys = [list(_keys(*each)) for each in located]
    leaders: dict[Hashable, Hashable] = {}

    def leader(key: Hashable) -> Hashable:
        while (above := leaders.setdefault(key, key)) != key:
            leaders[key] = key = leaders[above]
        return key

    originals = [index for index in ranked if index not in sources]
    for index in originals:
        for key in keys[index]:
            leaders[leader(key)] = leader(keys[index][0])
    groups: dict[Hashable, list[int]] = {}
    for index in (*originals, *sources):
        # An echo joins two groups with each other no more than it founds one.
        own = () if index in inner and index in sources else keys[index]
        choices = (*own, keys[sources.get(index, index)][0])
        groups.setdefault(leader(next(k for k in choices if k in leaders)), []).append(index)
    return list(groups.values())


def repeats(located: Sequence[Located]) -> dict[int, int]:
    """For each finding that repeats one in a part of its module, the innermost such."""
    first: dict[Hashable, int] = {}
    holders = [index for index, (finding, _) in enumerate(located) if finding.parts]
    for index, (finding, axes) in enumerate(located if holders else ()):
        first.setdefault((axes.get("module"), _evidence(finding, axes)), index)
    found = {}
    for index in holders:
        parts, evidence = located[index][0].parts, _evidence(*located[index])
        sources = [first[part, evidence] for part in parts if (part, evidence) in first]
        if sources:
            found[index] = min(sources, key=lambda at: len(located[at][0].parts))
    return _roots(found)


def _roots(sources: dict[int, int]) -> dict[int, int]:
    """Follows each to its end. Findings that explain each other explain nothing."""
    roots = {}
    for start, index in sources.items():
        seen = {start}
        while index in sources and index not in seen:
            seen.add(index)
            index = sources[index]
        if index not in sources:
            roots[start] = index
    return roots


def _evidence(finding: Finding, axes: Axes) -> Hashable:
    what = without_numbers(_without_axes(finding, axes)) if finding.raised else finding.check
    return finding.kind, finding.line, what


def headline(finding: Finding) -> str:
    """The first line of its exception, or else of its symptom."""
    if not finding.raised:
        return _first_line(finding.symptom)
    first = finding.raised[0]
    return ": ".join(filter(None, (first.name, _first_line(first.text))))


def shared_headline(located: Sequence[Located]) -> str:
    """Leaves out only what differs within the group. If all of it differs, it is the first's."""
    lines = {headline(finding) for finding, _ in located}
    if len(lines) > 1:
        lines = set(map(without_numbers, lines))
    if len(lines) > 1:
        lines = {without_numbers(_without_axes(*each)) for each in located}
    return lines.pop() if len(lines) == 1 else headline(located[0][0])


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
    first, last, code = finding.raised[0], finding.raised[-1], finding.line.partition(": ")[2]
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


def _keys(finding: Finding, axes: Axes) -> Iterator[Hashable]:
    module = axes.get("module", "")
    if operator := missing_operator(finding):
        yield "operator", operator
        return
    if finding.cause:
        yield "cause", module, finding.cause
    if finding.check and not finding.raised:
        # Wrong numbers in two modules give no sign of being one fault.
        if not finding.cause:
            yield "check", module, finding.check
        return
    error = _without_axes(finding, axes)
    bare = _BARE_ASSERTION.fullmatch(error)
    yield "error", finding.line if bare or finding.check else "", without_numbers(error)
    if finding.check:
        yield "origin", module, finding.line or error[:_ERROR_START]
        if not bare:  # At another line, it is the same error only word for word.
            yield "error", "", error


def _sources(located: Sequence[Located], ranked: Sequence[int]) -> dict[int, int]:
    """For each echo, the finding in the same case of another check that explains it."""
    first: dict[tuple[str | None, ...], int] = {}
    for index in ranked:
        finding, axes = located[index]
        if finding.check and finding.cause != WRONG_DTYPE:
            where = axes.get("module"), finding.case, finding.check
            first.setdefault(where, index)
            first.setdefault((*where, axes.get("dtype")), index)

    def root(index: int, seen: tuple[int, ...]) -> int:
        finding, axes = located[index]
        fails = finding.kind == "failure"
        for check in finding.echoes:
            where = axes.get("module"), finding.case, check
            # An advisory explains no failure. A fault in another dtype explains no advisory, and a
            # plain call's explains no failure that takes a variation.
            crosses = fails and (not finding.varies or check in finding.varies)
            for source in (first.get((*where, axes.get("dtype"))), first.get(where))[: 1 + crosses]:
                if source is None or source in seen:
                    continue
                if not fails or located[source][0].kind == "failure":
                    return root(source, (*seen, source))
        return index

    sources: dict[int, int] = {}
    for index in ranked:
        finding = located[index][0]
        may_echo = finding.echoes and not missing_operator(finding)
        if may_echo and (source := root(index, (index,))) != index:
            sources[index] = source
    # Checks that echo each other explain nothing.
    return {index: source for index, source in sources.items() if source not in sources}


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0].strip()[:_MAX_LENGTH]


def _lasting_words(raised: Raised, finding: Finding, axes: Axes, test: str) -> str:
    if not _is_assertion(raised):
        raised = replace(raised, text=_gist(raised.text))
    error = _FOLDERS.sub("<folder>/", _without_axes(replace(finding, raised=(raised,)), axes))
    if _BARE_ASSERTION.fullmatch(error):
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


def _without_axes(finding: Finding, axes: Axes) -> str:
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
