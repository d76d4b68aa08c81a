"""A pass under torch.compile."""

from collections.abc import Mapping
from types import FunctionType
from typing import Any

import torch

from modtests.engine.building.draws import Inputs
from modtests.engine.trials import runs
from modtests.engine.trials.trial import Trial
from modtests.engine.wrappers.calls import through
from modtests_ci.records.bulk import without_gc

_OPTIONS: Mapping[str, dict[str, Any]] = {
    # Eager mode's noise, no pool of processes, and no graph from before an operator was edited.
    "inductor": {"fallback_random": True, "compile_threads": 1, "fx_graph_cache": False}
}


@without_gc()  # Or collecting takes a quarter of the time to load the compiler.
def run(trial: Trial, backend: str, whole: bool) -> runs.Run:
    """If `whole`, a graph break is an error."""
    module = trial.build()
    # The compiler keeps its results on the code object. A new one leaves the user's caches alone.
    entry = FunctionType(_enter.__code__.replace(), globals())
    function = torch.compile(
        entry, backend=backend, fullgraph=whole, dynamic=False, options=_OPTIONS.get(backend)
    )

    def compiled(inputs: Inputs) -> Any:
        return function(trial.method_of(module), inputs.args, inputs.kwargs)

    return runs.run(trial, module, call=lambda _, x: through(trial, module, compiled, x))


def _enter(method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return method(*args, **kwargs)
