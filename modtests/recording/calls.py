"""Keeps the smallest call of each configuration, while the user's code runs."""

import contextlib
import functools
import itertools
import math
import threading
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from modtests import torch_internals
from modtests.case import Mode
from modtests.devices.dtypes import FLOATS
from modtests.engine.building import trees
from modtests.recording.entries import PER_CLASS, Rank, by_worth
from modtests.recording.snapshots import SCALARS, Freezer, Frozen, Origin, Part, Unknown
from modtests.recording.tensors import Likeness
from modtests.recording.watching import Arguments
from modtests.subjects import duplicate
from modtests_ci.records.finding import raised_from

_SPARES = 4
"""So many calls are held for each case wanted, since not every call can be written."""
_UNSEEN = Unknown("a module that was copied, loaded, or built before the recording began")


@dataclass(frozen=True, slots=True)
class Place:
    """Where a module lies within one that holds it."""

    holder: Origin
    path: str


@dataclass(eq=False, slots=True)
class Call:
    kind: Hashable
    configuration: Hashable
    use: Hashable
    """Its configuration, whatever the mode."""
    rank: Rank
    mode: Mode
    method: str
    dtype: torch.dtype | None = None
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    """Frozen, as `args` are."""
    repeats: dict[int | str, int] = field(default_factory=dict)
    """For each input that is the very tensor of an earlier positional one, that position."""
    parts: dict[str, Part] = field(default_factory=dict)
    """The module and its submodules, by path, just before the call."""
    ties: dict[str, str] = field(default_factory=dict)
    """For each parameter that is the very tensor of an earlier one, that one's name."""
    places: tuple[Place, ...] = ()
    is_first: bool = True
    """Whether no earlier call can have left anything in the module."""
    gave_nan: bool = False
    copy: nn.Module | None = None


@dataclass(slots=True)
class Seen:
    """Of one class."""

    calls: dict[Hashable, Call] = field(default_factory=dict)
    best: dict[Hashable, Rank] = field(default_factory=dict)
    too_large: float = math.inf
    """The elements of the smallest call that had too many."""
    error: str = ""
    """What a call raised, or why it could not be kept."""


@dataclass(slots=True)
class _Built:
    """Of one module. It must hold nothing that keeps the module alive."""

    origin: Origin | Unknown
    kind: Hashable = None
    owner: "weakref.ref[nn.Module] | None" = None
    identity: int = 0
    weights: int | None = None
    is_used: bool = False
    state: frozenset[str] = frozenset({"training"})


class Recorder:
    """A fault in here must never reach the user's code, so each step gives up silently."""

    def __init__(self, package: str, max_elements: int, is_live: bool) -> None:
        """If `is_live`, the cases stay in this process, and so may hold any object."""
        self.package, self.max_elements, self.is_live = package, max_elements, is_live
        self.seen: dict[type[nn.Module], Seen] = {}
        self._test, self._turns = "", itertools.count()
        self._identities: dict[Origin, int] = {}
        self._built: dict[int, _Built] = {}
        self._latest: dict[type, _Built] = {}
        self._freeze = Freezer(lambda module: self._of(module).origin, is_live)
        self._lock = threading.RLock()
        self.wants: Callable[[type], bool] = functools.cache(self._is_in_package)

    def begin(self, test: str) -> None:
        """A test's name breaks ties, so that the order of the tests decides nothing."""
        self._test, self._turns = test, itertools.count()

    def _is_in_package(self, kind: type) -> bool:
        return f"{kind.__module__}.".startswith(f"{self.package}.")

    def knows(self, module: nn.Module) -> bool:
        return id(module) in self._built

    def building(self, module: nn.Module, given: Arguments, owner: nn.Module | None) -> None:
        built = self._add(module, _Built(_UNSEEN, owner=_weak(owner)))
        with contextlib.suppress(Exception), torch_internals.without_torch_function():
            args, kwargs = given
            named = tuple((name, self._freeze(value)) for name, value in kwargs.items())
            built.origin = Origin(type(module), tuple(map(self._freeze, args)), named)
            self._latest[type(module)] = built
            if self.wants(type(module)):
                built.kind = sketch(given, [0])
                built.identity = self._identities.setdefault(built.origin, len(self._identities))

    def calling(
        self, module: nn.Module, method: str, given: Arguments, callers: list[nn.Module]
    ) -> Callable[[object, Exception | None], None] | None:
        if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            return None
        try:
            built, before = self._of(module), dict(vars(module))
            with self._lock, torch_internals.without_torch_function():
                call = self._consider(module, built, method, given, callers)
        except Exception:
            return None

        def finish(result: object, error: Exception | None) -> None:
            built.is_used = True
            if changed := [n for n, x in list(vars(module).items()) if before.get(n) is not x]:
                built.state = built.state.union(changed)
            if call:
                with contextlib.suppress(Exception), self._lock, torch_internals.unobserved():
                    self._keep(module, built, call, result, error)

        return finish

    def _add(self, module: nn.Module, built: _Built) -> _Built:
        self._built[id(module)] = built
        weakref.finalize(module, self._built.pop, id(module), None).atexit = False
        return built

    def _of(self, module: nn.Module) -> _Built:
        """A copy borrows the origin of the latest module of its class. That is checked later."""
        if (built := self._built.get(id(module))) is None:
            like = self._latest.get(type(module)) or _Built(_UNSEEN, identity=-id(module))
            built = _Built(like.origin, like.kind, identity=like.identity, is_used=True)
            self._add(module, built)
        return built

    def _record_of(self, module: nn.Module, built: _Built) -> Seen:
        """A lazy module changes its class in its first call."""
        kind = built.origin.kind if isinstance(built.origin, Origin) else type(module)
        kind = kind if self.wants(kind) else type(module)
        return self.seen.get(kind) or self.seen.setdefault(kind, Seen())

    def _consider(
        self, module: nn.Module, built: _Built, method: str, given: Arguments, callers: list[Any]
    ) -> Call | None:
        """The call with all that a case needs, if it is better than those held."""
        count = [0]
        inputs = sketch(given, count)
        if method != "forward" and not count[0]:
            return None
        if built.weights is None:
            built.weights = _weights(module)
        settings = [
            value
            for name, value in vars(module).items()
            if type(value) in SCALARS and name[:1] != "_" and name not in built.state
        ]
        use = built.identity, tuple(settings), method, inputs
        key, size = (use, module.training), built.weights + count[0]
        seen = self._record_of(module, built)
        rank = Rank(False, method != "forward", not count[0], size, self._test, next(self._turns))
        if key in seen.best and seen.best[key] <= rank:
            return None
        if size > self.max_elements:
            seen.too_large = min(seen.too_large, size)
            return None
        mode: Mode = "train" if module.training else "eval"
        call = Call((built.kind, method, inputs), key, use, rank, mode, method)
        if call not in self._worthiest(seen, call):
            seen.best[key] = rank
            return None
        if not _is_real(given):
            seen.error = seen.error or "it was only traced, or called on tensors without values"
            return None
        with torch_internals.unobserved():
            return self._filled(call, module, given, callers)

    def _worthiest(self, seen: Seen, call: Call) -> list[Call]:
        held = seen.calls | {call.configuration: call}
        return by_worth(held.values())[: _SPARES * PER_CLASS]

    def _filled(self, call: Call, module: nn.Module, given: Arguments, callers: list[Any]) -> Call:
        args, kwargs = given
        call.args = tuple(map(self._freeze, args))
        call.kwargs = {name: self._freeze(value) for name, value in kwargs.items()}
        first = {id(x): at for at, x in reversed(list(enumerate(args))) if isinstance(x, Tensor)}
        places: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
        call.repeats = {at: first[id(x)] for at, x in places if first.get(id(x), at) != at}
        floats = (t.dtype for t in (*module.parameters(), *trees.tensors_in(given).values()))
        call.dtype = next((dtype for dtype in floats if dtype in FLOATS), None)
        call.is_first = not self._of(module).is_used
        for path, part in module.named_modules():
            call.parts[path] = self._freeze.part(part, self._of(part).state)
        names = {id(weight): name for name, weight in module.named_parameters()}
        weights = module.named_parameters(remove_duplicate=False)
        call.ties = {name: names[id(x)] for name, x in weights if names[id(x)] != name}
        call.places = self._places(module, callers)
        if self.is_live:
            with contextlib.suppress(Exception):
                call.copy = duplicate(module)
        return call

    def _places(self, module: nn.Module, callers: list[nn.Module]) -> tuple[Place, ...]:
        """In those that built it or call it, the nearest first."""
        holders: list[nn.Module] = []
        inner: nn.Module | None = module
        while inner is not None and (owner := self._of(inner).owner):
            inner = owner()
            holders += [] if inner is None else [inner]
        found = []
        for holder in {id(each): each for each in (*holders, *reversed(callers))}.values():
            built = self._of(holder)
            built.weights = _weights(holder) if built.weights is None else built.weights
            if isinstance(built.origin, Origin) and built.weights <= self.max_elements:
                paths = (path for path, each in holder.named_modules() if each is module)
                found += [Place(built.origin, path) for path in paths if path]
        return tuple(found)

    def _keep(
        self, module: nn.Module, built: _Built, call: Call, result: object, error: Exception | None
    ) -> None:
        seen = self._record_of(module, built)
        if error is not None:
            name, text = raised_from(error)[0].name, raised_from(error)[0].text
            seen.error = seen.error or f"every call raised, as with {name}: {text}"
            return
        outputs = list(trees.tensors_in(result).values())
        seen.best[call.configuration] = call.rank
        if call.method != "forward" and not any(each.is_floating_point() for each in outputs):
            return
        given = (*call.args, *call.kwargs.values())
        size = _weights(module) + sum(map(_elements, given)) + sum(map(_count, outputs))
        if size > self.max_elements:
            seen.too_large = min(seen.too_large, size)
            return
        with contextlib.suppress(Exception):
            call.gave_nan = any(each.isnan().any() for each in outputs)
        seen.calls = {each.configuration: each for each in self._worthiest(seen, call)}


def _weak(module: nn.Module | None) -> "weakref.ref[nn.Module] | None":
    return None if module is None else weakref.ref(module)


def sketch(value: Any, count: list[int], depth: int = 5) -> Hashable:
    """The value without its numbers. `count` grows by the elements of its tensors."""
    kind = type(value)
    if kind in SCALARS:
        return kind.__name__ if kind is int or kind is float else value
    if isinstance(value, Tensor):
        count[0] += _count(value)
        return value.ndim, value.is_floating_point()
    if depth and (kind is tuple or kind is list):
        return tuple([sketch(each, count, depth - 1) for each in value[:16]])
    if depth and kind is dict:
        given = sorted((str(k), at, x) for at, (k, x) in enumerate(value.items()) if x is not None)
        return tuple([(name, sketch(each, count, depth - 1)) for name, _, each in given])
    if depth > 2 and not isinstance(value, nn.Module | type):
        count[0] += sum(map(_count, trees.tensors_in(value).values()))
    return getattr(value if isinstance(value, type | FunctionType) else kind, "__name__", "")


def _count(tensor: Tensor) -> int:
    count = 0 if is_lazy(tensor) else tensor.numel()
    return count if type(count) is int else 0  # A symbolic size must not be read.


def _weights(module: nn.Module) -> int:
    return sum(map(_count, (*module.parameters(), *module.buffers())))


def _elements(frozen: object) -> int:
    if isinstance(frozen, Frozen):
        return sum(map(_elements, frozen.held))
    return math.prod(frozen.shape) if isinstance(frozen, Likeness) else 0


def _is_real(given: Arguments) -> bool:
    """Reading values under a tracer, a transform or a graph capture would disturb it."""
    if any(isinstance(each, torch.fx.Proxy) for each in torch_internals.tree_leaves(given)):
        return False
    tensors = trees.tensors_in(given).values()
    if any(each.is_cuda for each in tensors) and torch.cuda.is_current_stream_capturing():
        return False
    return all(map(torch_internals.has_values, tensors))
