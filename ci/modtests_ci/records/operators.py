"""Which operator a backend lacks, read from the error that torch or the backend raised."""

import re

from modtests_ci.records.finding import Finding
from modtests_ci.records.journal import Attempt

_REFUSALS = re.compile(
    r"Could not run '([^']+)' with arguments from the '\w+' backend"
    r"|The operator '([^']+)' is not currently (?:implemented|supported)"
    r"|The operator (\S+) appears to be a view operator, but it has no implementation"
    r"|\"([^\"]+)\" not implemented for '\w+'"
    r"|^(\w+_overrideable) not implemented"
    r"|Operator with name (\S+) has no lowering"
)


def missing_operator(finding: Finding) -> str:
    """As in `aten::pixel_shuffle`, or a kernel's own name if only a dtype is lacking.

    Empty for any other finding. An assertion that merely quotes such an error is no refusal.
    """
    for raised in finding.raised:
        if "AssertionError" not in raised.types and (found := _REFUSALS.search(raised.text)):
            return next(filter(None, found.groups()))
    return ""


def lacks_only_operators(attempt: Attempt) -> bool:
    """Whether it failed, and for no other reason. That harms no worker, and no retry can help."""
    return attempt.fails_only_by(missing_operator)
