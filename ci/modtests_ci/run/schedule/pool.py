"""The tests that any worker may take, and the order in which they are handed out."""

import itertools
import math
import statistics
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

# Long tests within this factor of each other count as equal, and stay with their neighbours.
_TIER = 1.25


@dataclass(frozen=True, slots=True)
class Task:
    """One test, or the tests of an `xdist_group`: what one worker runs in a row."""

    tests: tuple[str, ...]
    seconds: float = 0.0


def make_tasks(
    tests: Sequence[str], seconds: Mapping[str, float], groups: Mapping[str, str]
) -> list[Task]:
    """In the order of `tests`; a group stands where its first member does."""
    members: dict[tuple[bool, str], list[str]] = {}
    for test in tests:
        members.setdefault((test in groups, groups.get(test, test)), []).append(test)
    return [
        Task(tuple(each), sum(seconds.get(test, 0.0) for test in each)) for each in members.values()
    ]


def _long_from(seconds: Sequence[float], workers: int) -> float:
    """The time above which a test goes first, at the price of leaving its neighbours' fixtures.

    One that starts last delays the end by its own time at most. So it has to stand out, or be a
    large part of a worker's load; a small part never matters.
    """
    load = sum(seconds) / workers
    standing_out = 2 * statistics.median(seconds or [0.0])
    return max(0.01, load / 200, min(standing_out, load / 10))


class Pool:
    """Long tasks go first. The rest keep their order, in one stretch for each worker.

    Neighbours share module and class fixtures, so a worker stays on its stretch. When that runs
    out, it takes the far half of the longest stretch of another.
    """

    def __init__(self, tasks: Sequence[Task], workers: int) -> None:
        limit = _long_from([task.seconds for task in tasks], workers)
        long = [task for task in tasks if task.seconds > limit]
        longest = max((task.seconds for task in long), default=0.0)
        long.sort(key=lambda task: int(math.log(longest / task.seconds, _TIER)))
        self._first = deque(long)
        self._samples: deque[Task] = deque()
        self._stretches = {"": deque(task for task in tasks if task.seconds <= limit)}
        self._workers: set[str] = set()
        self._size = len(tasks)

    def __len__(self) -> int:
        return self._size

    def take(self, worker: str) -> Task | None:
        queue = self._source(worker)
        if not queue:
            return None
        self._size -= 1
        return queue.popleft()

    def peek(self, worker: str) -> Task | None:
        """What `take` will give, unless another worker comes first."""
        queue = self._source(worker)
        return queue[0] if queue else None

    def put_back(self, task: Task) -> None:
        self._first.appendleft(task)
        self._size += 1

    def sample(self, count: int) -> list[Task]:
        """Moves tasks from all over the pool, the last among them, ahead of all others."""
        positions = [
            (queue, n)
            for queue in (self._first, *self._stretches.values())
            for n in range(len(queue))
        ]
        tasks = []
        for queue, index in positions[:: -max(1, len(positions) // count)][:count]:
            tasks.append(queue[index])
            del queue[index]
        self._samples += tasks
        return tasks

    def leave(self, worker: str) -> None:
        """Its stretch goes whole to the next worker that has none."""
        self._workers.discard(worker)
        if not self._stretches.get(worker, True):
            del self._stretches[worker]

    def _source(self, worker: str) -> deque[Task] | None:
        if self._samples or self._first:
            return self._samples or self._first
        if self._size and not self._stretches.get(worker):
            self._workers.add(worker)
            self._stretches[worker] = self._new_stretch()
        return self._stretches.get(worker)

    def _new_stretch(self) -> deque[Task]:
        for owner, stretch in self._stretches.items():
            if stretch and owner not in self._workers:
                return self._stretches.pop(owner)
        longest = max(self._stretches.values(), key=len)
        half = deque(itertools.islice(longest, len(longest) // 2, None))
        for _ in half:
            longest.pop()
        return half
