"""Source for frozen values. What must be imported or defined stands in it as a token."""

import builtins
import contextlib
import dataclasses
import enum
import functools
import hashlib
import inspect
import keyword
import os
import re
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from inspect import Parameter
from pathlib import PurePath
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

import modtests
from modtests import inputs
from modtests.engine.building import trees
from modtests.recording.entries import TOKEN, Definition
from modtests.recording.layout import renamed
from modtests.recording.objects import fewest, guesses, unlike
from modtests.recording.parameters import OPTIONAL, bound, parameters_of, without_defaults
from modtests.recording.snapshots import Frozen, Origin, Unknown
from modtests.recording.tensors import Likeness
from modtests.scripts.source import NoScript, Source, globals_in, source_of

_STOCK = {
    **{name: getattr(inputs, name) for name in inputs.__all__},
    "torch": torch,
    "nn": nn,
    "F": nn.functional,
    "functools": functools,
    "Case": modtests.Case,
}
"""The names that the layout imports where they are used."""

_INLINE = 56
"""A longer tensor or object gets a name of its own."""
_MOST_TEXT = 4000


class Speller(Source):
    """`write` gives plain torch, and raises `NoScript` with what it cannot write."""

    def __init__(self, is_live: bool, unimportable: Collection[str]) -> None:
        """If `is_live`, the source is run only here, so a token may stand for any object."""
        super().__init__()
        self._is_live, self._unimportable = is_live, unimportable
        self._scope: dict[str, Any] = dict(_STOCK)
        self._defined: dict[str, Definition] = {}
        self._likenesses: dict[int, tuple[Tensor, Likeness]] = {}
        self._thawed: dict[Any, Any] = {}
        self._objects: dict[int, tuple[object, str, bool]] = {}
        self.draws = False
        """Set whenever source is written that draws random numbers."""

    def run(self, code: str, **variables: object) -> Any:
        return eval(code, self._scope, variables)

    def execute(self, statement: str, **variables: object) -> None:
        exec(statement, self._scope, variables)

    def definitions(self, code: str) -> dict[str, Definition]:
        """Those that the code needs, each after those that it needs itself."""
        found: dict[str, Definition] = {}
        for token in TOKEN.findall(code):
            if definition := self._defined.get(token):
                found |= self.definitions(definition.code) | {token: definition}
        return found

    def function(self, name: str, statements: list[str]) -> str:
        """The token of a function without arguments."""
        token = self._define(Definition("function", snake_case(name), "\n".join(statements)))
        if token not in self._scope:
            exec("\n    ".join([f"def {token}():", *statements]), self._scope)
        return token

    def constant(self, name: str, code: str) -> str:
        """Short code as it is, and else a token."""
        if len(code) <= _INLINE // 2:
            return code
        token = self._define(Definition("constant", snake_case(name).upper(), code))
        self._scope[token] = self.run(code)
        return token

    def thaw(self, frozen: Any) -> Any:
        """A value like the one that was frozen. A module stays an `Origin`."""
        if isinstance(frozen, Likeness):
            tensor = self.run(frozen.exact or frozen.near.code)
            self._likenesses[id(tensor)] = tensor, frozen
            return tensor
        if isinstance(frozen, Frozen) and frozen not in self._thawed:
            try:
                self._thawed[frozen] = frozen.thawed(self.thaw)
            except Exception as error:
                self._thawed[frozen] = Unknown(f"an object whose copy raises {error!r}")
        return self._thawed[frozen] if isinstance(frozen, Frozen) else frozen

    def likeness_of(self, value: object) -> Likeness | None:
        return self._likenesses[id(value)][1] if id(value) in self._likenesses else None

    def arguments(self, origin: Origin, spell: Callable[[Any], str]) -> tuple[list[str], Any]:
        """Without defaults, and without the device and dtype, which are each cell's to choose."""
        named = {name: self.thaw(value) for name, value in origin.kwargs}
        placing = (n for n in ("device", "dtype") if isinstance(named.get(n), _PLACING))
        constructor = bound(origin.kind.__init__)
        for name in placing:
            if parameters_of(constructor).get(name, OPTIONAL).default is not Parameter.empty:
                del named[name]
        given = without_defaults(constructor, [*map(self.thaw, origin.args)], named)
        return [*map(spell, given[0])], {name: spell(value) for name, value in given[1].items()}

    def write(self, value: Any, known: Mapping[int, str] = {}) -> str:
        if isinstance(value, Unknown):
            raise NoScript(value.what)
        if isinstance(value, Origin):
            self.draws = True
            return self.call(self.write(value.kind), *self.arguments(value, self.write))
        if likeness := self.likeness_of(value):
            return self._tensor(likeness)
        try:
            code = self._value(value)
            if len(code) > _MOST_TEXT:
                raise NoScript(f"a {type(value).__name__} that is too long to write out")
        except NoScript:
            if not self._is_live or _holds(value, Unknown | Origin):
                raise
            return self.live(value)
        return code

    def live(self, value: object) -> str:
        """A token for this very object."""
        self._scope[token := f"_t{id(value):012x}"] = value
        return token

    def nested(self, value: Any, spell: Callable[[Any], str]) -> str:
        """A tuple, list or dict with its parts spelt otherwise. Empty for any other value."""
        if type(value) is dict:
            return "{" + ", ".join(f"{self.write(k)}: {spell(x)}" for k, x in value.items()) + "}"
        if type(value) not in (tuple, list):
            return ""
        parts = "".join(f"{spell(each)}, " for each in value)
        return f"[{parts}]" if type(value) is list else f"({parts})"

    def deferred(self, name: str, code: str) -> str:
        """A function without arguments that gives the code's value."""
        definition = self._defined.get(code.removesuffix("()"))
        if definition and definition.kind == "function":
            return code.removesuffix("()")
        return (
            f"lambda: {code}" if len(code) <= _INLINE else self.function(name, [f"return {code}"])
        )

    def call(self, function: str, args: list[str], kwargs: Mapping[str, str]) -> str:
        plain = {name: code for name, code in kwargs.items() if is_name(name)}
        rest = ", ".join(f"{n!r}: {code}" for n, code in kwargs.items() if n not in plain)
        named = [f"{name}={code}" for name, code in plain.items()] + [f"**{{{rest}}}"] * bool(rest)
        return f"{function}({', '.join([*args, *named])})"

    def _tensor(self, likeness: Likeness) -> str:
        is_data = likeness.is_discrete or len(likeness.exact) <= _INLINE
        code = likeness.exact if is_data and likeness.exact else likeness.usual.code
        self.draws |= code != likeness.exact
        return f"nn.Parameter({code})" if likeness.is_parameter else code

    def _value(self, value: Any) -> str:
        if isinstance(value, str | PurePath) and self._is_temporary(str(value)):
            raise NoScript("the path of a temporary file")
        if isinstance(value, ModuleType):
            home, _, name = value.__name__.rpartition(".")
            return self._imported(value, home, name)
        if isinstance(value, enum.Enum) and not is_name(value.name or ""):
            return f"{self.write(type(value))}({self.write(value.value)})"
        if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
            listed = self.write(value.tolist())
            return f"{self.write(sys.modules['numpy'].array)}({listed})" if value.ndim else listed
        if isinstance(value, set | frozenset):
            return f"{type(value).__name__}([{', '.join(sorted(map(self.write, value)))}])"
        if isinstance(value, PurePath):
            return f"{self._imported(type(value), 'pathlib', 'Path')}({value.as_posix()!r})"
        if inspect.ismethod(value) and isinstance(value.__self__, Origin | Unknown):
            raise NoScript("a method of another module")
        if isinstance(value, torch.memory_format | torch.layout) or value is Ellipsis:
            return repr(value)
        if isinstance(value, torch.Size):
            return f"torch.Size({list(value)})"
        if isinstance(value, Tensor | nn.Module):  # An object has made it of its own accord.
            raise NoScript(f"a {type(value).__name__} inside another object")
        is_simple = isinstance(value, _SIMPLE) or inspect.isroutine(value)
        if is_simple and not (isinstance(value, dict) and dataclasses.is_dataclass(value)):
            return super().write(value)
        if id(value) not in self._objects:
            outer, self.draws = self.draws, False
            self._objects[id(value)] = value, "", False  # Ends the walk through what holds itself.
            try:
                self._objects[id(value)] = value, self._object(value), self.draws
            finally:
                self.draws |= outer
        _, code, draws = self._objects[id(value)]
        self.draws |= draws
        if not code:
            raise NoScript(f"an object of {type(value).__name__}, which no plain code builds")
        return code

    def _is_temporary(self, path: str) -> bool:
        return not self._is_live and path.startswith(tempfile.gettempdir() + os.sep)

    def _named(self, value: Any) -> str:
        name = getattr(value, "__qualname__", "")
        for prefix in ("nn", "F", "torch"):
            if vars(_STOCK[prefix]).get(getattr(value, "__name__", "")) is value:
                return f"{prefix}.{value.__name__}"
        if getattr(builtins, name, None) is value:
            return name
        if name.endswith("<lambda>") and not self._is_live:
            return self._lambda(value)
        if inspect.ismethod(value):
            return f"{self.write(value.__self__)}.{value.__name__}"
        outer, _, rest = name.partition(".")
        module = sys.modules.get(str(getattr(value, "__module__", "")))
        found = getattr(module, outer, None)
        if (
            module is None
            or functools.reduce(_part, filter(None, rest.split(".")), found) is not value
        ):
            raise NoScript(f"{name or type(value).__name__}, which cannot be imported")
        if module.__name__ in self._unimportable:
            raise NoScript(f"{name}, which is defined in a test file")
        token = self._imported(found, _shortest_home(module.__name__, outer, found), outer)
        return f"{token}.{rest}" if rest else token

    def _lambda(self, function: Any) -> str:
        try:
            code = source_of(function)
        except (OSError, TypeError, StopIteration, SyntaxError):
            raise NoScript("a lambda without source") from None
        for name in globals_in(code):
            value = function.__globals__.get(name, vars(builtins).get(name))
            if value is not _STOCK.get(name, vars(builtins).get(name)):
                code = renamed(code, {name: self.write(value)})
        return f"({code})"

    def _imported(self, value: object, home: str, name: str) -> str:
        token = self._define(Definition("import", name, home))
        self._scope[token] = value
        return token

    def _define(self, definition: Definition) -> str:
        token = f"_t{hashlib.sha256(ascii(definition).encode()).hexdigest()[:12]}"
        self._defined[token] = definition
        return token

    def _object(self, value: Any) -> str:
        """A call of its class with the attributes that matter, then what that leaves to be set."""
        kind = self._importable(type(value))
        for given in guesses(kind, value):
            with contextlib.suppress(Exception):
                given = fewest(kind, given)
                code = self.call(self.write(kind), [], {n: self.write(x) for n, x in given.items()})
                return self._completed(code, kind, unlike(kind(**given), value))
        with contextlib.suppress(Exception):
            blank = f"object.__new__({self.write(kind)})"
            return self._completed(blank, kind, unlike(self.run(blank), value))
        return ""

    def _completed(self, code: str, kind: type, missing: Iterator[tuple[str, Any]]) -> str:
        name = snake_case(kind.__name__).rpartition("_")[2]
        name = name if is_name(name) and name not in (*_STOCK, *vars(builtins)) else "value"
        if edits := [self.assignment(name, *pair) for pair in missing]:
            code = self.function(kind.__name__, [f"{name} = {code}", *edits, f"return {name}"])
        elif len(code) > _INLINE:
            code = self.function(kind.__name__, [f"return {code}"])
        else:
            return code
        self.run(f"{code}()")
        return f"{code}()"

    def assignment(self, target: str, name: str, value: object) -> str:
        if is_name(name):
            return f"{target}.{name} = {self.write(value)}"
        return f"setattr({target}, {name!r}, {self.write(value)})"

    def _importable(self, kind: type) -> type:
        """A class that was made on the fly gives way to its base."""
        for base in kind.__mro__[:-1]:
            with contextlib.suppress(NoScript):
                self._named(base)
                return base
        raise NoScript(f"an object of {kind.__name__}, which cannot be imported")


_PLACING = torch.device | torch.dtype | str
_SIMPLE = (
    *(int, float, complex, str, bytes, slice, range, type(None), tuple, list, dict, enum.Enum),
    *(torch.dtype, torch.device, functools.partial, type),
)


def is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)


def snake_case(name: str) -> str:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|\W", "_", name)
    return words.strip("_").lower()


def _holds(value: object, kinds: Any) -> bool:
    def walk(each: object, depth: int) -> bool:
        parts = trees.children(each) if depth else None
        return isinstance(each, kinds) or any(walk(part, depth - 1) for _, part in parts or ())

    return walk(value, 6)


def _part(holder: object, name: str) -> object:
    return getattr(holder, name, None)


def _shortest_home(module: str, name: str, value: object) -> str:
    parts = module.split(".")
    for home in (".".join(parts[: end + 1]) for end in range(len(parts))):
        with contextlib.suppress(Exception):
            if getattr(sys.modules[home], name) is value:
                return home
    return module
