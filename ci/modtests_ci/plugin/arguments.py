"""How to start a pytest process of a run. Importing this does not import pytest."""

import re
from collections.abc import Sequence

from modtests_ci.records.plan import Selection

_MAXFAIL = re.compile(r"-[lqsv]*x.*|--exitfirst|--maxfail(=.*)?")


def pytest_arguments(
    selection: Selection, backend: str, own: Sequence[str], seed: int
) -> list[str]:
    """The arguments with which planner, workers and reruns all collect the same tests.

    `own` are the backend's.
    """
    return [
        # By their entry points' names, for a suite that turns the loading of plugins off.
        *("-p", "modtests_ci", "-p", "modtests", "-p", "xdist"),
        *own,  # An option follows, so that the last of them takes no path for its value.
        f"--mt-backend={backend}",
        f"--mt-seed={seed}",
        *(f"--mt-module={name}" for name in selection.modules),
        *(f"--mt-check={name}" for name in selection.checks),
        *(f"--mt-dtype={name}" for name in selection.dtypes),
        *(["--mt-slow"] if selection.slow else []),
        *(["--mt-builtin"] if selection.builtin else []),
        *(f"--mt-leave-out={file}" for file in selection.left_out),
        *_within(own, selection.pytest_args),
    ]


def sets_maxfail(words: Sequence[str]) -> bool:
    return any(map(_MAXFAIL.fullmatch, words))


def _within(own: Sequence[str], given: Sequence[str]) -> list[str]:
    """pytest obeys only the last `-m` and `-k`, whereas those of a run narrow a backend's."""
    words = list(given)
    for flag in "-m", "-k":
        (_, first), (place, second) = _last_value(own, flag), _last_value(words, flag)
        if first.strip() and second.strip():
            words[place] = f"{words[place].removesuffix(second)}({first}) and ({second})"
    return words


def _last_value(words: Sequence[str], flag: str) -> tuple[int, str]:
    """Which word holds it, and the value; an empty one without the flag."""
    for place in reversed(range(len(words))):
        if place and words[place - 1] == flag:
            return place, words[place]
        if words[place].startswith(flag):
            return place, words[place].removeprefix(flag).removeprefix("=")
    return 0, ""


def hash_seed(seed: int) -> dict[str, str]:
    """The environment in which a set of strings has the same order in every process."""
    return {"PYTHONHASHSEED": str(seed % 2**32)}
