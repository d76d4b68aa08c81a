"""All that a check may use. import-linter keeps the checks from the rest of the engine.

A check is a function of a `Trial` under `@check`. It returns if the promise is kept, and raises
`Fault`, `Advisory` or `Unchecked` otherwise. If it lets a miss pass or leaves a part out, it says
so with `trial.excuse` or `trial.leave_out`.

| To | Use |
|---|---|
| Build and call the module | `Trial`; `runs` for a forward and backward pass |
| Look into it, or into nested values | `modules`, `trees`, `factories`, `unregistered` |
| Compare results | `Comparison`, `oracle`, `placement`, `digits`, `differences` |
| Try it under other conditions | `Search`, `Conditions`, `walk_all`, `require_right_past` |
| Put it inside a tool of torch's | `require_plain`; then `checkpoints`, `compiler` and the like |
| Turn its error into a fault | `blaming`, `as_fault`, `cure_for`; a cause such as `NOT_FINITE` |
| Find where a fault starts | `experiments`, `tracing`, `survey`, `lines` |
| See waits and kept memory; use a stream or a graph | `watching`; `streams` |
| Give advisories only | `only_advises`, `unless_torchs_own` |
| Get round a habit of torch | `cudnn`, `meta` |

A check never chooses a tolerance, seeds a generator, looks at a known failure or reads a fault's
text. The engine does the first three, and `Fault.but` changes a fault by its fields.
"""

# ruff: noqa: F401
from modtests.engine import lines
from modtests.engine.building import factories, modules, trees, unregistered
from modtests.engine.building.draws import Inputs, is_inexact, like
from modtests.engine.diagnosis import experiments, survey, tracing, watching
from modtests.engine.faults import (
    NOT_FINITE,
    NOT_SWAPPED,
    STALE,
    UNREGISTERED,
    Advisory,
    Fault,
    Mismatch,
    Remark,
    Unchecked,
    as_fault,
    blaming,
    cure_for,
    or_wider,
)
from modtests.engine.numbers import differences, digits, oracle, placement
from modtests.engine.numbers.compare import Comparison
from modtests.engine.quirks import cudnn, meta
from modtests.engine.trials import batches, runs, streams
from modtests.engine.trials.advice import only_advises, unless_torchs_own
from modtests.engine.trials.checks import (
    Check,
    check,
    has_parameters,
    is_accelerator,
    is_plain_cpu,
    is_real,
    maybe_deliberate,
    varying_inputs,
)
from modtests.engine.trials.domains import is_whole, targets, unbounded
from modtests.engine.trials.randomness import CPU, deterministic, generator_states, has_own_stream
from modtests.engine.trials.trial import Trial
from modtests.engine.variations.huge import require_right_past
from modtests.engine.variations.pairs import Conditions
from modtests.engine.variations.search import Search
from modtests.engine.variations.sizes import free_sizes
from modtests.engine.variations.values import masks_of
from modtests.engine.variations.walks import walk_all
from modtests.engine.wrappers import (
    checkpoints,
    compiler,
    mapping,
    onnx_runtime,
    parallel,
    programs,
)
from modtests.engine.wrappers.calls import plain_outputs, require_plain
