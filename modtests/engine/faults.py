"""How a check says no, and how an error is traced to a line of the module's own code."""

import contextlib
import linecache
import re
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType

import torch

_PACKAGE = Path(__file__).parents[1]
_OURS = tuple(str(_PACKAGE / name) for name in ("engine", "checks", "devices", "inputs.py"))
_TORCH = str(Path(torch.__file__).parent / "_")[:-1]
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")

_CURES = {
    r"not compiled with \w+ enabled|no NVIDIA driver|No CUDA GPUs": (
        "Take the device from the input, as in device=x.device, and do not name one."
    ),
    r"same device|on device|device type|different devices": (
        "Create tensors with device=x.device, and register those that the module keeps."
    ),
    r"dtype|scalar type|should be the same": (
        "Create tensors with dtype=x.dtype, or cast them where they meet."
    ),
    r"view size is not compatible": "Call reshape() in place of view().",
    r"modified by an inplace operation": "Make that operation out of place.",
    r"requires grad": "Detach the tensor, or declare that input with modtests.inputs.constant().",
}


class Fault(AssertionError):
    """A broken promise. Faults of one case with the same `cause` are reported as one."""

    def __init__(self, message: str, *, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause


class Advisory(Fault):
    """What may be a deliberate choice. It fails only a strict run."""


class Unchecked(Exception):
    """The promise could not be put to the test, for the reason given."""


@contextlib.contextmanager
def blaming(when: str, cure: str, cause: str = "", kind: type[Fault] = Fault) -> Iterator[None]:
    """Turn an error of the module into a fault that says what was being done to it."""
    try:
        yield
    except (Fault, Unchecked):
        raise
    except Exception as error:
        message = f"{when}: {describe_error(error)}\n{cure}"
        raise kind(message, cause=cause or cause_of(error)) from error


def as_fault(error: Exception) -> Fault:
    if isinstance(error, Fault):
        return error
    cures = (cure for pattern, cure in _CURES.items() if re.search(pattern, str(error)))
    general = _AT_THAT_LINE if line_of(error) else _IN_THE_CASE
    cure = next(cures, general) if not _is_verdict(error) else ""
    fault = Fault(f"{describe_error(error)}\n{cure}".strip(), cause=cause_of(error))
    fault.__cause__ = error
    return fault


_AT_THAT_LINE = "If the case's arguments and inputs suit the module, the fault is at that line."
_IN_THE_CASE = "Check that the case's args, method and inputs suit the module."


def _is_verdict(error: Exception) -> bool:
    """An assertion of the user's says all that there is to say. torch's on CUDA does not."""
    return isinstance(error, AssertionError) and "not compiled with" not in str(error)


def describe_error(error: BaseException) -> str:
    text = "\n  ".join(str(error).strip().splitlines()[:6])[:800]
    return f"{type(error).__name__}: {text}{at(line_of(error))}"


def cause_of(error: BaseException) -> str:
    return line_of(error) or f"{type(error).__name__}: {str(error)[:30]}"


def line_of(error: BaseException) -> str:
    return own_line(reversed(list(traceback.walk_tb(error.__traceback__))))


def at(line: str) -> str:
    return f"\n  at {line}" if line else ""


def own_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """`file:line: code` for the first of these frames that lies in the nearest module's package.

    A line of torch, Python or a library such as einops would not tell its author what to change.
    """
    own = [(frame, number) for frame, number in frames if is_own(frame.f_code.co_filename)]
    home = next((_package(frame) for frame, _ in own if _is_of_module(frame)), None)
    for frame, number in own:
        if home in (None, _package(frame)):
            return show_line(frame.f_code.co_filename, number)
    return ""


def _is_of_module(frame: FrameType) -> bool:
    is_method = frame.f_code.co_varnames[:1] == ("self",)
    return is_method and isinstance(frame.f_locals.get("self"), torch.nn.Module)


def _package(frame: FrameType) -> str:
    """Empty for scripts, notebooks and single files. Generated code has a name of its own."""
    if "__name__" not in frame.f_globals:
        return frame.f_code.co_filename
    return str(frame.f_globals.get("__package__") or "").partition(".")[0]


def is_own(file: str) -> bool:
    standard = file.startswith((_STANDARD_LIBRARY, "<frozen")) and "-packages" not in file
    return not standard and not file.startswith((_TORCH, *_OURS))


def show_line(file: str, number: int) -> str:
    return f"{_shorten(file)}:{number}: {linecache.getline(file, number).strip()}"


def _shorten(file: str) -> str:
    path = Path(re.sub(r".*site-packages.", "", file))
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
