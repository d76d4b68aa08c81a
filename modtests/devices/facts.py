"""What torch can tell of a device and its libraries. A fact that cannot be had is left out."""

import contextlib
import importlib.metadata
import platform
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from modtests_ci.backends import Backend
from modtests_ci.records.journal import Device

_AMD_DRIVER = Path("/sys/module/amdgpu/version")


def name_of(backend: Backend, index: int) -> str:
    if backend.device == "sim":
        return "simulated on the CPU"
    name = _text(lambda: _runtime(backend).get_device_name(index))
    if backend.device == "mps":
        name = _text(lambda: _torch().backends.mps.get_name())
    unnamed = f"{platform.machine()} CPU" if backend.device == "cpu" else None
    return name or unnamed or f"{backend.device}:{index}"


def describe(backend: Backend, index: int) -> Device:
    """NVIDIA's driver is not among what torch tells."""

    def told(name: str) -> str:
        return _text(lambda: getattr(_runtime(backend).get_device_properties(index), name))

    name, uuid, driver = name_of(backend, index), told("uuid"), told("driver_version")
    architecture = told("architecture")
    if backend.device == "mps":
        driver = _text(lambda: platform.mac_ver()[0] and f"macOS {platform.mac_ver()[0]}")
    elif backend.device == "cuda" and _torch().version.hip:
        architecture, driver = told("gcnArchName"), _text(lambda: _AMD_DRIVER.read_text("ascii"))
    elif backend.device == "cuda":
        architecture = told("major") and f"sm_{told('major')}{told('minor') or 0}"
        if uuid and not uuid.startswith(("GPU-", "MIG-")) and "MIG" not in name:
            uuid = f"GPU-{uuid}"  # As nvidia-smi and the visibility mask spell it.
    memory = told("total_memory")
    return Device(name, "", architecture, uuid, driver, int(memory) if memory.isdecimal() else 0)


def free_memory(backend: Backend, index: int) -> int | None:
    """In bytes."""
    with contextlib.suppress(Exception):
        runtime = _runtime(backend)
        if backend.device == "mps":
            return int(runtime.recommended_max_memory() - runtime.driver_allocated_memory())
        return int(runtime.mem_get_info(index)[0])
    return None


def versions(backend: Backend) -> dict[str, str]:
    """Of torch, and of the backend's own libraries and package."""
    asks: dict[str, Callable[[], object]] = {"torch": lambda: importlib.metadata.version("torch")}
    if backend.device == "cuda":
        is_amd = bool(_text(lambda: _torch().version.hip))
        asks["hip" if is_amd else "cuda"] = lambda: _torch().version.hip or _torch().version.cuda
        asks["miopen" if is_amd else "cudnn"] = lambda: _dnn_version(is_amd)
        asks["rccl" if is_amd else "nccl"] = lambda: _dotted(*_torch().cuda.nccl.version())
    elif backend.device == "xpu":
        asks["xpu"] = lambda: _torch().version.xpu
    if package := (backend.imports or "").partition(".")[0]:
        asks.setdefault(package, lambda: sys.modules[package].__version__)
    return {name: version for name, ask in asks.items() if (version := _text(ask))}


def _dnn_version(is_amd: bool) -> str:
    """torch gives cuDNN's or MIOpen's as one number, such as 91900 for cuDNN 9.19.0."""
    number = _torch().backends.cudnn.version()
    major, minor = (10**6, 1000) if is_amd else (10_000 if number >= 90_000 else 1000, 100)
    return _dotted(number // major, number % major // minor, number % minor)


def _dotted(*numbers: object) -> str:
    return ".".join(map(str, numbers))


def _text(ask: Callable[[], object]) -> str:
    with contextlib.suppress(Exception):
        return str(ask() or "").strip().encode(errors="replace").decode()
    return ""


def _torch() -> Any:
    """Whoever needs it has imported it: a backend on the CPU does without."""
    return sys.modules["torch"]


def _runtime(backend: Backend) -> Any:
    return getattr(_torch(), backend.device)
