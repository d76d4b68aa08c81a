"""The parameters of constructors and methods, and the arguments that only repeat a default."""

import functools
import inspect
from collections.abc import Mapping
from inspect import Parameter
from typing import Any

from modtests.recording.snapshots import SCALARS

OPTIONAL = Parameter("optional", Parameter.KEYWORD_ONLY, default=None)


def bound(method: Any) -> Any:
    """For its signature without `self`."""
    return functools.partial(method, None)


def parameters_of(function: Any) -> Mapping[str, Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {"kwargs": Parameter("kwargs", Parameter.VAR_KEYWORD)}


def positional_names(function: Any) -> list[str]:
    places = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
    return [each.name for each in parameters_of(function).values() if each.kind in places]


def without_defaults(
    function: Any, args: list[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """But for `inplace=True`, which the checks have to know of."""
    parameters, names = parameters_of(function), positional_names(function)

    def is_default(name: str, value: object) -> bool:
        default = parameters[name].default if name in parameters else Parameter.empty
        is_plain = type(value) in SCALARS or type(value) is tuple
        return is_plain and repr(value) == repr(default) and (name, value) != ("inplace", True)

    while 0 < len(args) <= len(names) and is_default(names[len(args) - 1], args[-1]):
        args = args[:-1]
    kept = {name: value for name, value in kwargs.items() if not is_default(name, value)}
    if "inplace" not in (*names[: len(args)], *kept, *kwargs):
        kept |= {"inplace": True} if parameters.get("inplace", OPTIONAL).default is True else {}
    return args, kept
