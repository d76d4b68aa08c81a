"""The life of one pytest process, forked by a launcher or started as `python -m`."""

import importlib
import os
import platform
import signal
from pathlib import Path
from typing import NoReturn

import msgspec

from modtests_ci.processes import die_with_parent
from modtests_ci.run.inside import controller, gateways
from modtests_ci.run.inside.leaving import leave_after
from modtests_ci.run.launchers import ORDERS_VARIABLE
from modtests_ci.run.messages import CONTROLLER, Start
from modtests_ci.run.stacks import write_stacks_to


def warm_up() -> None:
    """Does once what every worker would. Plugins are left to pytest, which rewrites them."""
    importlib.import_module("modtests_ci.run.inside.worker")
    platform.platform()


def live(start: Start) -> NoReturn:
    leave_after(lambda: _live(start))


def _live(start: Start) -> None:
    die_with_parent()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    write_stacks_to(start.stack_file)
    if start.name == CONTROLLER:
        controller.control(start.address, Path(start.stack_file).parent)
    else:
        gateways.serve(start.address, start.name)


if __name__ == "__main__":
    live(msgspec.json.decode(os.environ.pop(ORDERS_VARIABLE), type=Start))
