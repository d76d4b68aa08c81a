"""Sets of tests as integers, with one bit for each test's place in a list."""

import zlib
from collections.abc import Iterable, Iterator


def pack(places: Iterable[int], count: int) -> bytes:
    bits = bytearray(count // 8 + 1)
    for place in places:
        bits[place >> 3] |= 1 << (place & 7)
    return zlib.compress(bits, 1)


def unpack(packed: bytes) -> int:
    return int.from_bytes(zlib.decompress(packed), "little")


def places(bits: int) -> Iterator[int]:
    digits, place = f"{bits:b}"[::-1], -1
    while (place := digits.find("1", place + 1)) >= 0:
        yield place
