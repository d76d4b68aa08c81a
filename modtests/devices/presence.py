"""Whether this process can use a backend, and if not, the cause and the cure."""

import importlib
import importlib.metadata
import importlib.util
import os
import platform
from types import ModuleType

from msgspec import Struct

from modtests.devices import declared
from modtests_ci.backends import Backend
from modtests_ci.errors import UsageError

SIM_DEVICES = 2
INSTALL_TORCH = "Install it with `pip install torch numpy`, or choose a build at pytorch.org."


class DeviceAbsent(UsageError):
    """The backend cannot be used here. The message gives cause and cure."""


class Presence(Struct, frozen=True):
    backend: str
    devices: tuple[str, ...] = ()
    """The name of each visible device."""
    versions: dict[str, str] = {}
    """Of torch and of the backend's own libraries, as far as they are installed."""
    absence: str = ""
    """Cause and cure; empty when the backend is present."""

    @property
    def present(self) -> bool:
        return not self.absence

    @property
    def count(self) -> int:
        return len(self.devices)


def count_devices(backend: Backend) -> int:
    """How many devices this process sees: at least one, or `DeviceAbsent` is raised."""
    if backend.imports:
        _import(backend, backend.imports, f"Install it, or correct `import` in {_table(backend)}.")
    try:
        for key in declared.KEYS:
            declared.hook(backend, key)
    except UsageError as error:
        raise DeviceAbsent(str(error)) from None
    if backend.device == "cpu":
        return _count_cpus(backend)
    torch = _import(backend, "torch", INSTALL_TORCH)
    if backend.device == "sim":
        return SIM_DEVICES
    _require_build(backend, torch)
    runtime = getattr(torch, backend.device, None)
    if not hasattr(runtime, "is_available"):
        return _count_by_allocating(backend, torch)
    assert runtime is not None
    if not runtime.is_available():
        raise _absent(backend, f"torch {torch.__version__} sees no device", _look_at(backend))
    return int(runtime.device_count()) if hasattr(runtime, "device_count") else 1


def is_present(backend: Backend) -> bool:
    try:
        count_devices(backend)
    except DeviceAbsent:
        return False
    return True


def examine(backend: Backend) -> Presence:
    """All the facts. This initialises the device, after which a process must not fork."""
    try:
        names = tuple(_device_name(backend, index) for index in range(count_devices(backend)))
    except DeviceAbsent as absence:
        return Presence(backend.name, versions=_versions(backend), absence=str(absence))
    return Presence(backend.name, names, _versions(backend))


def has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def _import(backend: Backend, module: str, cure: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except Exception as error:  # A vendor's package raises what it likes without its driver.
        cause = f"importing {module} raised {type(error).__name__}: {error}"
        raise _absent(backend, cause, cure) from error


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
        raise _absent(backend, cause, "Ask for the backend rocm instead.")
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
        )


def _count_by_allocating(backend: Backend, torch: ModuleType) -> int:
    """For a device type that has no `torch.<type>` module to ask."""
    try:
        torch.empty(1, device=backend.device)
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


def _absent(backend: Backend, cause: str, cure: str) -> DeviceAbsent:
    return DeviceAbsent(f"The backend {backend.name} is absent: {cause}. {cure}")


def _table(backend: Backend) -> str:
    return f"[tool.modtests.backends.{backend.name}]"


def _device_name(backend: Backend, index: int) -> str:
    if backend.device == "cpu":
        return f"{platform.machine()} CPU"
    if backend.device == "sim":
        return "simulated on the CPU"
    runtime = getattr(importlib.import_module("torch"), backend.device, None)
    name = getattr(runtime, "get_device_name", None)
    return str(name(index)) if name else f"{backend.device}:{index}"


def _versions(backend: Backend) -> dict[str, str]:
    found: dict[str, object] = {}
    if has_torch():
        found["torch"] = importlib.metadata.version("torch")
    if has_torch() and backend.name in ("cuda", "rocm", "xpu"):
        toolkit = "hip" if backend.name == "rocm" else backend.name
        found[toolkit] = getattr(importlib.import_module("torch.version"), toolkit)
    return {name: str(version) for name, version in found.items() if version}
