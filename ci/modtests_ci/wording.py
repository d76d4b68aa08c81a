"""The words that every stage shares: counts, lists, times, and the text of a finding."""

from collections.abc import Sequence

from modtests_ci.records.finding import Finding
from modtests_ci.records.summary import DeviceUse

_ERROR_LINES, _ERROR_LENGTH = 6, 800


def describe(finding: Finding) -> str:
    """What was seen and raised, then where it starts, and the cure on the last line."""
    error = ""
    if finding.raised:
        first = finding.raised[0]
        text = "\n  ".join(first.text.strip().splitlines()[:_ERROR_LINES])[:_ERROR_LENGTH]
        error = f"{first.name}: {text}" if text else first.name
    seen = ": ".join(filter(None, (finding.symptom, error)))
    return "\n".join(filter(None, (seen, finding.line and f"  at {finding.line}", finding.cure)))


def first_line(finding: Finding) -> str:
    return describe(finding).partition("\n")[0]


def plural(count: int, noun: str) -> str:
    many = f"{noun[:-1]}ies" if noun.endswith("ry") else noun + "e" * noun.endswith("ss") + "s"
    return f"{count:,} {noun if count == 1 else many}"


def listed(names: Sequence[str], limit: int = 5) -> str:
    """As in `a, b and c`, or `a, b and 7 more`."""
    if len(names) > limit:
        names = [*names[: limit - 1], f"{len(names) - limit + 1:,} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes} min {rest:02} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02} min"
    )


def size(count: int) -> str:
    """Of so many bytes, as in `1.5 GiB`."""
    power = min(max(0, count.bit_length() - 1) // 10, 4)
    return f"{count / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power else f"{count} B"


def no_use(use: DeviceUse) -> str:
    """For a run in which no test is known to have used the device."""
    device = f"the device of {target_name(use.backend, use.variant)}"
    return (
        f"No test was seen to use {device}. {unknown_use(use)}"
        if use.unknown
        else f"No test used {device}."
    )


def unknown_use(use: DeviceUse) -> str:
    others, sentences = use.unknown - use.with_children, []
    if use.with_children:
        tests = plural(use.with_children, "test")
        sentences.append(f"{tests} had child processes, whose work is out of sight.")
    if others:
        sentences.append(f"torch's counters do not show it for {plural(others, 'test')}.")
    return " ".join(sentences)


def target_name(backend: str, variant: str) -> str:
    """A target is one backend and variant."""
    return " ".join(filter(None, (backend, variant))) or "tests"
