"""A variation is a dict of conditions, such as `{"width": 513, "inputs": "transposed"}`.

| Key | Value |
|---|---|
| The name of a free size | That size |
| `inputs`, `weights`, `gradients`, or one input such as `inputs[1]` | A layout |
| `values` | What the inputs hold |
| `call` | How the module is called |
"""

from collections.abc import Mapping

Variation = Mapping[str, int | str]

INPUTS, WEIGHTS, GRADIENTS, VALUES, CALL = "inputs", "weights", "gradients", "values", "call"
RESERVED = (INPUTS, WEIGHTS, GRADIENTS, VALUES, CALL)


class Inapplicable(Exception):
    """The variation asks what no module has to do, so it shows nothing."""


def sizes_in(variation: Variation) -> dict[str, int]:
    return {name: size for name, size in variation.items() if isinstance(size, int)}


def axes_of(variation: Variation) -> set[str]:
    """The checks that its conditions belong to."""
    others = {VALUES: "values", CALL: "calls"}
    return {"sizes" if k in sizes_in(variation) else others.get(k, "layouts") for k in variation}


def without(variation: Variation, key: str) -> Variation:
    return {name: value for name, value in variation.items() if name != key}


def includes(variation: Variation, conditions: Variation) -> bool:
    """A layout includes its kinds, as `expanded` does `expanded 1`. A size stands for any other."""
    for key, wanted in conditions.items():
        if isinstance(wanted, int):
            found = bool(sizes_in(variation))
        else:
            keys = [k for k in variation if k == key or (key == INPUTS and INPUTS in k)]
            keys += [INPUTS] if INPUTS in key and INPUTS in variation else []
            found = any(f"{variation[k]} ".startswith(f"{wanted} ") for k in keys)
        if not found:
            return False
    return True


def phrase(variation: Variation) -> str:
    """As in `With width 513 and inputs transposed`."""
    words = [
        f"{key} {value}" if isinstance(value, int) else f"{key} '{value}'"
        for key, value in variation.items()
    ]
    return f"With {' and '.join(words)}" if words else "In a plain call"
