"""Whether this process can use a backend, and if not, the cause and the cure."""

import functools
import importlib
import importlib.util
import os
from collections.abc import Callable
from types import ModuleType

from msgspec import Struct

from modtests.devices import declared, facts
from modtests_ci.backends import BUILT_IN, Backend
from modtests_ci.errors import UsageError
from modtests_ci.records.journal import Device

SIM_DEVICES = 2
INSTALL_TORCH = "Install it with `pip install torch numpy`, or choose a build at pytorch.org."


class DeviceAbsent(UsageError):
    """The backend cannot be used here. The message gives cause and cure."""


class _Absent(DeviceAbsent):
    reason: str
    is_installed: bool


class Tried(Struct, frozen=True, tag=True):
    """A device that was given a kernel to run."""

    device: Device
    fault: str = ""
    """Cause and cure; empty if it works."""
    spare_memory: int | None = None
    """The bytes that further processes may take, if the device says."""

    @property
    def details(self) -> str:
        device = self.device
        return ", ".join(filter(None, (device.name, device.architecture, device.uuid)))

    @property
    def label(self) -> str:
        which = f"device {self.device.id}" if self.device.id else "the device"
        return which + (self.details and f" ({self.details})")


class Presence(Struct, frozen=True, tag=True):
    backend: str
    devices: tuple[str, ...] = ()
    """The name of each visible device."""
    versions: dict[str, str] = {}
    """Of torch and of the backend's own libraries, as far as they are installed."""
    reason: str = ""
    """Cause and cure of its absence; empty when the backend is present."""
    is_installed: bool = True
    """False where it is absent for lack of software, whatever the devices."""
    tried: tuple[Tried, ...] = ()
    """The devices that were asked for. The probe fills it in, except on cpu and sim."""

    @property
    def present(self) -> bool:
        return not self.reason

    @property
    def absence(self) -> str:
        return self.reason and _absence(self.backend, self.reason)

    @property
    def libraries(self) -> dict[str, str]:
        return {name: version for name, version in self.versions.items() if name != "torch"}

    @property
    def count(self) -> int:
        return len(self.devices)


def load(backend: Backend) -> None:
    """Import all that the backend needs, which may be slow, or raise `DeviceAbsent`."""
    if backend.imports:
        _import(backend, backend.imports, f"Install it, or correct `import` in {_table(backend)}.")
    try:
        for key in declared.KEYS:
            declared.hook(backend, key)
    except UsageError as error:
        raise _absent(backend, str(error), is_installed=False) from None
    if backend.device != "cpu":
        _import(backend, "torch", INSTALL_TORCH)


def count_devices(backend: Backend) -> int:
    """How many devices this process sees: at least one, or `DeviceAbsent` is raised."""
    load(backend)
    if backend.device == "cpu":
        return _count_cpus(backend)
    torch = importlib.import_module("torch")
    if backend.device == "sim":
        return SIM_DEVICES
    _require_build(backend, torch)
    runtime = getattr(torch, backend.device, None)
    if not hasattr(runtime, "is_available"):
        return _count_by_allocating(backend, torch)
    assert runtime is not None
    if not runtime.is_available():
        raise _absent(backend, f"torch {torch.__version__} sees no device", _look_at(backend))
    if backend.device == "mps" and (fault := _why_mps_is_unusable()):
        raise _absent(backend, fault)
    return int(runtime.device_count()) if hasattr(runtime, "device_count") else 1


def is_present(backend: Backend) -> bool:
    try:
        count_devices(backend)
    except DeviceAbsent:
        return False
    return True


def examine(backend: Backend, on_loaded: Callable[[], object] = lambda: None) -> Presence:
    """This initialises the driver, after which a process must not fork. It tries no kernel."""
    try:
        load(backend)
        on_loaded()
        names = tuple(facts.name_of(backend, index) for index in range(count_devices(backend)))
    except _Absent as absent:
        return Presence(backend.name, reason=absent.reason, is_installed=absent.is_installed)
    return Presence(backend.name, names, facts.versions(backend))


def has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def _import(backend: Backend, module: str, cure: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except Exception as error:  # A vendor's package raises what it likes without its driver.
        cause = f"importing {module} raised {type(error).__name__}: {error}"
        is_installed = not isinstance(error, ModuleNotFoundError)
        raise _absent(backend, cause, cure, is_installed=is_installed) from error


@functools.cache
def _why_mps_is_unusable() -> str:
    """A virtual Mac has an MPS that is available and computes nothing, under plain pytest too."""
    from modtests.devices.kernel import why_unusable

    return why_unusable(BUILT_IN["mps"], 0)


def _count_cpus(backend: Backend) -> int:
    """A backend declared on the CPU has as many devices as its mask lists."""
    mask = os.environ.get(backend.visible_devices or "")
    if mask is None:
        return 1
    count = sum(entry.strip() not in ("", "-1") for entry in mask.split(","))
    if not count:
        raise _absent(backend, "it has no visible device", _look_at(backend))
    return count


def _require_build(backend: Backend, torch: ModuleType) -> None:
    """ROCm builds answer to `torch.cuda` too, so only `torch.version` tells the two apart."""
    if backend.name == "cuda" and torch.version.hip:
        cause = f"torch {torch.__version__} is a ROCm build"
        raise _absent(backend, cause, "Ask for the backend rocm instead.", is_installed=False)
    built = {
        "cuda": torch.version.cuda,
        "rocm": torch.version.hip,
        "xpu": torch.version.xpu,
        "mps": torch.backends.mps.is_built(),
    }
    if not built.get(backend.name, True):
        raise _absent(
            backend,
            f"torch {torch.__version__} was built without it",
            f"On a machine with that hardware, `nox -s {backend.name}` installs the right build. "
            "Without it, the backend sim finds device mistakes on the CPU.",
            is_installed=False,
        )


def _count_by_allocating(backend: Backend, torch: ModuleType) -> int:
    """For a device type that has no `torch.<type>` module to ask."""
    from modtests.devices.activation import activated

    try:
        with activated(backend):
            torch.empty(1, device=backend.device)
    except UsageError as error:
        raise _absent(backend, str(error)) from error
    except Exception as error:
        first_line = str(error).partition("\n")[0][:200]
        cause = f"torch cannot make a tensor on {backend.device!r} ({first_line})"
        cure = f"Check `device` in {_table(backend)}, and name its package there as `import`."
        raise _absent(backend, cause, cure) from error
    return 1


def _look_at(backend: Backend) -> str:
    mask = os.environ.get(backend.visible_devices or "")
    if mask is not None:
        return f"{backend.visible_devices} is {mask!r}: unset it, or list devices that exist."
    return "Check the driver and, in a container, that the device is passed in."


def _absent(backend: Backend, cause: str, cure: str = "", is_installed: bool = True) -> _Absent:
    reason = f"{cause}. {cure}" if cure else cause
    error = _Absent(_absence(backend.name, reason))
    error.reason, error.is_installed = reason, is_installed
    return error


def _absence(backend: str, reason: str) -> str:
    return f"The backend {backend} is absent: {reason}"


def _table(backend: Backend) -> str:
    return f"[tool.modtests.backends.{backend.name}]"
