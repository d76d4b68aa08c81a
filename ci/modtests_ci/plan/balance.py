"""Deals tests to shards so that the slowest worker ends early. Pure, and blind to input order."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

# Neighbours stay together, to share fixtures, in pieces of up to this part of a worker's load.
_PIECE = 1 / 100


@dataclass(frozen=True, slots=True)
class Share:
    tests: tuple[str, ...]
    seconds: float
    """When its slowest worker is expected to end."""


def balance(
    seconds: Mapping[str, float], shards: int, workers: int, groups: Mapping[str, str]
) -> list[Share]:
    """Longest first, each piece to the worker that is free soonest.

    `groups` maps a test to its `xdist_group`, which is never split.
    """
    limit = math.fsum(seconds.values()) / (shards * workers) * _PIECE
    pieces = sorted(_pieces(seconds, groups, limit), key=lambda piece: -piece[0])
    tests: list[list[str]] = [[] for _ in range(shards)]
    ends = [[0.0] * workers for _ in range(shards)]
    queue = [(0.0, 0.0, index) for index in range(shards)]
    for length, piece in pieces:
        free, load, index = queue[0]
        tests[index] += piece
        heapq.heapreplace(ends[index], free + length)
        heapq.heapreplace(queue, (ends[index][0], load + length, index))
    return [Share(tuple(each), max(end)) for each, end in zip(tests, ends, strict=True)]


def shards_for(seconds: Mapping[str, float], target: float, workers: int) -> int:
    """The fewest shards that end within `target` seconds, or with the longest test if later."""
    reachable = max([target, *seconds.values()])
    return max(1, math.ceil(math.fsum(seconds.values()) / (reachable * workers)))


def _pieces(
    seconds: Mapping[str, float], groups: Mapping[str, str], limit: float
) -> Iterator[tuple[float, list[str]]]:
    grouped: defaultdict[str, list[str]] = defaultdict(list)
    piece: list[str] = []
    length = 0.0
    for test in sorted(seconds):
        if test in groups:
            grouped[groups[test]].append(test)
            continue
        if piece and length + seconds[test] > limit:
            yield length, piece
            piece, length = [], 0.0
        piece.append(test)
        length += seconds[test]
    if piece:
        yield length, piece
    for group in grouped.values():
        yield sum(seconds[test] for test in group), group
