"""`modtests doctor`."""

import collections
import importlib.metadata
import platform
from pathlib import Path

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from modtests.devices.presence import Presence, Tried, has_torch
from modtests.devices.probe import probe_all
from modtests_ci.config import load_config
from modtests_ci.run.resources import usable_cores


@click.command(short_help="Show backends, devices and versions.")
def doctor() -> None:
    """Show the versions in use, and each backend with its devices.

    For a backend that is absent, the command gives the cause and the cure.
    """
    table = Table("Backend", "State", "Devices, or cause and cure", box=None, pad_edge=False)
    for presence in probe_all(list(load_config(Path.cwd()).all_backends.values())):
        state = Text("present", "green") if presence.present else Text("absent", "yellow")
        table.add_row(presence.backend, state, Text(_details(presence)))
    packages = ["modtests", "pytest", "pytest-xdist", *(["torch"] if has_torch() else [])]
    versions = [f"{name} {importlib.metadata.version(name)}" for name in packages]
    click.echo(", ".join(versions) + ("" if has_torch() else "; torch is not installed"))
    click.echo(f"Python {platform.python_version()}, {platform.system()}, {usable_cores()} cores\n")
    Console().print(table)


def _details(presence: Presence) -> str:
    if not presence.present:
        return presence.reason
    counts = collections.Counter(presence.devices).items()
    devices = [*map(_device, presence.tried)] or [f"{count} × {name}" for name, count in counts]
    libraries = ", ".join(map(" ".join, presence.libraries.items()))
    return "\n".join(filter(None, [*devices, libraries]))


def _device(tried: Tried) -> str:
    if tried.fault:
        return f"{tried.label} does not work: {tried.fault}"
    driver, memory = tried.device.driver, tried.device.memory
    label = tried.label if tried.device.id else tried.details
    facts = label, driver and f"driver {driver}", f"{memory / 2**30:.0f} GiB" * bool(memory)
    return ", ".join(filter(None, facts))
