"""The life of one pytest process, forked by a fork server or started as `python -m`."""

import importlib
import os
import platform
import signal
from pathlib import Path

import msgspec

from modtests_ci.adapters import execnet_internals
from modtests_ci.processes import die_with_parent
from modtests_ci.run.protocol.messages import CONTROLLER, SETTINGS_VARIABLE, Start
from modtests_ci.run.protocol.sockets import dial
from modtests_ci.run.protocol.stacks import write_stacks_to
from modtests_ci.run.pytest_side.controller import Controlling
from modtests_ci.run.pytest_side.session import Session
from modtests_ci.run.pytest_side.shutdown import exit_after


def warm_up() -> None:
    """Does once what every worker would. Plugins are left to pytest, which rewrites them."""
    importlib.import_module("modtests_ci.run.pytest_side.worker")
    platform.platform()


def live(start: Start) -> None:
    die_with_parent()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    write_stacks_to(start.stack_file)
    if start.name == CONTROLLER:
        session = Session(start.address, CONTROLLER)
        session.run(Controlling(session, Path(start.stack_file).parent))
    else:
        execnet_internals.serve(start.name, dial(start.address, start.name))


if __name__ == "__main__":
    exit_after(lambda: live(msgspec.json.decode(os.environ.pop(SETTINGS_VARIABLE), type=Start)))
