"""Sees what is read rather than called: files, folders and source text, and other processes."""

import functools
import inspect
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType, TracebackType
from typing import Any

from modtests_ci.impact import nodes
from modtests_ci.impact.tracing.calls import Seen
from modtests_ci.impact.tracing.sight import Sight

_LISTING = ("os.listdir", "os.scandir")
_STARTING = {"subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn"}
_STARTING |= {"os.fork", "os.forkpty", "os.startfile"}
_EVENTS = frozenset({"open", *_LISTING, *_STARTING})

_LOADERS = re.compile(
    r"<frozen importlib|[/\\](_pytest|coverage|modtests_ci|importlib[/\\_]metadata)[/\\]"
    r"|[/\\](traceback|_?(py_)?warnings|inspect)\.py$"
)
"""They read Python files to run them or to show a line, and look through folders for them."""
_NEAR = 8

_ASKING = re.compile(r"[/\\](platform|uuid|ctypes[/\\]util)\.py$")
_INFORMANTS = ("nvidia-smi", "rocm-smi", "uname", "lscpu", "sysctl", "ldconfig")
"""These ask about the machine, and read nothing of the project."""


class Reads:
    def __init__(self, sight: Sight) -> None:
        self._sight, self._seen = sight, Seen()
        self._busy: set[int] = set()
        self.in_test = False
        findsource = inspect.findsource

        @functools.wraps(findsource)
        def finding_source(thing: Any) -> tuple[list[str], int]:
            self._guarded(self._source, thing, sys._getframe(1))
            return findsource(thing)

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in _EVENTS:
                self._guarded(self._event, event, arguments, sys._getframe().f_back)

        inspect.findsource = finding_source  # type: ignore[assignment]
        sys.addaudithook(audit)

    def cut(self) -> Seen:
        seen, self._seen = self._seen, Seen()
        # A thread that an earlier test started may be serving this one, within one long call.
        for thread, frame in sys._current_frames().items() if self.in_test else ():
            if thread != threading.get_ident():
                spots = (self._sight.spot(each.f_code) for each in _stack(frame))
                seen.ran.update(spot.node for spot in spots if spot)
        return seen

    def _guarded(self, look: Callable[..., None], *arguments: Any) -> None:
        """No fault of ours may reach the test, which may have mocked anything."""
        if (thread := threading.get_ident()) in self._busy:
            return
        self._busy.add(thread)
        try:
            look(*arguments)
        except Exception:
            self._seen.ran.add(nodes.PROCESS)
        finally:
            self._busy.discard(thread)

    def _event(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        if event in _STARTING:
            if not self._is_harmless(_name(arguments[0] if arguments else ""), frame):
                self._note(nodes.PROCESS, frame)
        elif event in _LISTING:
            if not (isinstance(arguments[0], int) or self._is_loading(frame)):
                folder = self._sight.inside(_name(arguments[0] or "."))
                if folder is not None:
                    self._note(nodes.listing(folder), frame)
        elif not (file := _name(arguments[0])).endswith(".pyc"):
            is_import = file.endswith(".py") and self._is_loading(frame)
            if not is_import and (path := self._sight.path(file)):
                self._note(nodes.text(path), frame)

    def _source(self, thing: Any, frame: FrameType) -> None:
        if isinstance(thing, FrameType | TracebackType) or "_pytest" in frame.f_code.co_filename:
            return
        try:
            path = self._sight.path(inspect.getfile(thing))
        except (TypeError, OSError):
            return
        if path:
            code = getattr(thing, "__code__", thing)
            name = code.co_qualname if inspect.iscode(code) else "<"
            is_function = "<" not in name.partition(".<locals>")[0]
            self._note(nodes.text(nodes.function(path, name) if is_function else path), frame)

    def _note(self, node: str, frame: FrameType | None) -> None:
        self._seen.ran.add(node)
        for each in _stack(frame):
            if (spot := self._sight.spot(each.f_code)) and spot.holder:
                self._seen.beneath[spot.holder].add(node)

    def _is_loading(self, frame: FrameType | None) -> bool:
        for each, _ in zip(_stack(frame), range(_NEAR), strict=False):
            if _LOADERS.search(each.f_code.co_filename):
                return True
            if self._sight.spot(each.f_code):
                break
        return False

    def _is_harmless(self, program: str, frame: FrameType | None) -> bool:
        """As are the processes that libraries start when imported, and git for a version number."""
        name = re.split(r"[/\\]", program)[-1].removesuffix(".exe")
        if name in _INFORMANTS or (name == "git" and not self.in_test):
            return True
        for each in _stack(frame):
            code = each.f_code
            if (spot := self._sight.spot(code)) and nodes.file_of(spot.node):
                return False
            is_import = code.co_name == nodes.IMPORT and _is_imported(each)
            if is_import or _ASKING.search(code.co_filename):
                return True
        return not self.in_test


def _is_imported(frame: FrameType) -> bool:
    return bool(frame.f_back and frame.f_back.f_code.co_filename.startswith("<frozen importlib"))


def _name(file: object) -> str:
    """Empty for a file descriptor."""
    return os.fsdecode(file) if isinstance(file, str | bytes | os.PathLike) else ""


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
