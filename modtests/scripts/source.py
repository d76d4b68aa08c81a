"""Python text for values, classes and functions, with the imports and definitions that it needs."""

import ast
import copy
import dis
import enum
import functools
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from modtests.engine.building import trees
from modtests.subjects import is_autograd_function
from modtests.torch_internals import definition_of, overloads_of
from modtests_ci.text import clip

SMALL = 32
"""The most elements of a tensor that is written out."""

_MOST_COPIED_LINES = 80
_USUAL = {"copy": copy, "torch": torch, "nn": nn, "F": nn.functional}
_TEST_TOOLS = ("modtests", "modtests_ci", "pytest", "_pytest")


class NoScript(Exception):
    """Says why there is none."""


class Source:
    def __init__(self) -> None:
        self.names: dict[str, object] = {}
        """The global variables of the script's head."""
        self._folders: set[str] = set()
        self._imports: set[str] = set()
        self._definitions: list[str] = []

    def head(self, body: str) -> str:
        """What must come before a body that was written with this source."""
        usual = {_import(n, _USUAL[n]) for n in globals_in(body) if n in _USUAL}
        imports = sorted(usual | self._imports, key=lambda x: ("torch" not in x, x[0] == "f", x))
        imports.sort(key=lambda line: line.split()[1] not in sys.stdlib_module_names)
        paths = [f"sys.path.insert(0, {folder!r})" for folder in sorted(self._folders)]
        lines = ["import sys", *paths, *imports] if paths else imports
        return "\n\n".join(["\n".join(lines), *self._definitions])

    def call(self, function: str, args: list[str], kwargs: Mapping[str, str]) -> str:
        named = (f"{k}={v}" if k.isidentifier() else f"**{{{k!r}: {v}}}" for k, v in kwargs.items())
        return f"{function}({', '.join([*args, *named])})"

    def as_module(self, function: Any) -> str:
        """An expression for a module that calls the function."""
        called = self.write(function) + ".apply" * is_autograd_function(function)
        self._definitions.append(f"class Call(nn.Module):\n    forward = staticmethod({called})")
        self.names["Call"] = function
        self._bind("nn", nn)
        return "Call()"

    def write(self, value: Any, known: Mapping[int, str] = {}) -> str:
        """An expression for the value. `known` has one for some of its parts, by their ids."""
        if id(value) in known:
            return known[id(value)]
        if isinstance(value, enum.Enum):
            return f"{self.write(type(value))}.{value.name}"
        if isinstance(value, int) and not isinstance(value, bool):
            return repr(int(value))
        if isinstance(value, float):
            return re.sub("inf|nan", r"torch.\g<0>", repr(float(value)))
        if isinstance(value, bool | complex | str | bytes | slice | range | torch.dtype | None):
            return repr(value)
        if isinstance(value, torch.device):
            return f"torch.{value!r}"
        if isinstance(value, Tensor) and value.numel() <= SMALL:
            return f"torch.tensor({self.write(value.tolist())}, dtype={value.dtype})"
        if isinstance(value, functools.partial):
            self._bind("functools", functools)
            args = [self.write(each, known) for each in (value.func, *value.args)]
            kwargs = {key: self.write(each, known) for key, each in value.keywords.items()}
            return self.call("functools.partial", args, kwargs)
        if isinstance(value, nn.Module) and _is_plain(value):
            return f"nn.{value!r}"
        if definition := definition_of(value):
            self._bind(definition.__name__, value)
            return str(definition.__name__)
        if any(each.namespace == "aten" for each in overloads_of(value)):
            return f"torch.ops.{value}"
        if inspect.isclass(value) or inspect.isroutine(value):
            return self._named(value)
        return self._container(value, known)

    def _container(self, value: Any, known: Mapping[int, str]) -> str:
        if (children := trees.children(value)) is None:
            what = f"tensor of shape {tuple(value.shape)}" if isinstance(value, Tensor) else ""
            what = what or f"{type(value).__name__} object"
            raise NoScript(f"the case holds a {what}, which a script cannot make again")
        parts = {key: self.write(part, known) for key, part in children}
        listed = ", ".join(parts.values())
        if isinstance(value, PackedSequence):
            parts["batch_sizes"] = f"torch.tensor({parts['batch_sizes']})"
            return self.call("nn.utils.rnn.PackedSequence", [*parts.values()], {})
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return f"{self.write(type(value))}({listed})"
        if isinstance(value, tuple | list):
            return (
                f"[{listed}]" if isinstance(value, list) else f"({listed}{',' * (len(parts) == 1)})"
            )
        if isinstance(value, Mapping):
            text = "{" + ", ".join(f"{self.write(key)}: {x}" for key, x in parts.items()) + "}"
            return text if type(value) is dict else f"{self.write(type(value))}({text})"
        return self.call(self.write(type(value)), [], parts)

    def _named(self, value: Any) -> str:
        name = str(value.__name__)
        for prefix in ("nn", "F", "torch"):
            if vars(_USUAL[prefix]).get(name) is value:
                return f"{prefix}.{name}"
        if name == "<lambda>":
            return f"({self._copied(value)})"
        self._bind(name, value)
        return name

    def _bind(self, name: str, value: Any) -> None:
        if name in self.names:
            return
        self.names[name] = value
        if isinstance(value, ModuleType):
            if _is_test_tool(value):
                raise NoScript(f"the code that builds the module uses {value.__name__}")
            self._imports.add(_import(name, value))
            return
        if definition := definition_of(value):
            # Its backward and fake kernel are registered apart, so a copy would lack them.
            if not (home := self._home(value, definition)):
                raise NoScript(f"the operator {name} cannot be imported. Move it to its own file")
            self._imports.add(f"from {home} import {name}")
            return
        is_named = (inspect.isclass(value) or inspect.isroutine(value)) and value.__name__ == name
        if not is_named:
            self._definitions.append(f"{name} = {self.write(value)}")
        elif home := self._home(value, value):
            self._imports.add(f"from {home} import {name}")
        else:
            self._definitions.append(self._copied(value))

    def _home(self, value: Any, definition: Any) -> str:
        """The shortest module path that offers it, without the tools that test it."""
        name, own = str(definition.__module__), definition.__name__
        module = sys.modules.get(name)
        if name == "__main__" or not module or getattr(module, own, None) is not value:
            return ""
        parts, file = name.split("."), getattr(module, "__file__", None)
        if parts[0] in _TEST_TOOLS or any(map(_is_test_tool, vars(module).values())):
            return ""
        if file and (path := Path(file)).is_relative_to(Path.cwd()) and "-packages" not in file:
            folders = path.relative_to(Path.cwd()).with_suffix("").parts
            folders = folders[:-1] if folders[-1] == "__init__" else folders
            if list(folders[-len(parts) :]) != parts:
                return ""
            self._folders |= {"/".join(folders[: -len(parts)])} - {""}
        paths = (".".join(parts[: end + 1]) for end in range(len(parts)))
        return next(p for p in paths if getattr(sys.modules.get(p), own, None) is value)

    def _copied(self, value: Any) -> str:
        """Its source. What that uses is defined first."""
        try:
            text = source_of(value)
        except (OSError, TypeError, StopIteration):
            raise NoScript(f"{value.__name__} cannot be imported, and has no source") from None
        functions = vars(value).values() if inspect.isclass(value) else [inspect.unwrap(value)]
        scope = dict(getattr(sys.modules.get(value.__module__), "__dict__", {}))
        for function in (each for each in functions if isinstance(each, FunctionType)):
            scope |= {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
        for name in globals_in(text):
            if name in scope and not name.startswith(("__", "@")):
                self._bind(name, scope[name])
        if sum(each.count("\n") + 1 for each in (text, *self._definitions)) > _MOST_COPIED_LINES:
            raise NoScript(
                f"{clip(value.__name__, 80)} is too long to copy, and cannot be imported without "
                "modtests or pytest. Move it to a file of its own"
            )
        return text


def source_of(value: Any) -> str:
    if value.__name__ != "<lambda>":
        return textwrap.dedent(inspect.getsource(value)).rstrip()
    code, file = value.__code__, ast.parse("".join(inspect.findsource(value)[0]))
    ends = {(line, column) for _, line, _, column in code.co_positions()}
    lambdas = (node for node in ast.walk(file) if isinstance(node, ast.Lambda))
    here = [node for node in lambdas if node.lineno == code.co_firstlineno]
    exact = (node for node in here if (node.body.end_lineno, node.body.end_col_offset) in ends)
    return ast.unparse(next(exact, None) or next(iter(here)))


def globals_in(text: str) -> list[str]:
    def walk(code: CodeType) -> Iterator[str]:
        loads = ("LOAD_GLOBAL", "LOAD_NAME")
        yield from (each.argval for each in dis.get_instructions(code) if each.opname in loads)
        for inner in code.co_consts:
            yield from walk(inner) if isinstance(inner, CodeType) else ()

    return list(dict.fromkeys(walk(compile(text, "<script>", "exec"))))


def _import(name: str, module: ModuleType) -> str:
    if module is nn and name == "nn":
        return "from torch import nn"
    return f"import {module.__name__}" + f" as {name}" * (name != module.__name__)


def _is_test_tool(value: object) -> bool:
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0] in _TEST_TOOLS
    is_defined = isinstance(value, type | FunctionType)
    return is_defined and str(value.__module__).partition(".")[0] in _TEST_TOOLS


def _is_plain(module: nn.Module) -> bool:
    """Whether it is one of torch's without weights, such as an activation."""
    is_torchs = vars(nn).get(type(module).__name__) is type(module)
    return is_torchs and not module.state_dict() and "\n" not in repr(module)
