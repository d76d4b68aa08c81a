"""How a check says no. Each of these exceptions holds the fields of a finding."""

import contextlib
import re
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from modtests.engine.lines import line_of
from modtests_ci.records.finding import NOT_FINITE as NOT_FINITE
from modtests_ci.records.finding import STALE as STALE
from modtests_ci.records.finding import WRONG_DTYPE as WRONG_DTYPE
from modtests_ci.records.finding import Finding, Kind, raised_from
from modtests_ci.records.operators import missing_operator
from modtests_ci.wording import describe

UNREGISTERED = "unregistered"
"""The cause of every fault that an attribute unknown to torch explains."""

NOT_SWAPPED = "not swapped"
"""A plain attribute may block swapping, but registering it would be no cure."""

_FLOAT = r"\b(?i:b?float\d*|half|double|complex\w*)(Tensor)?\b"
_CURES = {
    r"not compiled with \w+ enabled|no NVIDIA driver|No CUDA GPUs": (
        "Take the device from the input, as in device=x.device, and do not name one."
    ),
    r"same device|on device|different devices|device type for|type \(torch\.\w+\.\w+Tensor": (
        "Create tensors with device=x.device, and register those that the module keeps."
    ),
    r"can't convert \S+ device type tensor to numpy": "Call cpu() before numpy().",
    r"unsupported ScalarType BFloat16": "NumPy has no bfloat16. Call float() before numpy().",
    rf"^RuntimeError: (?!.*not implemented).*({_FLOAT}.*{_FLOAT}|same (d|scalar )?type)": (
        "Create tensors with dtype=x.dtype, or cast them where they meet."
    ),
    r"view size is not compatible": "Call reshape() in place of view().",
    r"modified by an inplace operation|being (used in an in-place|modified inplace)": (
        "Make that operation out of place."
    ),
    r"derivative for .* is not implemented": (
        "Detach what goes into that operation, or use one that has a derivative."
    ),
    r"that requires grad": "Detach the tensor there.",
}
_LACKING = {r".": "The backend lacks this kernel. Add it, or compute that step in another way."}
_AT_THAT_LINE = "If the case's arguments and inputs suit the module, the fault is at that line."
_IN_BACKWARD = "Backward raised it. torch.autograd.detect_anomaly() shows the step's line."
_IN_THE_CASE = "Check that the case's args, method and inputs suit the module."

Cures = Mapping[str, str]
"""By a pattern that is searched for in the error, which reads as in `TypeError: its text`."""


class Source(Protocol):
    """An operation in the module's code."""

    @property
    def name(self) -> str: ...
    @property
    def line(self) -> str: ...


@dataclass(eq=False)
class Remark(Exception):
    """What a check has to say of a trial."""

    kind: ClassVar[Kind]

    symptom: str = ""
    """What was seen; or, with an `error`, what was being done."""
    cure: str = ""
    cause: str = ""
    """A label that joins faults which look different and are one."""
    error: BaseException | None = None
    """What the module raised."""
    source: Source | None = None
    """The operation in which it starts."""
    line: str = ""
    conditions: Mapping[str, int | str] = field(default_factory=dict)
    """The variation of the case in which it shows."""
    reason: str = ""
    """Why it is accepted, if it is a known failure."""
    subject: str = ""
    """The result that differs, or the tensor that was written into or around."""
    index: tuple[int, ...] = ()
    allowed: Tensor | None = None
    """Of a result that differs: its worst element, and the error allowed in each."""
    is_nan: bool = False
    """Whether that element is NaN."""
    is_slight: bool = False
    """Whether all that differs is within a small multiple of its bound."""
    is_marginal: bool = False
    """Whether so few elements differ, and by so little, that chance in the rounding may be all."""

    def finding(self, **more: Any) -> Finding:
        starts = f" It starts in {self.source.name}()" if self.source else ""
        line = self.source.line if self.source else self.error and line_of(self.error)
        return Finding(
            "known" if self.reason else self.kind,
            self.symptom + starts,
            raised_from(self.error),
            self.line or line or "",
            self.cure,
            cause=self.cause,
            reason=self.reason,
            wrong_values=isinstance(self, Mismatch),
            **more,
        )

    def __str__(self) -> str:
        return describe(self.finding())


class Fault(Remark, AssertionError):
    """A broken promise."""

    kind: ClassVar[Kind] = "failure"

    def but(self, kind: type["Fault"] | None = None, also: str = "", **changes: Any) -> "Fault":
        """The same with some fields changed, and `also` added to the symptom."""
        given = {each.name: getattr(self, each.name) for each in fields(self)} | changes
        given["symptom"] = f"{given['symptom']} {also}".strip()
        return (kind or type(self))(**given)


class Mismatch(Fault):
    """Two results differ in value, though not in nesting or shape."""


class Advisory(Fault):
    """What may be a deliberate choice. It fails only a strict run."""

    kind: ClassVar[Kind] = "advisory"


class Unchecked(Remark):
    """The promise could not be put to the test, for the reason given."""

    kind: ClassVar[Kind] = "unchecked"


class Accepted(Exception):
    """Ends a check whose only faults are known ones."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class Excuse(Remark):
    """A rule let a miss pass. It is never raised."""

    kind: ClassVar[Kind] = "excused"


@contextlib.contextmanager
def blaming(
    when: str, cure: str | Cures, cause: str = "", kind: type[Fault] = Fault
) -> Iterator[None]:
    """Turn an error of the module into a fault that says what was being done to it.

    A plain `cure` has to fit any error.
    """
    try:
        yield
    except Remark:
        raise
    except Exception as error:
        fitting = cure if isinstance(cure, str) else cure_for(error, cure)
        raise kind(when, fitting, cause, error) from error


def as_fault(error: BaseException) -> Fault:
    if isinstance(error, Fault):
        return error
    # An assertion of the user's says all that there is to say. torch's on CUDA does not.
    if isinstance(error, AssertionError) and "not compiled with" not in str(error):
        return Fault(error=error)
    return Fault(cure=cure_for(error, {}), error=error)


def cure_for(error: BaseException, cures: Cures) -> str:
    """The first of these that fits, or else a common one that does, or else where to look."""
    text = f"{type(error).__name__}: {error}"
    common = _LACKING if missing_operator(Fault(error=error).finding()) else _CURES
    for pattern, cure in (*cures.items(), *common.items()):
        if re.search(pattern, text):
            return cure
    if line_of(error):
        return _AT_THAT_LINE
    return _IN_BACKWARD if is_from_backward(error) else _IN_THE_CASE


def is_from_backward(error: BaseException) -> bool:
    entries = torch.autograd.backward.__code__, torch.autograd.grad.__code__
    return any(frame.f_code in entries for frame, _ in traceback.walk_tb(error.__traceback__))


def or_wider(dtype: torch.dtype) -> str:
    """The end of a cure. It is empty where the dtype is wide already."""
    return ", or do that step in float32" if dtype.to_real().itemsize < 4 else ""
