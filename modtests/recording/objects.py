"""Whether two objects are alike, and with which arguments a class builds one again."""

import contextlib
import inspect
import re
from collections.abc import Iterator
from inspect import Parameter
from typing import Any

import torch
from torch import Tensor, nn

from modtests.engine.building import trees
from modtests.recording.parameters import parameters_of
from modtests.recording.snapshots import SCALARS, Origin, Unknown


def is_like(first: Any, second: Any, depth: int = 6) -> bool:
    """Tensors are alike by their shapes, and a module is like the `Origin` of one of its class."""
    if first is second or not depth or isinstance(first, Unknown) or isinstance(second, Unknown):
        return True
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return first.shape == second.shape
    kinds = [each.kind if isinstance(each, Origin) else type(each) for each in (first, second)]
    if kinds[0] is not kinds[1] or issubclass(kinds[0], nn.Module):
        return kinds[0] is kinds[1]
    if inspect.isroutine(first):
        return _gist(first) == _gist(second)
    one, other = trees.children(first), trees.children(second)
    if one is None or other is None:
        return len({re.sub("0x[0-9a-f]+", "", repr(each)) for each in (first, second)}) == 1
    ours, theirs = dict(one), dict(other)
    return ours.keys() == theirs.keys() and all(
        is_like(value, theirs[key], depth - 1) for key, value in ours.items()
    )


def _gist(function: Any) -> object:
    """What two lambdas of one text share."""
    code = getattr(function, "__code__", None)
    return function.__name__, code and [x for x in code.co_consts if type(x) in (int, float)]


def guesses(kind: type, value: Any) -> Iterator[dict[str, Any]]:
    """Keyword arguments with which the class may build the value again, the fullest first."""
    parameters, state = parameters_of(kind), trees.attributes(value)
    named: dict[str, Any] = {}
    for name, parameter in parameters.items():
        if parameter.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY):
            for spelling in (f"_{name}", name):
                with contextlib.suppress(Exception):
                    named[name] = state[spelling] if spelling in state else getattr(value, spelling)
    if any(each.kind == Parameter.VAR_KEYWORD for each in parameters.values()):
        names = [*state]
        with contextlib.suppress(Exception):
            names += value.keys()
        public = (name for name in names if isinstance(name, str) and name[:1] != "_")
        yield named | {name: getattr(value, name) for name in public if hasattr(value, name)}
    yield named
    yield {name: x for name, x in named.items() if parameters[name].default is Parameter.empty}


def fewest(kind: type, given: dict[str, Any]) -> dict[str, Any]:
    """Without the arguments that make no difference."""
    full = trees.attributes(kind(**given))
    for name in list(given):
        fewer = {other: each for other, each in given.items() if other != name}
        with contextlib.suppress(Exception):
            given = fewer if is_like(trees.attributes(kind(**fewer)), full) else given
    return given


def unlike(twin: object, value: object) -> Iterator[tuple[str, Any]]:
    """The attributes that are still to be set. Not a private object, nor a note of where it lay."""
    have = trees.attributes(twin)
    for name, wanted in trees.attributes(value).items():
        is_plain = type(wanted) in SCALARS or isinstance(wanted, Tensor | tuple | list | dict)
        is_due = (name[:1] != "_" or is_plain) and not isinstance(wanted, torch.device)
        if is_due and not (name in have and is_like(have[name], wanted)):
            yield name, wanted
