"""The table of backends. Standard library only: a noxfile reads it before anything is installed."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Backend:
    name: str
    device: str
    """The torch device type."""
    imports: str | None = None
    """A module to import before the device exists."""
    visible_devices: str | None = None
    """The environment variable that chooses which devices a process sees."""
    runner: tuple[str, ...] = ()
    """GitHub runner labels."""
    shards: int | None = None

    @property
    def needs_hardware(self) -> bool:
        return self.name not in ("cpu", "sim")


BUILT_IN = {
    backend.name: backend
    for backend in (
        Backend("cpu", "cpu"),
        Backend("cuda", "cuda", visible_devices="CUDA_VISIBLE_DEVICES"),
        Backend("rocm", "cuda", visible_devices="HIP_VISIBLE_DEVICES"),
        Backend("mps", "mps"),
        Backend("xpu", "xpu", visible_devices="ZE_AFFINITY_MASK"),
        Backend("sim", "sim"),
    )
}
