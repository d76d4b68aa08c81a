"""Values as they were at one moment, kept without any of their tensors and modules."""

import collections
import inspect
import io
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from modtests import torch_internals
from modtests.engine.building.modules import own_attributes
from modtests.recording.tensors import likeness

SCALARS = frozenset({bool, int, float, str, type(None)})
_MOST_BYTES = 100_000


@dataclass(frozen=True, slots=True)
class Unknown:
    what: str
    """As in `a generator`."""


@dataclass(frozen=True, slots=True)
class Origin:
    """How a module was built. Its arguments are frozen."""

    kind: type[nn.Module]
    args: tuple[Any, ...] = ()
    kwargs: tuple[tuple[str, Any], ...] = ()


@dataclass(frozen=True, slots=True)
class Frozen:
    """A container or an object. Pickle copies it, and never leaves this process."""

    data: bytes
    held: tuple[Any, ...]
    """The tensors, modules, classes and functions in it, frozen."""

    def thawed(self, thaw: Callable[[Any], Any]) -> Any:
        held = [thaw(each) for each in self.held]

        class Reader(pickle.Unpickler):
            def persistent_load(self, place: int) -> Any:
                return held[place]

        return Reader(io.BytesIO(self.data)).load()


@dataclass(frozen=True, slots=True)
class Part:
    """What one module holds, without its submodules. Attributes and tensors are frozen."""

    origin: Origin | Unknown
    kind: type[nn.Module]
    attributes: dict[str, Any]
    shapes: dict[str, tuple[int, ...] | None]
    """Of its parameters and buffers. None for a lazy one."""
    parameters: frozenset[str]
    buffers: dict[str, Any]
    state: frozenset[str]
    """The attributes that its own calls have set."""


class Freezer:
    def __init__(self, origin_of: Callable[[nn.Module], Origin | Unknown], is_live: bool) -> None:
        self._origin_of, self._is_live = origin_of, is_live

    def __call__(self, value: Any) -> Any:
        """A scalar, class or function itself; or a `Likeness`, `Origin`, `Frozen` or `Unknown`."""
        if type(value) in SCALARS:
            return value
        try:
            return self._leaf(value) if _is_leaf(value) else self._container(value)
        except Exception:
            return Unknown(_called(value))

    def part(self, module: nn.Module, state: frozenset[str]) -> Part:
        parameters = torch_internals.own_parameters(module)
        buffers = torch_internals.own_buffers(module)
        tensors = parameters | buffers
        is_torchs = type(module).__module__.startswith("torch.")
        return Part(
            self._origin_of(module),
            type(module),
            {name: self(value) for name, value in own_attributes(module).items()},
            {
                n: None if is_lazy(t) else tuple(t.shape)
                for n, t in tensors.items()
                if t is not None
            },
            frozenset(parameters),
            {} if is_torchs else {name: self(buffer) for name, buffer in buffers.items()},
            state,
        )

    def _leaf(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            with torch_internals.unobserved():
                return likeness(value)
        if isinstance(value, nn.Module):
            return self._module(value)
        if isinstance(value, Iterator | torch.Generator):
            return Unknown(_called(value))
        # A closure may hold the very module, which could then never be freed.
        is_local = isinstance(value, FunctionType) and "<" in value.__qualname__
        is_kept = self._is_live or not (is_local and value.__closure__)
        return value if is_kept else Unknown(f"the closure {value.__name__}")

    def _module(self, module: nn.Module) -> Origin | Unknown:
        """torch's containers are mostly filled after they are built."""
        kind = type(module)
        if kind not in (nn.Sequential, nn.ModuleList, nn.ModuleDict):
            return self._origin_of(module)
        children = torch_internals.children(module)
        if kind is not nn.ModuleDict and list(children) == list(map(str, range(len(children)))):
            listed = list(children.values())
            return Origin(kind, tuple(map(self, listed if kind is nn.Sequential else [listed])))
        return Origin(kind, (self(collections.OrderedDict(children)),))

    def _container(self, value: Any) -> Frozen:
        places: dict[int, int] = {}
        held: list[Any] = []

        class Writer(pickle.Pickler):
            def persistent_id(self, each: Any) -> int | None:
                if type(each) in SCALARS or not _is_leaf(each):
                    return None
                if id(each) not in places:
                    places[id(each)] = len(held)
                    held.append(each)
                return places[id(each)]

        Writer(file := _Bounded()).dump(value)
        return Frozen(file.getvalue(), tuple(map(self, held)))


class _Bounded(io.BytesIO):
    def write(self, data: Any, /) -> int:
        if self.tell() + len(data) > _MOST_BYTES:
            raise OverflowError
        return super().write(data)


def _is_leaf(value: object) -> bool:
    kinds = (Tensor, nn.Module, type, FunctionType, ModuleType, Iterator, torch.Generator)
    return isinstance(value, kinds) or (inspect.isbuiltin(value) and _is_unbound(value))


def _is_unbound(function: Any) -> bool:
    return isinstance(function.__self__, ModuleType | type | None)


def _called(value: object) -> str:
    return f"an object of {type(value).__name__}, which cannot be copied"
