"""What a case's factory says about itself without being called."""

import functools
import inspect
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from modtests import torch_internals
from modtests.case import Case
from modtests.engine.lines import is_own, show_line
from modtests.subjects import function_behind, is_autograd_function, module_behind
from modtests_ci.text import clip

_KIND = inspect.Parameter


def accepts(factory: Callable[..., Any], keyword: str) -> bool:
    return keyword in _signature(factory)[1]


def name_arguments(
    factory: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    return dict(zip(_signature(factory)[0], args, strict=False)) | dict(kwargs)


def name_inputs(case: Case, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a call, by the names of their parameters where those are known."""
    return dict(zip(_input_names(case), args, strict=False)) | dict(kwargs)


def writes_input(case: Case) -> bool:
    """Whether the module or function says that it works in place."""
    function = function_behind(case.factory)
    if function is None:
        given = name_arguments(case.factory, case.args, case.kwargs)
        return bool(given.get("inplace") or getattr(module_behind(case.factory), "inplace", False))
    if overloads := torch_internals.overloads_of(function):
        return all(torch_internals.schema(each).is_mutable for each in overloads)
    given = getattr(function, "keywords", {}) | name_inputs(case, case.inputs, case.kw_inputs)
    by_name = re.search(r"[^_]_$", getattr(function, "__name__", ""))
    return bool(by_name) or given.get("inplace") is True or given.get("out") is not None


def with_argument(case: Case, name: str, value: object) -> dict[str, Any]:
    """The `args` and `kwargs` of the case with one argument set, wherever it was given."""
    given = _signature(case.factory)[0][: len(case.args)]
    if name not in given:
        return {"kwargs": {**case.kwargs, name: value}}
    at = given.index(name)
    return {"args": (*case.args[:at], value, *case.args[at + 1 :])}


def describe(case: Case, name: str) -> str:
    """As in `Linear(4, 2, bias=False) on (3, 4)`."""
    method = "" if case.method == "forward" else f".{case.method}"
    inputs = _arguments(case.inputs, case.kw_inputs)
    is_given = function_behind(case.factory) is not None or module_behind(case.factory) is not None
    built = name if is_given else f"{name}({_arguments(case.args, case.kwargs)})"
    return f"{built}{method}{inputs and f' on {inputs}'}"


def declared_name(case: Case) -> str:
    """Empty for a factory without a name, such as a lambda."""
    factory = case.factory
    while isinstance(factory, functools.partial):
        factory = factory.func
    name = getattr(factory, "__name__", "")
    return case.name or (name if name.isidentifier() else "")


def first_line_of(case: Case) -> str:
    """Where the user's own code for the case begins: its method, or else its constructor."""
    function, built = function_behind(case.factory), module_behind(case.factory)
    owner: Any = case.factory if built is None else type(built)
    while isinstance(owner, functools.partial):
        owner = owner.func
    candidates = [getattr(owner, case.method, None), getattr(owner, "__init__", None), owner]
    if function is not None:
        candidates = [getattr(function, "forward", None), getattr(function, "func", function)]
    for each in filter(inspect.isfunction, candidates):
        code = getattr(inspect.unwrap(each), "__code__", None)
        if code and is_own(code.co_filename):
            return show_line(code.co_filename, code.co_firstlineno)
    return ""


def _input_names(case: Case) -> Sequence[str]:
    function = function_behind(case.factory)
    if overloads := torch_internals.overloads_of(function):
        return [each.name for each in torch_internals.schema(overloads[0]).arguments]
    if is_autograd_function(function):
        takes_context = function.setup_context is torch.autograd.Function.setup_context
        return _signature(function.forward)[0][takes_context:]
    if function is not None:
        return _signature(function)[0] if isinstance(function, Hashable) else ()
    built = module_behind(case.factory)
    method = getattr(case.factory if built is None else type(built), case.method, None)
    return _signature(method)[0][1:] if callable(method) else ()


@functools.lru_cache(maxsize=1024)
def _signature(factory: Callable[..., Any]) -> tuple[tuple[str, ...], frozenset[str]]:
    """The positional names and the keywords, following `**kwargs` up to the base classes."""
    positional: tuple[str, ...] = ()
    keywords: set[str] = set()
    is_class = isinstance(factory, type)
    owners = [c for c in getattr(factory, "__mro__", ()) if "__init__" in vars(c)]
    for function in [vars(c)["__init__"] for c in owners] if is_class else [factory]:
        try:
            found = list(inspect.signature(function).parameters.values())[is_class:]
        except ValueError:
            break
        named = [p for p in found if p.kind not in (_KIND.VAR_POSITIONAL, _KIND.VAR_KEYWORD)]
        if not keywords:
            positional = tuple(p.name for p in named if p.kind != _KIND.KEYWORD_ONLY)
        # A constructor with arguments of its own need not hand its **kwargs on.
        keywords |= {p.name for p in named}
        if named or not any(p.kind == _KIND.VAR_KEYWORD for p in found):
            break
    return positional, frozenset(keywords)


def _arguments(args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    return ", ".join([*map(_show, args), *(f"{k}={_show(v)}" for k, v in kwargs.items())])


def _show(value: object) -> str:
    if isinstance(value, Case):
        return describe(value, declared_name(value) or "module")
    if isinstance(value, Tensor):
        return f"tensor of shape {tuple(value.shape)}"
    if isinstance(value, nn.Module):
        return f"{type(value).__name__}(...)"
    text = re.sub(r" at 0x[0-9a-fA-F]+|\s*\n\s*", "", repr(value))
    return clip(text, 100)
