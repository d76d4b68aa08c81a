"""Running a command so that a signal to nox reaches it, and it has time to write its results."""

import signal
from collections.abc import Sequence
from types import FrameType

import nox

# modtests needs 5 s, and GitHub follows its SIGINT with SIGTERM after 7.5 s.
SECONDS_TO_STOP = 7.0
STOPS = (signal.SIGINT, signal.SIGTERM)


def run_python(session: nox.Session, python: str, *args: str, codes: Sequence[int] = (0,)) -> None:
    """On KeyboardInterrupt nox terminates its command and waits; on SIGTERM it would just die."""
    before = {number: signal.signal(number, _interrupt_once) for number in STOPS}
    try:
        session.run(python, *args, success_codes=codes, terminate_timeout=SECONDS_TO_STOP)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _interrupt_once(number: int, frame: FrameType | None) -> None:
    for each in STOPS:
        signal.signal(each, signal.SIG_IGN)
    raise KeyboardInterrupt
