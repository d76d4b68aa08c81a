"""Where a known failure of torch's has been seen, and where it is only predicted.

A prediction covers its failure like any known one. But if it passes, that is a remark and no red.
"""

from modtests_ci.backends import Backend

CONFIRMED_ON = ("cpu", "sim")
"""The backends on which the built-in suites have run, and every row for them has failed as listed.

Add one once a run on its hardware shows no prediction that passed.
"""


def names_of(backend: Backend) -> set[str]:
    """A row for a device type holds for each backend of that type: one for cuda holds for rocm."""
    return {backend.name, backend.device}


def not_borne_out(reason: str) -> str:
    return f"It passed, though it is predicted to fail ({reason})."
