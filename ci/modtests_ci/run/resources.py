"""What a shard may use of this machine: how many workers, and which device each one sees."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from modtests_ci.backends import Backend
from modtests_ci.errors import UsageError

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")

# HIP obeys CUDA's variable until its own is set, so ours must stay within that mask.
_OUTRANKS = {"HIP_VISIBLE_DEVICES": "CUDA_VISIBLE_DEVICES"}

WORKER_MEMORY = 2 * 2**30
"""Bytes for a worker of small tests, on its device and again on the host: mostly libraries."""

MOST_WORKERS_A_DEVICE = 16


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
    left_out: Mapping[str, str] = field(default_factory=dict)
    """The entries of the devices that do not work, each with a note that says why."""
    spare_memory: int | None = None
    """Free bytes on the fullest device; `None` if one cannot say, or none has been asked."""

    @property
    def environ(self) -> dict[str, str]:
        """What the backend's processes start from. Its `env` may hold the mask."""
        return self.backend.environ(os.environ)

    def sized_for(self, tests: int, *, small: bool) -> "Resources":
        """With several workers a device if all the tests are small, unless `workers` is given."""
        spare = self.spare_memory
        if self.workers is not None or not small or spare is None:
            return self
        workers = shared_workers(self.worker_count(), spare, usable_cores(), usable_memory(), tests)
        return replace(self, workers=workers)

    def worker_count(self) -> int:
        if self.workers is not None:
            return self.workers
        if self.backend.visible_devices is not None:
            return len(set(self.devices) or self._seen(self.environ)) - len(self.left_out)
        return 1 if self.backend.needs_hardware else usable_cores()

    def mask_entries(self, environ: Mapping[str, str]) -> tuple[str, ...]:
        """For each device to use, the value of the visibility variable that shows it alone."""
        return tuple(entry for entry in self._asked(environ) if entry not in self.left_out)

    def _asked(self, environ: Mapping[str, str]) -> tuple[str, ...]:
        name, variable = self.backend.name, self.backend.visible_devices
        if variable is None:
            if self.devices:
                raise UsageError(
                    f"--devices cannot choose among {name} devices: no variable hides the others. "
                    f"Leave it out, or set visible-devices under [tool.modtests.backends.{name}]."
                )
            return ()
        if not environ.get(variable, "unset").strip():
            raise UsageError(f"{variable} is empty, which hides every {name} device. Unset it.")
        seen = self._seen(environ)
        asked = tuple(dict.fromkeys(self.devices)) or tuple(str(n) for n in range(len(seen)))
        if all(entry.isdecimal() and int(entry) < len(seen) for entry in asked):
            return tuple(dict.fromkeys(seen[int(entry)] for entry in asked))
        # Without a mask, only the driver can tell whether a UUID names a device.
        unverifiable = not self._mask(environ) and (
            self._simulated or not any(entry.isdecimal() for entry in asked)
        )
        if unverifiable or set(asked) <= set(seen):
            return asked
        raise UsageError(
            f"--devices {','.join(asked)} is not among the {name} devices that this runner sees "
            f"({variable}={','.join(seen)}). Give positions from 0 to {len(seen) - 1}, or UUIDs."
        )

    def thread_limits(self, environ: Mapping[str, str]) -> dict[str, str]:
        """Shares the cores among the workers' thread pools, unless the user has sized one."""
        if any(environ.get(variable) for variable in _THREAD_VARIABLES):
            share = next(environ[name] for name in _THREAD_VARIABLES if environ.get(name))
        else:
            share = str(max(1, usable_cores() // self.worker_count()))
        return {name: environ.get(name) or share for name in _THREAD_VARIABLES}

    @property
    def _simulated(self) -> bool:
        """A backend on the CPU has as many devices as it is told."""
        return self.backend.device == "cpu"

    def _mask(self, environ: Mapping[str, str]) -> list[str]:
        variable = self.backend.visible_devices or ""
        mask = environ.get(variable) or environ.get(_OUTRANKS.get(variable, variable), "")
        return list(dict.fromkeys(filter(None, map(str.strip, mask.split(",")))))

    def _seen(self, environ: Mapping[str, str]) -> list[str]:
        count = max(1, self.device_count)
        mask = self._mask(environ)
        if not mask:
            return [str(ordinal) for ordinal in range(count)]
        return mask if self._simulated else mask[:count]  # An invalid entry ends the list.


def shared_workers(devices: int, spare_memory: int, cores: int, memory: int, tests: int) -> int:
    """Small tests are bound by Python: one worker a core, as far as device and host have room.

    `spare_memory` is that of the fullest device, since workers are spread evenly.
    """
    each = min(spare_memory // WORKER_MEMORY, MOST_WORKERS_A_DEVICE)
    return max(devices, min(devices * each, cores, memory // WORKER_MEMORY, tests))


def usable_memory(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The host's free bytes, within a container's limit."""
    free = int(psutil.virtual_memory().available)
    try:
        limit = int((cgroup / "memory.max").read_bytes())
        used = dict(map(bytes.split, (cgroup / "memory.stat").read_bytes().splitlines()))
        # The rest of what it uses is mostly cached files, which give way.
        return max(0, min(free, limit - int(used[b"anon"]) - int(used.get(b"shmem", 0))))
    except (OSError, ValueError, KeyError):  # There is no cgroup, or its limit is `max`.
        return free


def usable_cores(quota_file: Path = Path("/sys/fs/cgroup/cpu.max")) -> int:
    """The cores that this process may run on, within a container's CPU quota."""
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    try:
        quota, period = map(int, quota_file.read_bytes().split())
    except (OSError, ValueError):  # There is no cgroup, or its quota is `max`.
        return cores
    return min(cores, math.ceil(quota / period))
