"""How a test hands its findings to the run, beside its pytest report."""

import pytest

from modtests_ci.records.finding import Finding

FINDINGS = pytest.StashKey[tuple[Finding, ...]]()
"""In `item.stash`: set by a cell in each execution, before it passes, skips or raises."""
