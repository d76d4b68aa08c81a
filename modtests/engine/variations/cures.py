"""Where to look for the cause of wrong numbers, by the conditions under which they show."""

from modtests.engine.variations import calls
from modtests.engine.variations.conditions import CALL, Variation, axes_of

_OF_AXES = {
    "sizes": "assumes a size, or adds up too many terms for this dtype",
    "layouts": "assumes how a tensor lies in memory",
    "values": "is not stable on such values",
}
_OF_CALLS = {
    calls.BACKWARD_TWICE: "a backward that changes what it has saved",
    calls.FROM: "a backward that mistreats the outputs that were not used",
    calls.TWICE: "something that backward needs, and that the next call overwrites",
}


def against_float64(variation: Variation) -> str:
    steps = [_OF_AXES[axis] for axis in sorted(axes_of(variation)) if axis in _OF_AXES]
    return f"Look for a step that {', or that '.join(steps) or 'depends on the dtype or device'}."


def against_plain_call(variation: Variation) -> str:
    call = str(variation[CALL])
    kept = "what the module keeps between calls"
    other = "a branch on requires_grad" if calls.is_about_gradients(call) else kept
    where = next((cure for start, cure in _OF_CALLS.items() if call.startswith(start)), other)
    return f"A plain call gives another result. Look for {where}."
