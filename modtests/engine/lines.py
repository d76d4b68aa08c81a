"""Which line of the module's own code a stack points at."""

import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType, TracebackType

import torch

from modtests_ci.records.finding import source_line

_PACKAGE = Path(__file__).parents[1]
_OURS = tuple(
    str(_PACKAGE / name)
    for name in ("engine", "cells", "checks", "devices", "inputs.py", "subjects.py")
)
_TORCH = str(Path(torch.__file__).parent / "_")[:-1]
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")

Frames = Iterable[tuple[FrameType, int]]


def line_of(error: BaseException) -> str:
    return own_line(reversed(list(traceback.walk_tb(error.__traceback__))))


def own_line(frames: Frames) -> str:
    """As in `file:number: code`. Empty if no frame is the module's."""
    found = _own_frame(frames)
    return show_line(found[0].f_code.co_filename, found[1]) if found else ""


def ending_in_module(error: BaseException) -> BaseException:
    """The error with its traceback cut off after the module's line, where a debugger then stops."""
    entries: list[TracebackType] = []
    entry = error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    found = _own_frame((each.tb_frame, each.tb_lineno) for each in reversed(entries))
    for each in entries:
        if (each.tb_frame, each.tb_lineno) == found:
            each.tb_next = None
    return error


def is_own(file: str) -> bool:
    standard = file.startswith((_STANDARD_LIBRARY, "<frozen")) and "-packages" not in file
    return not standard and not file.startswith((_TORCH, *_OURS)) and "/_pytest/" not in file


def show_line(file: str, number: int) -> str:
    return source_line(file, number, Path.cwd())


def _own_frame(frames: Frames) -> tuple[FrameType, int] | None:
    """The first of these frames that lies in the package of a module that is being called.

    A line of torch, Python or a library such as einops would not tell its author what to change.
    Nor would that of a module that only wraps a function of the author's.
    """
    own = [(frame, number) for frame, number in frames if is_own(frame.f_code.co_filename)]
    homes = {_package(frame) for frame, _ in own if _is_of_module(frame)}
    return next((each for each in own if not homes or _package(each[0]) in homes), None)


def _is_of_module(frame: FrameType) -> bool:
    is_method = frame.f_code.co_varnames[:1] == ("self",)
    return is_method and isinstance(frame.f_locals.get("self"), torch.nn.Module)


def _package(frame: FrameType) -> str:
    """Empty for scripts, notebooks and single files. Generated code has a name of its own."""
    if "__name__" not in frame.f_globals:
        return frame.f_code.co_filename
    return str(frame.f_globals.get("__package__") or "").partition(".")[0]
