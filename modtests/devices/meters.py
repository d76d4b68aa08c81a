"""Whether a device has worked, and how much it has held, from counters that torch keeps anyway."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from modtests import torch_internals
from modtests.devices.presence import count_devices
from modtests_ci.backends import Backend
from modtests_ci.plugin.hookspecs import Meter, Reading, together

_UNCOUNTED = ("PYTORCH_NO_CUDA_MEMORY_CACHING", "PYTORCH_NO_HIP_MEMORY_CACHING")
"""With either, torch goes round its allocator."""

Stats = dict[Any, Any]


class _Counts(NamedTuple):
    """Bytes on one device. `None` for what its runtime does not count."""

    current: int = 0
    peak: int | None = 0
    """The highest since the last reset."""
    total: int | None = 0
    """All that was ever allocated."""
    requested: int = 0
    """`current` before the allocator has rounded it up, if that is known."""


def meter_for(backend: Backend) -> Meter:
    if backend.device == "sim":
        return _Simulated()
    runtime, devices = getattr(torch, backend.device, None), count_devices(backend)
    if names := torch_internals.allocator_statistics(backend.device):
        return _Allocator(runtime, devices, _SharedPeaks(names).take, is_reset=True)
    return _Allocator(runtime, devices, functools.partial(_ask, backend.device), is_reset=False)


class _Simulated:
    """It sees every operation, so none on a tensor that is held can go unseen."""

    def __init__(self) -> None:
        from modtests.devices.sim.usage import USAGE  # With all of sim, which no other needs.

        self._usage = USAGE

    def is_started(self) -> bool:
        return True

    def read(self) -> Reading:
        operations, peak = self._usage.take()
        return Reading(bool(operations), peak)


class _Allocator:
    def __init__(
        self, runtime: Any, devices: int, count: Callable[[int], _Counts], is_reset: bool
    ) -> None:
        """`is_reset` says that each count starts the peak anew."""
        self._count, self._is_reset = count, is_reset
        self._last = [_Counts()] * devices
        # Bound now, since a test may mock it.
        self._is_started = getattr(runtime, "is_initialized", lambda: True)

    def is_started(self) -> bool:
        with contextlib.suppress(Exception):
            return bool(self._is_started())
        return True

    def read(self) -> Reading:
        try:
            if not self.is_started():
                return Reading(False)
            counts = [*map(self._count, range(len(self._last)))]
        except Exception:  # A runtime without counters, or an allocator that the suite plugged in.
            return Reading(None)
        seen, self._last = together([*map(self._between, self._last, counts)]), counts
        if not seen.used and any(os.environ.get(name, "0") != "0" for name in _UNCOUNTED):
            return Reading(None)
        return seen._replace(held=sum(each.requested or each.current for each in counts))

    def _between(self, before: _Counts, after: _Counts) -> Reading:
        start = before.current if self._is_reset else before.peak or 0
        has_risen = after.peak is not None and after.peak > start
        # A total that has fallen was reset by the suite.
        has_allocated = after.total not in (None, 0, before.total)
        if has_risen or has_allocated or after.current > before.current:
            return Reading(True, after.peak if has_risen or self._is_reset else None)
        return Reading(None if after.total is None else False)


def _ask(device: str, index: int) -> _Counts:
    """By public names, and without a reset, which could not be hidden from the suite."""
    runtime: Any = getattr(torch, device, None)
    accelerator = getattr(torch.accelerator.current_accelerator(), "type", None)
    for source in (runtime, torch.accelerator) if accelerator == device else (runtime,):
        with contextlib.suppress(Exception):
            stats = source.memory_stats(index)
            current, peak, total = (
                stats.get(f"allocated_bytes.all.{key}") for key in ("current", "peak", "allocated")
            )
            return _Counts(int(current), peak, total)
    if device == "mps":
        return _Counts(runtime.current_allocated_memory(), None, None)
    highest = getattr(runtime, "max_memory_allocated", lambda _: None)(index)
    return _Counts(runtime.memory_allocated(index), highest, None)


class _SharedPeaks:
    """Lets us reset the allocator's peaks for each test, while the suite sees only its own resets.

    It stands in front of the functions through which all of torch's Python reads and resets them.
    """

    def __init__(self, names: list[tuple[object, str, str]]) -> None:
        self._erased: dict[int, Stats] = {}
        """By device: the statistics before our last reset, with the peaks that the suite knows."""
        self._missed: dict[int, int] = {}
        """By device: the highest peak that the suite's resets have taken from us."""
        self._read, self._reset = (getattr(names[0][0], name) for name in names[0][1:])
        for owner, read, reset in names:
            setattr(owner, read, self._reading(getattr(owner, read)))
            setattr(owner, reset, self._resetting(getattr(owner, reset)))

    def take(self, index: int) -> _Counts:
        stats = self._read(index)
        counted = stats["allocated_bytes"]["all"]
        current, peak = counted["current"], counted["peak"]
        if peak > current:
            self._erased[index] = _with_peaks(stats, self._erased.get(index, {}))
            self._reset(index)
        peak = max(current, peak, self._missed.pop(index, 0))
        requested = stats.get("requested_bytes", stats["allocated_bytes"])["all"]["current"]
        return _Counts(current, peak, counted["allocated"], requested)

    def _reading(self, read: Callable[[int], Stats]) -> Callable[[int], Stats]:
        return functools.wraps(read)(lambda i: _with_peaks(read(i), self._erased.get(i, {})))

    def _resetting(self, reset: Callable[[int], None]) -> Callable[[int], None]:
        @functools.wraps(reset)
        def instead(index: int) -> None:
            with contextlib.suppress(Exception):  # If so, the reset will raise as it would have.
                peak = self._read(index)["allocated_bytes"]["all"]["peak"]
                self._missed[index] = max(peak, self._missed.get(index, 0))
            reset(index)
            self._erased.pop(index, None)

        return instead


def _with_peaks(stats: Stats, earlier: Stats) -> Stats:
    """Raises each peak in `stats` to the earlier one."""
    for key, value in earlier.items():
        if type(value) is dict and key in stats:
            if "peak" not in value:
                _with_peaks(stats[key], value)
            elif value["peak"] > stats[key]["peak"]:
                stats[key]["peak"] = value["peak"]
    return stats
