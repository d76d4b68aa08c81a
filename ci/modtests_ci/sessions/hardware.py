"""Whether a backend's hardware is here, told without torch, before gigabytes are downloaded."""

import platform
import sys
from pathlib import Path

from modtests_ci import nvidia
from modtests_ci.backends import Backend

INTEL = "0x8086"


def what_is_lacking(backend: Backend) -> str | None:
    """None when the hardware is here, or when only torch can tell."""
    linux = sys.platform == "linux"
    match backend.name:
        case "cuda" if not nvidia.cards():
            return "nvidia-smi is not on PATH, or lists no NVIDIA GPU"
        case "rocm" if linux and not (Path("/dev/kfd").exists() or _under_wsl()):
            return "there is no /dev/kfd, which AMD's GPU driver provides"
        case "xpu" if linux and not (_has_gpu_of(INTEL) or _under_wsl()):
            return "/sys/class/drm lists no Intel GPU"
        case "mps" if (sys.platform, platform.machine()) != ("darwin", "arm64"):
            return "it is not a Mac with Apple silicon"
    return None


def _has_gpu_of(vendor: str) -> bool:
    cards = Path("/sys/class/drm").glob("*/device/vendor")
    return any(card.read_text(encoding="ascii").strip() == vendor for card in cards)


def _under_wsl() -> bool:
    """WSL shows every maker's GPU as this one device."""
    return Path("/dev/dxg").exists()
