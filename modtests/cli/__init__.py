"""The `modtests` command: a module for each subcommand, loaded when it is asked for."""

import signal
import sys
from typing import NoReturn

INCOMPLETE = 3


def main() -> NoReturn:
    """Imports the rest only once an interrupt ends it cleanly."""
    try:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        from modtests.cli.group import dispatch

        dispatch()
    except BaseException as error:
        # Before Python 3.12, an interrupt while a class is made comes as a RuntimeError's cause.
        if not isinstance(error.__cause__ or error, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        print("Interrupted.", file=sys.stderr)
        sys.exit(INCOMPLETE)
