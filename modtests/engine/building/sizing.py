"""Finds the `Dim`s of a case, and makes the same case with plain ints in their place.

A function that uses a `Dim`, through its closure, a default or a global, is copied with that
variable replaced. So `Maker(lambda: torch.ones(length, length).tril())` follows `length`.
"""

import copy
import dis
import functools
from collections.abc import Callable, Iterable, Iterator
from types import CellType, CodeType, FunctionType
from typing import Any

from modtests.case import Case
from modtests.dims import Dim, Size, Sizes
from modtests.engine.building import trees
from modtests.inputs import Constant, Maker, Verbatim

Recipe = Callable[[Sizes], Any]

_FIELDS = ("inputs", "kw_inputs", "factory", "args", "kwargs", "reference")
_FOLLOWED = (Size, tuple, list, dict, Maker, Constant, Verbatim, FunctionType, functools.partial)
"""What is looked into among a function's variables. Any other object there may be vast."""


def sized(case: Case, sizes: Sizes | None = None) -> Case:
    recipe = _recipe_of(case)
    return _at_own_sizes(case) if not sizes or not recipe else recipe(sizes)


@functools.lru_cache(maxsize=8192)
def dims_of(case: Case, *fields: str) -> tuple[Dim, ...]:
    """In the order of first use. A reference alone makes no size free."""
    search = _Search()
    for field in fields or _FIELDS[:-1]:
        search.recipe(getattr(case, field))
    return tuple(search.dims.values())


@functools.lru_cache(maxsize=8192)
def _recipe_of(case: Case) -> Recipe | None:
    return _Search().recipe(case) if dims_of(case) else None


@functools.lru_cache(maxsize=8192)
def _at_own_sizes(case: Case) -> Case:
    recipe = _recipe_of(case)
    return recipe({}) if recipe else case


class _Search:
    def __init__(self) -> None:
        self.dims: dict[int, Dim] = {}
        self._found: dict[int, tuple[object, Recipe | None]] = {}

    def recipe(self, value: Any) -> Recipe | None:
        """How to make the value for any sizes. None if it holds no `Dim`."""
        if isinstance(value, Size):
            self.dims |= {id(dim): dim for dim in value.dims}
            return value.at
        if isinstance(value, int | float | str | type | None):
            return None
        if id(value) not in self._found:
            self._found[id(value)] = value, None  # Ends the walk through what holds itself.
            self._found[id(value)] = value, self._of_holder(value)
        return self._found[id(value)][1]

    def _of_holder(self, value: Any) -> Recipe | None:
        if isinstance(value, FunctionType):
            return self._of_function(value)
        if isinstance(value, functools.partial):
            parts = self.recipe((value.func, value.args, value.keywords))
            return parts and (lambda sizes: _partial(*parts(sizes)))
        if isinstance(value, Case):
            fields = self._parts((name, getattr(value, name)) for name in _FIELDS)
            return fields and (lambda sizes: trees.rebuild(value, fields(sizes)))
        children = dict(trees.children(value) or ())
        changed = self._parts(children.items())
        return changed and (lambda sizes: trees.rebuild(value, children | changed(sizes)))

    def _parts(self, parts: Iterable[tuple[Any, Any]]) -> Recipe | None:
        """For a dict of those parts that change."""
        recipes = {key: recipe for key, part in parts if (recipe := self.recipe(part))}
        return (lambda sizes: {k: r(sizes) for k, r in recipes.items()}) if recipes else None

    def _of_function(self, function: FunctionType) -> Recipe | None:
        cells, scope = function.__closure__ or (), function.__globals__
        closed = self._parts((i, x) for i, cell in enumerate(cells) for x in _contents(cell))
        defaults = self.recipe((function.__defaults__, function.__kwdefaults__))
        used = ((name, scope.get(name)) for name in _globals_of(function.__code__))
        named = self._parts((name, x) for name, x in used if _is_followed(x, function))
        if not (closed or defaults or named):
            return None

        def make(sizes: Sizes) -> FunctionType:
            new = closed(sizes) if closed else {}
            closure = tuple(CellType(new[i]) if i in new else c for i, c in enumerate(cells))
            variables = scope | named(sizes) if named else scope
            twin = FunctionType(function.__code__, variables, function.__name__, None, closure)
            given = (
                defaults(sizes) if defaults else (function.__defaults__, function.__kwdefaults__)
            )
            twin.__defaults__, twin.__kwdefaults__ = given
            twin.__dict__, twin.__qualname__ = copy.copy(vars(function)), function.__qualname__
            return twin

        return make


def _partial(function: Any, args: Any, keywords: Any) -> Any:
    return functools.partial(function, *args, **keywords)


def _contents(cell: CellType) -> Iterator[object]:
    try:
        if isinstance(cell.cell_contents, _FOLLOWED):
            yield cell.cell_contents
    except ValueError:  # The variable has no value yet.
        return


def _is_followed(value: object, user: FunctionType) -> bool:
    if isinstance(value, FunctionType):
        return value.__globals__ is user.__globals__
    is_table = isinstance(value, tuple | list | dict) and len(value) > 64
    return isinstance(value, _FOLLOWED) and not is_table


@functools.lru_cache(maxsize=4096)
def _globals_of(code: CodeType) -> tuple[str, ...]:
    own = (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    inner = (n for each in code.co_consts if isinstance(each, CodeType) for n in _globals_of(each))
    return tuple(dict.fromkeys((*own, *inner)))
