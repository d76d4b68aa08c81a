"""CUDA's caching allocator as torch's C++ shows it, under the real Python of `torch.cuda`."""

import torch

_KINDS = """allocation segment active inactive_split allocated_bytes reserved_bytes active_bytes
    inactive_split_bytes requested_bytes""".split()  # noqa: SIM905


class Allocator:
    def __init__(self, patch, devices=1):
        """`patch` is called as `setattr` is."""
        self._patch, self.resets = patch, 0
        zeros = {"current": 0, "peak": 0, "allocated": 0, "freed": 0}
        self._stats = [{kind: dict(zeros) for kind in _KINDS} for _ in range(devices)]
        for name, function in {
            "_cuda_memoryStats": self._read,
            "_cuda_resetPeakMemoryStats": self._reset_peaks,
            "_cuda_resetAccumulatedMemoryStats": self._reset_totals,
            "_accelerator_getDeviceStats": self._read,
            "_accelerator_resetPeakStats": self._reset_peaks,
            "_accelerator_isAllocatorInitialized": torch.cuda.is_initialized,
        }.items():
            patch(torch._C, name, function)
        patch(torch.cuda, "_initialized", False)
        patch(torch.cuda, "is_available", lambda: True)
        patch(torch.cuda, "device_count", lambda: devices)
        patch(torch.cuda, "current_device", lambda: 0)

    def tensor(self, size, device=0):
        self._patch(torch.cuda, "_initialized", True)
        return _Block(self._stats[device], size)

    def _read(self, index):
        assert torch.cuda.is_initialized(), "Invalid device argument: did you call init?"
        pools = ("all", "small_pool", "large_pool")
        stats = {kind: {p: dict(each) for p in pools} for kind, each in self._stats[index].items()}
        return {"num_ooms": 0, **stats}

    def _reset_peaks(self, index):
        self.resets += 1
        for each in self._stats[index].values():
            each["peak"] = each["current"]

    def _reset_totals(self, index):
        for each in self._stats[index].values():
            each["allocated"] = each["freed"] = 0


class _Block:
    def __init__(self, stats, size):
        rounded = -(-size // 512) * 512
        self._stats = stats
        self._amounts = {kind: rounded if "bytes" in kind else 1 for kind in stats}
        self._amounts["requested_bytes"] = size
        for kind, each in stats.items():
            each["current"] += self._amounts[kind]
            each["allocated"] += self._amounts[kind]
            each["peak"] = max(each["peak"], each["current"])

    def __del__(self):
        for kind, each in self._stats.items():
            each["current"] -= self._amounts[kind]
            each["freed"] += self._amounts[kind]
