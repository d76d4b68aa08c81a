"""Whether a backend's tests used its device."""

from modtests_ci.records.plan import Plan


def is_required(plan: Plan, backend: str) -> bool:
    """Whether the run is incomplete unless a test of this backend used its device.

    On cpu every test does.
    """
    return plan.require_device and backend != "cpu"
