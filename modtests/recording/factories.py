"""Source that builds a recorded module again: by its class, with later edits, or within another."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from modtests import torch_internals
from modtests.engine.building import trees
from modtests.engine.building.modules import own_attributes, tensors_of
from modtests.engine.trials.randomness import deterministic
from modtests.recording.calls import Call
from modtests.recording.objects import is_like
from modtests.recording.snapshots import SCALARS, Origin, Part
from modtests.recording.spelling import Speller, is_name
from modtests.recording.tensors import Likeness
from modtests.scripts.source import NoScript

_MOST_EDITS = 12


@dataclass(frozen=True, slots=True)
class Factory:
    arguments: tuple[str, ...]
    """The first arguments of `Case`."""
    edits: int = 0
    is_initialised: bool = True
    """False if it leaves weights empty, for a module around it to fill."""


class Rebuilder:
    def __init__(self, speller: Speller, call: Call) -> None:
        self._speller, self._call = speller, call
        self.problems: list[str] = []
        """Why some ways were not open."""

    def factories(self) -> Iterator[Factory]:
        """The plainest first. The later ones set private attributes too, which few modules need."""
        origin = self._call.parts[""].origin
        ways = [(origin, ""), *((place.holder, place.path) for place in self._call.places)]
        for is_thorough in (False, True):
            waiting = []
            for start, path in ways:
                factory = self._attempt(start, path, is_thorough)
                if factory and factory.is_initialised and factory.edits <= 3:
                    yield factory
                elif factory:
                    waiting.append(factory)
            yield from sorted(waiting, key=lambda each: (not each.is_initialised, each.edits))

    def _attempt(self, origin: object, path: str, is_thorough: bool) -> Factory | None:
        try:
            return self._factory(origin, path, is_thorough)
        except NoScript as what:
            self.problems.append(f"building it takes {what}")
        except _Changed as change:
            self.problems.append(f"it was changed after it was built: {change}")
        except Exception as error:
            self.problems.append(f"building it again raised {type(error).__name__}: {error}")
        return None

    def _factory(self, origin: object, path: str, is_thorough: bool) -> Factory:
        speller = self._speller
        if not isinstance(origin, Origin):
            raise _Changed("it is a copy, or was loaded, or built before the recording began")
        code = speller.write(origin)
        with deterministic("warn"):
            module = speller.run(code)
            code, module = _reached(code, module, path), module.get_submodule(path)
            edits = list(self._edits(module, is_thorough))
        if len(edits) > _MOST_EDITS:
            raise _Changed(f"{len(edits)} attributes and parts differ")
        weights = (t for t in tensors_of(module).values() if not is_lazy(t) and not t.is_sparse)
        is_initialised = not any(each.isnan().any() for each in weights)
        name = f"build_{type(module).__name__}"
        if edits:
            arguments = [speller.function(name, [f"module = {code}", *edits, "return module"])]
        else:
            arguments = ([] if path else self._as_case(origin)) or [speller.deferred(name, code)]
        return Factory(tuple(arguments), len(edits), is_initialised)

    def _as_case(self, origin: Origin) -> list[str]:
        """Empty if an argument would draw its values once, and without the cell's seed."""
        speller = self._speller
        speller.draws = False
        arguments = self._case_arguments(origin)
        return [] if speller.draws else arguments

    def _case_arguments(self, origin: Origin) -> list[str]:
        args, kwargs = self._speller.arguments(origin, self._argument)
        named = ", ".join(f"{name!r}: {code}" for name, code in kwargs.items())
        return [
            self._speller.write(origin.kind),
            *([f"({', '.join(args)},)"] if args else []),
            *([f"{'' if args else 'kwargs='}{{{named}}}"] if kwargs else []),
        ]

    def _argument(self, value: object) -> str:
        if isinstance(value, Origin):
            return f"Case({', '.join(self._case_arguments(value))})"
        return self._speller.nested(value, self._argument) or self._speller.write(value)

    def _edits(self, module: nn.Module, is_thorough: bool) -> Iterator[str]:
        """Statements that make the module like the recorded one. Each is done as it is given."""
        for path, part in self._call.parts.items():
            for statement in self._edits_of(module, path, part, is_thorough):
                self._speller.execute(statement, module=module)
                yield statement
        if extra := [path for path, _ in module.named_modules() if path not in self._call.parts]:
            raise _Changed(f"{extra[0]} was taken out")
        for name, first in self._call.ties.items():
            if module.get_parameter(name) is not module.get_parameter(first):
                statement = f"{_weight(module, name)} = {_weight(module, first)}"
                self._speller.execute(statement, module=module)
                yield statement

    def _edits_of(self, root: nn.Module, path: str, part: Part, is_thorough: bool) -> Iterator[str]:
        if path and _differs(_submodule(root, path), part):
            above, _, name = path.rpartition(".")
            target = _reached("module", root, above)
            yield self._speller.assignment(target, name, part.origin)
        module, target = root.get_submodule(path), _reached("module", root, path)
        if _differs(module, part):
            raise _Changed(f"the class or the weights of {path or 'the module'} differ")
        tensors = _own_tensors(module)
        if any(map(is_lazy, tensors.values())):
            return
        # What is not a number or a word may be a cache, which an earlier call has filled.
        is_whole = is_thorough or self._call.is_first
        for name in (name for name in part.shapes if name not in tensors):
            drawn = f"torch.randn({part.shapes[name]})"
            if name in part.parameters:
                yield f"{target}.register_parameter({name!r}, nn.Parameter({drawn}))"
            elif is_whole and name in part.buffers:
                value = self._speller.write(self._speller.thaw(part.buffers[name]))
                yield f"{target}.register_buffer({name!r}, {value})"
        for name, frozen in part.attributes.items():
            is_setting = name[:1] != "_" and name not in part.state
            is_plain = type(frozen) in SCALARS
            if (is_setting and (is_whole or is_plain)) or (
                is_thorough and (is_plain or isinstance(frozen, Likeness) or name[:1] != "_")
            ):
                yield from self._settings(module, target, name, self._speller.thaw(frozen))

    def _settings(self, holder: object, target: str, name: str, wanted: object) -> Iterator[str]:
        """An object that is there already, such as a configuration, is changed in place."""
        present = own_attributes(holder) if isinstance(holder, nn.Module) else vars(holder)
        if name in present and is_like(present[name], wanted):
            return
        old = present.get(name)
        if type(old) is type(wanted) and _is_record(old) and is_name(name):
            for key, value in vars(wanted).items():
                if key[:1] != "_" and type(value) in SCALARS:
                    yield from self._settings(old, f"{target}.{name}", key, value)
            return
        yield self._speller.assignment(target, name, wanted)


class _Changed(Exception):
    pass


def _is_record(value: object) -> bool:
    is_container = isinstance(value, dict | list | tuple | torch.Tensor | nn.Module)
    return not is_container and hasattr(value, "__dict__") and trees.children(value) is not None


def _own_tensors(module: nn.Module) -> dict[str, torch.Tensor]:
    slots = torch_internals.own_parameters(module) | torch_internals.own_buffers(module)
    return {name: tensor for name, tensor in slots.items() if tensor is not None}


def _submodule(root: nn.Module, path: str) -> nn.Module | None:
    try:
        return root.get_submodule(path)
    except AttributeError:
        return None


def _differs(module: nn.Module | None, part: Part) -> bool:
    """Whether no assignment of attributes can make it the part."""
    kinds = part.kind, getattr(part.origin, "kind", None)
    if module is None or (type(module) not in kinds and not _is_lazy(module)):
        return True
    return any(
        weight is not None
        and not is_lazy(weight)
        and (name not in part.shapes or part.shapes[name] not in (None, weight.shape))
        for name, weight in torch_internals.own_parameters(module).items()
    )


def _is_lazy(module: nn.Module) -> bool:
    return any(map(is_lazy, _own_tensors(module).values()))


def _weight(module: nn.Module, name: str) -> str:
    """As in `module.layers[0].bias`. It can be assigned to."""
    path, _, own = name.rpartition(".")
    holder = _reached("module", module, path)
    is_listed = isinstance(module.get_submodule(path), nn.ParameterList)
    return f"{holder}.{own}" if is_name(own) else f"{holder}[{own if is_listed else repr(own)}]"


def _reached(code: str, module: nn.Module, path: str) -> str:
    """As in `code.layers[0].mlp`."""
    for name in filter(None, path.split(".")):
        children = list(torch_internals.children(module))
        if isinstance(module, nn.Sequential | nn.ModuleList) and name.isdecimal():
            code += f"[{children.index(name)}]"
        else:
            code += f".{name}" if is_name(name) else f".get_submodule({name!r})"
        module = module.get_submodule(name)
    return code
