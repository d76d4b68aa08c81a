"""This machine, as a backend finds it."""

import os
import platform
from dataclasses import dataclass

from modtests.devices.presence import DeviceAbsent
from modtests.devices.probe import probe
from modtests_ci.backends import Backend
from modtests_ci.records.journal import Environment
from modtests_ci.records.plan import Revision
from modtests_ci.run.resources import Resources


@dataclass(frozen=True, slots=True)
class Machine:
    resources: Resources
    environment: Environment


def examine_machine(
    backend: Backend, revision: Revision, workers: int | None, devices: tuple[str, ...], cold: bool
) -> Machine:
    """Raises `DeviceAbsent`: an absent backend is never a skip."""
    presence = probe(backend)
    if not presence.present:
        raise DeviceAbsent(presence.absence)
    resources = Resources(backend, workers, devices, presence.count, cold)
    resources.mask_entries(os.environ)  # Refuses wrong --devices before an older run is deleted.
    return Machine(
        resources,
        Environment(
            host=platform.node(),
            python=platform.python_version(),
            torch=presence.versions.get("torch", ""),
            devices=presence.devices,
            revision=revision,
        ),
    )
