"""Gives freed memory back between variations.

glibc keeps the holes that large tensors leave between small, lasting blocks, such as those in
oneDNN's cache of kernels. Thousands of different sizes would grow a worker by a gigabyte.
"""

import ctypes
import platform

import psutil

_SLACK = 128 * 2**20
"""Trimming sooner would cost time, since each page that is given back has to be fetched again."""

_trim = ctypes.CDLL(None).malloc_trim if platform.libc_ver()[0] == "glibc" else None
_trimmed_to = 0


def trim_if_grown() -> None:
    global _trimmed_to
    if _trim and psutil.Process().memory_info().rss > _trimmed_to + _SLACK:
        _trim(0)
        _trimmed_to = psutil.Process().memory_info().rss
