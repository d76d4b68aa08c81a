"""How to start a pytest process of a run. Importing this does not import pytest."""

from modtests_ci.records.plan import Selection


def pytest_arguments(selection: Selection, backend: str, seed: int) -> list[str]:
    """The arguments with which planner, workers and reruns all collect the same tests."""
    return [
        # By their entry points' names, for a suite that turns the loading of plugins off.
        *("-p", "modtests_ci", "-p", "modtests", "-p", "xdist"),
        f"--mt-backend={backend}",
        f"--mt-seed={seed}",
        *(f"--mt-module={name}" for name in selection.modules),
        *(f"--mt-check={name}" for name in selection.checks),
        *(f"--mt-dtype={name}" for name in selection.dtypes),
        *(["--mt-slow"] if selection.slow else []),
        *(["--mt-builtin"] if selection.builtin else []),
        *(f"--mt-leave-out={file}" for file in selection.left_out),
        *selection.pytest_args,
    ]


def hash_seed(seed: int) -> dict[str, str]:
    """The environment in which a set of strings has the same order in every process."""
    return {"PYTHONHASHSEED": str(seed % 2**32)}
