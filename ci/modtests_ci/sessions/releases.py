"""Which builds each release of torch has, and which of them suits some NVIDIA cards. Pure.

The releases are from PyTorch's support matrices. The architectures are from the table
`PYTORCH_RELEASES_CODE_CC` in `torch/cuda/__init__.py`, and the drivers from NVIDIA's guide to
minor version compatibility.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from modtests_ci.errors import UsageError
from modtests_ci.nvidia import Card

DEFAULT_TORCH = "2.13.0"


@dataclass(frozen=True, slots=True)
class CudaBuild:
    name: str
    first_driver: int
    x86: tuple[int, ...]
    """The compute capabilities for which it holds code, as in 86 for 8.6."""
    arm: tuple[int, ...]
    on_windows: bool = True

    def has_code_for(self, card: Card, host: str) -> bool:
        """Code runs on the later cards of its major version. An unknown card is given a try."""
        if card.capability is None:
            return True
        major, minor = card.capability
        codes = self.arm if "aarch64" in host else self.x86
        return any(code // 10 == major and code % 10 <= minor for code in codes)

    def runs(self, card: Card, host: str) -> bool:
        driver = int(card.driver.partition(".")[0])
        return driver >= self.first_driver and self.has_code_for(card, host)


_FROM_TURING = (75, 80, 86, 90, 100, 120)
_CU126 = CudaBuild("cu126", 525, (50, 60, 70, 75, 80, 86, 90), (80, 90))
_CU128 = CudaBuild("cu128", 525, _FROM_TURING, (80, 90, 100, 120))
_CU129 = CudaBuild("cu129", 525, _FROM_TURING, (80, 90, 100, 120), on_windows=False)
_CU130 = CudaBuild("cu130", 580, _FROM_TURING, (80, 90, 100, 110, 120))
_CU132 = CudaBuild("cu132", 580, _FROM_TURING, (80, 90, 100, 110, 120))


@dataclass(frozen=True, slots=True)
class Release:
    cuda: tuple[CudaBuild, ...]
    """The best first, which is the one that PyPI has for Linux."""
    rocm: str


RELEASES = {
    (2, 11): Release((_CU130, _CU126, _CU128), "rocm7.2"),
    (2, 12): Release((_CU130, _CU126), "rocm7.2"),
    (2, 13): Release((_CU130, _CU126, _CU129), "rocm7.2"),
    (2, 14): Release((_CU132, _CU126), "rocm7.14"),
    (2, 15): Release((_CU132,), "rocm10.0"),
    (2, 16): Release((_CU132,), "rocm10.0"),
}


def release_of(version: str) -> Release:
    """A version outside the table is taken to be like the nearest one in it."""
    major, minor = map(int, re.findall(r"\d+", version)[:2])
    return RELEASES[max((each for each in RELEASES if each <= (major, minor)), default=(2, 11))]


def cuda_build(version: str, cards: Sequence[Card], environ: Mapping[str, str], host: str) -> str:
    """The build that runs on most of the visible cards. `host` is as in `linux-x86_64`."""
    builds = _builds(release_of(version), host)
    visible, is_sure = _visible(cards, environ)

    def reach(build: CudaBuild) -> list[int]:
        return [sum(build.runs(card, host) for card in some) for some in (visible, cards)]

    best, needed = max(builds, key=reach), visible if is_sure else cards
    if needed and not any(best.runs(card, host) for card in needed):
        raise UsageError(_why_none_fits(version, visible[0], builds, host))
    return best.name


def _builds(release: Release, host: str) -> list[CudaBuild]:
    return [build for build in release.cuda if build.on_windows or not host.startswith("win")]


def _visible(cards: Sequence[Card], environ: Mapping[str, str]) -> tuple[Sequence[Card], bool]:
    """And whether that is sure: unless told otherwise, CUDA numbers the fastest card first."""
    entries = [entry.strip() for entry in environ.get("CUDA_VISIBLE_DEVICES", "").split(",")]
    uuids = tuple(entry for entry in entries if entry.startswith("GPU-"))
    named = [c for at, c in enumerate(cards) if str(at) in entries or c.uuid.startswith(uuids)]
    return named or cards, bool(uuids) or environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"


def _why_none_fits(version: str, card: Card, builds: Sequence[CudaBuild], host: str) -> str:
    capability = ".".join(map(str, card.capability or ())) or "unknown"
    cures = []
    if drivers := [build.first_driver for build in builds if build.has_code_for(card, host)]:
        cures.append(f"update the driver to {min(drivers)} or later")
    fitting = [
        number
        for number, release in RELEASES.items()
        if any(build.runs(card, host) for build in _builds(release, host))
    ]
    if fitting:
        cures.append("set MODTESTS_TORCH={}.{}.0".format(*max(fitting)))
    cures.append("name an index that has such a build in MODTESTS_TORCH_INDEX")
    return (
        f"No build of torch {version} is known to run on a GPU of compute capability {capability} "
        f"with driver {card.driver}. You can {', or '.join(cures)}."
    )
