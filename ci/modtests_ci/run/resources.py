"""What a shard may use of this machine: how many workers, and which device each one sees."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from modtests_ci.backends import Backend
from modtests_ci.errors import UsageError


@dataclass(frozen=True, slots=True)
class Resources:
    backend: Backend
    workers: int | None = None
    """`None`: one a device, or one a core for a backend that runs on the CPU."""
    devices: tuple[str, ...] = ()
    """`--devices`: positions among the devices that the runner sees, or their UUIDs."""
    device_count: int = 1
    """How many devices the runner sees, before `devices` narrows them."""
    cold: bool = False
    """Start each worker as a new interpreter, rather than fork it."""

    def worker_count(self, cores: int | None = None) -> int:
        if self.workers is not None:
            return self.workers
        if self.backend.visible_devices is not None:
            return max(1, len(self.devices) or self.device_count)
        return 1 if self.backend.needs_hardware else cores or usable_cores()

    def mask_entries(self, environ: Mapping[str, str]) -> tuple[str, ...]:
        """For each device to use, the value of the visibility variable that shows it alone."""
        variable = self.backend.visible_devices
        if variable is None:
            if self.devices:
                raise UsageError(
                    f"--devices cannot choose among {self.backend.name} devices: no variable hides "
                    "the others. Leave it out, or set visible-devices under "
                    f"[tool.modtests.backends.{self.backend.name}]."
                )
            return ()
        mask = [entry.strip() for entry in environ.get(variable, "").split(",") if entry.strip()]
        seen = mask or [str(ordinal) for ordinal in range(max(1, self.device_count))]
        return tuple(dict.fromkeys(seen))


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
