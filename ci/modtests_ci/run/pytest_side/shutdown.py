"""A pytest process ends as Python does, but waits for no stray thread and unloads nothing."""

import atexit
import contextlib
import sys
import threading
import traceback
from collections.abc import Callable
from os import _exit  # The real one: `os._exit` is replaced, to leave a stack.
from typing import NoReturn


def exit_after(work: Callable[[], None]) -> NoReturn:
    status = 1
    try:
        try:
            work()
            status = 0
        except BaseException:
            traceback.print_exc()
        _run_exit_handlers()
    finally:
        _exit(status)


def _run_exit_handlers() -> None:
    # These stop the pools of concurrent.futures, for whose processes `atexit` would wait.
    for handler in reversed(getattr(threading, "_threading_atexits", [])):
        with contextlib.suppress(Exception):
            handler()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
