"""The life of a rank's process. It answers requests on its standard streams until they close."""

import contextlib
import importlib
import importlib.util
import os
import pickle
import queue
import sys
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from typing import IO, Any

from modtests.engine.lines import line_of
from modtests_ci.processes import die_with_parent

IS_RANK = "MODTESTS_IS_RANK"
"""In a rank's environment. A file that it imports may run checks, and must start no more ranks."""


@dataclass(frozen=True)
class Parcel:
    """A job, and what it takes to import the code in it as its sender did."""

    job: bytes
    folder: str
    path: list[str]
    files: dict[str, tuple[str | None, list[str] | None]]
    """By the name of a module: its source file, and its folders if it is a package."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        """pytest and `modtests check` import files under names that no path leads to."""
        if name not in self.files:
            return None
        file, folders = self.files[name]
        spec = ModuleSpec(name, None)
        if file:
            loader = SourceFileLoader(name, file)
            spec = importlib.util.spec_from_file_location(name, file, loader=loader) or spec
        spec.submodule_search_locations = folders
        return spec

    def open(self) -> Any:
        os.chdir(self.folder)
        sys.path[:] = self.path
        sys.meta_path[:] = [self, *(x for x in sys.meta_path if not isinstance(x, Parcel))]
        importlib.invalidate_caches()
        return pickle.loads(self.job)


@dataclass(frozen=True)
class Raised:
    """A traceback cannot be sent, so the module's line goes beside the error."""

    error: Exception
    line: str


def main() -> None:
    die_with_parent()
    if sys.platform != "win32":  # gloo aborts on a message that is too long.
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore")
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # What the module prints is no answer.
    requests: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, requests.put), daemon=True).start()
    job = None
    while True:
        method, *arguments = requests.get()
        try:
            if isinstance(method, Parcel):
                job, method = method.open(), "alone"
            answer = pickle.dumps(getattr(job, method)(*arguments))
        except BaseException as error:
            answer = pickle.dumps(Raised(_portable(error), line_of(error)))
        outgoing.write(answer)
        outgoing.flush()


def _listen(stream: IO[bytes], deliver: Callable[[Any], None]) -> None:
    """In a thread of its own, so that a rank which waits for the other still sees the end."""
    try:
        while True:
            deliver(pickle.load(stream))
    finally:
        os._exit(0)


def _portable(error: BaseException) -> Exception:
    """The sender may be unable to import a class of the user's by its name."""
    if isinstance(error, Exception) and type(error).__module__ == "builtins":
        with contextlib.suppress(Exception):
            return type(error)(str(error))
    return RuntimeError(f"{type(error).__name__}: {error}")
