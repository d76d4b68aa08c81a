"""This machine, as a backend finds it."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from modtests.cli.output import say
from modtests.devices.presence import DeviceAbsent, Tried
from modtests.devices.probe import probe
from modtests_ci.backends import Backend
from modtests_ci.config import load_config
from modtests_ci.plugin.setups import as_planned, departure
from modtests_ci.records.journal import Environment
from modtests_ci.records.plan import Plan, Revision
from modtests_ci.run.resources import Resources, usable_memory


@dataclass(frozen=True, slots=True)
class Machine:
    resources: Resources
    environment: Environment


def planned_backend(name: str, plan: Plan) -> Backend:
    """As the project has it, but with the plan's `args` and `env`. Says so if those differ."""
    backend = load_config(Path.cwd()).find_backend(name)
    if line := departure(backend, plan):
        say(line)
    return as_planned(backend, plan)


def examine_machine(
    backend: Backend, revision: Revision, workers: int | None, devices: tuple[str, ...], cold: bool
) -> Machine:
    """Raises `DeviceAbsent`: an absent backend is never a skip."""
    presence = probe(backend, devices)
    if not presence.present:
        raise DeviceAbsent(presence.absence)
    good = [each for each in presence.tried if not each.fault]
    left_out = {each.device.id: _note(backend, each) for each in presence.tried if each.fault}
    spare = _spare_memory(backend, good)
    resources = Resources(backend, workers, devices, presence.count, cold, left_out, spare)
    resources.mask_entries(resources.environ)  # Refuses wrong --devices before a run is deleted.
    for note in left_out.values():
        say(note)
    return Machine(
        resources,
        Environment(
            host=platform.node(),
            python=platform.python_version(),
            torch=presence.versions.get("torch", ""),
            devices=tuple(each.device.name for each in good) or presence.devices,
            revision=revision,
            accelerators=tuple(each.device for each in good),
            libraries=presence.libraries,
        ),
    )


def _note(backend: Backend, bad: Tried) -> str:
    if backend.visible_devices:
        return f"The {backend.name} {bad.label} is left out: {bad.fault}"
    return f"The {backend.name} {bad.label} does not work, and no variable hides it: {bad.fault}"


def _spare_memory(backend: Backend, good: Sequence[Tried]) -> int | None:
    """The devices of a backend that is declared on the CPU have the host's."""
    told = [each.spare_memory for each in good if each.spare_memory is not None]
    if told and len(told) == len(good):
        return min(told)
    return usable_memory() if backend.device == "cpu" and backend.needs_hardware else None
