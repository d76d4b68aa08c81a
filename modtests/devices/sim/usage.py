"""How much the simulated devices have done and held."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass(slots=True)
class Usage:
    operations: int = 0
    held: Counter[int] = field(default_factory=Counter)
    """Bytes, by the device's index."""
    peak: int = 0
    """Of any one device."""

    def take(self) -> tuple[int, int]:
        """The operations and the peak since the last call."""
        taken = self.operations, self.peak
        self.operations, self.peak = 0, max(self.held.values(), default=0)
        return taken


USAGE = Usage()


class Lease:
    """Counts some bytes as held for as long as it lives."""

    __slots__ = ("_held", "_index", "size")

    def __init__(self, index: int, size: int) -> None:
        self._held, self._index, self.size = USAGE.held, index, size
        self._held[index] += size
        USAGE.peak = max(USAGE.peak, self._held[index])
        USAGE.operations += 1

    def __del__(self) -> None:
        self._held[self._index] -= self.size
