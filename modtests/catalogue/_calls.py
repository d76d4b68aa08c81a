"""Cases made by adding to a shared one, for classes whose options and inputs combine freely."""

from dataclasses import replace
from typing import Any

from modtests.case import Case
from modtests.catalogue._variants import edge


def given(case: Case, /, *inputs: Any, **options: Any) -> Case:
    """`case` with these inputs and further constructor options."""
    return replace(case, inputs=inputs, kwargs={**case.kwargs, **options})


def called(case: Case, /, **kw_inputs: Any) -> Case:
    """`case` with further keyword inputs."""
    return replace(case, kw_inputs={**case.kw_inputs, **kw_inputs})


def unbatched(case: Case, /, *inputs: Any, **options: Any) -> Case:
    """An edge case whose inputs have no batch."""
    return replace(edge(case, *inputs, **options), batch_dim=None)
