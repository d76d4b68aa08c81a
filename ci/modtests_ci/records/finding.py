"""What a test found, as fields. It becomes text only in a report."""

import linecache
import os
import re
import traceback
from pathlib import Path
from typing import Literal

from msgspec import Struct

from modtests_ci.text import escaped, str_of

Kind = Literal["failure", "advisory", "known", "unchecked", "excused"]
"""`known` is a failure that a known failure covers. `unchecked` is a case that could not be put to
the test, and `excused` a miss that a rule let pass."""

Source = Literal["", "xfail", "baseline"]
"""Which of a project's files accepts a failure. Empty for a case's `Xfail` and a gap of torch."""

NOT_FINITE, STALE, WRONG_DTYPE = "not finite", "stale", "dtype"
"""The values of `Finding.cause` that later stages know: a NaN or an infinity, a cache that outlives
its weights, and an output in another dtype. Baselines store them."""


class Raised(Struct, frozen=True):
    """An exception, as far as it can leave its process."""

    types: tuple[str, ...]
    """Its class and then that class's bases, each as `module.Name`; built-in ones bare."""
    text: str = ""

    @property
    def name(self) -> str:
        return self.types[0].rpartition(".")[2]


class Finding(Struct, frozen=True, omit_defaults=True):
    kind: Kind
    symptom: str = ""
    """What was seen; or, before an exception, what was being done."""
    raised: tuple[Raised, ...] = ()
    """The exception of the code under test, and then those that it was raised from."""
    line: str = ""
    """Where it starts in the code under test, as `file:number: code`."""
    cure: str = ""
    check: str = ""
    """Empty for a test that is no cell."""
    case: str = ""
    """As in `Linear(4, 2) on (3, 4)`."""
    cause: str = ""
    """A label for faults that look different and are one, such as `unregistered`."""
    echoes: tuple[str, ...] = ()
    """The checks whose failure in the same case would explain this one."""
    reason: str = ""
    """Why a known failure is accepted."""
    script: str = ""
    """A short Python program that shows the fault without modtests."""
    wrong_values: bool = False
    """Whether results differ in value, though not in nesting or shape."""
    varies: tuple[str, ...] = ()
    """If only a variation shows it, the checks that its conditions belong to, such as `sizes`."""
    known_from: Source = ""
    caller: str = ""
    """The code in a test's own function that led to `line`, if that lies elsewhere."""
    defined: str = ""
    """Of a cell's failure: where its module's method or its function begins, in `line`'s form."""
    parts: tuple[str, ...] = ()
    """The modules inside this one, with cells of their own, whose finding would explain it."""


def type_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")


def raised_from(error: BaseException | None) -> tuple[Raised, ...]:
    """An exception and its causes. That of a group is its first member."""
    chain: list[Raised] = []
    while error is not None and len(chain) < _MAX_CHAIN:
        types = tuple(map(type_name, type(error).__mro__[:-1]))
        chain.append(Raised(types, escaped(str_of(error)[:_MAX_TEXT])))
        error = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
    return tuple(chain)


def finding_of(error: BaseException) -> Finding:
    """With the line that raised, or that called a helper which hides itself, as `pytest.fail`."""
    shown = [
        (frame.f_code, number or 0)
        for frame, number in traceback.walk_tb(error.__traceback__)
        if not any(key in frame.f_locals or key in frame.f_globals for key in _HIDING)
    ]
    line = "".join(source_line(code.co_filename, number) for code, number in shown[-1:])
    tests = (source_line(c.co_filename, n) for c, n in shown[:-1] if c.co_name.startswith("test"))
    caller = code_in(next(tests, ""))
    return Finding("failure", raised=raised_from(error), line=line, caller=caller)


def source_line(file: str, number: int, root: Path | None = None) -> str:
    """As `Finding.line`, with a path that is the same on every machine."""
    inside = file.rpartition(f"-packages{os.sep}")[2]
    path = Path(inside.removeprefix(f"{root or _FIRST_FOLDER}{os.sep}"))
    return escaped(f"{path.as_posix()}:{number}: {linecache.getline(file, number).strip()[:200]}")


def place_in(line: str) -> tuple[str, str] | None:
    """The file and number of a `source_line`."""
    found = re.match(r"(.+?):(\d{1,9}):", line)
    return (found[1], found[2]) if found else None


def code_in(line: str) -> str:
    """The code of a `source_line`."""
    return line.partition(": ")[2]


_HIDING = ("__tracebackhide__", "__unittest")
_MAX_CHAIN, _MAX_TEXT = 8, 4000
_FIRST_FOLDER = Path.cwd()
