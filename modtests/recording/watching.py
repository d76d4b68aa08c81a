"""Tells a listener of each module that is built or called, and changes nothing else.

A hook on `__new__` would be simpler, but Python cannot take one off again.
"""

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from types import FrameType, FunctionType, MethodType
from typing import Any, Protocol

from torch import nn
from torch.compiler import is_compiling, is_dynamo_compiling

__tracebackhide__ = True

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Listener(Protocol):
    def wants(self, kind: type) -> bool: ...
    def knows(self, module: nn.Module) -> bool: ...
    def building(self, module: nn.Module, given: Arguments, owner: nn.Module | None) -> None: ...
    def calling(
        self, module: nn.Module, method: str, given: Arguments, callers: list[nn.Module]
    ) -> Callable[[object, Exception | None], None] | None:
        """Returns what is to be told the result, or the error."""


class _Hook:
    """Stands in a class for one of its functions, and hands out a wrapper only where it is due.

    So the class, TorchScript and the compiler all see the function itself.
    """

    def __init__(self, function: Any, wrapper: Any, is_due: Callable[[Any], bool]) -> None:
        self.__wrapped__, self._is_due = function, is_due
        self._wrapper = functools.wraps(function)(wrapper)

    def __get__(self, module: object, owner: object = None) -> Any:
        if module is None:
            return self.__wrapped__
        if is_dynamo_compiling():  # It cannot follow the making of a method.
            return functools.partial(self.__wrapped__, module)
        if is_compiling() or not self._is_due(module):
            return MethodType(self.__wrapped__, module)
        return MethodType(self._wrapper, module)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The compiler follows `super()` only to a function."""
        return FunctionType

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)


class _Stacks(threading.local):
    def __init__(self) -> None:
        self.building: list[nn.Module] = []
        self.calling: list[nn.Module] = []
        self.forward: nn.Module | None = None


@contextlib.contextmanager
def watching(listener: Listener) -> Iterator[None]:
    watch = _Watch(listener)
    try:
        watch.start()
        yield
    finally:
        watch.stop()


def subclasses(kind: type = nn.Module) -> list[type]:
    found: dict[type, None] = dict.fromkeys(type.__subclasses__(kind))
    return list(found | dict.fromkeys(each for child in found for each in subclasses(child)))


class _Watch:
    def __init__(self, listener: Listener) -> None:
        self._listener, self._stacks, self._is_on = listener, _Stacks(), True
        self._changes: list[tuple[type, str, object, object]] = []
        self._hooked: set[type] = set()

    def start(self) -> None:
        initialise, call = nn.Module.__init__, nn.Module.__call__
        announce = vars(nn.Module).get("__init_subclass__")

        @functools.wraps(initialise)
        def on_init(module: nn.Module, /, *args: Any, **kwargs: Any) -> None:
            if not is_compiling() and self._is_new(module):
                self._hook_constructor(type(module))
                self._announce(module, _given_above(module, _frame_above(1)) or (args, kwargs))
            initialise(module, *args, **kwargs)

        @functools.wraps(call)
        def on_call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not self._is_watched(module, "forward"):
                return call(module, *args, **kwargs)
            return self._call(call, module, "forward", args, kwargs)

        def on_subclass(kind: type[nn.Module], /, **kwargs: Any) -> None:
            above = super(nn.Module, kind).__init_subclass__
            (announce.__get__(None, kind) if announce else above)(**kwargs)
            self._hook_constructor(kind)

        self._set(nn.Module, "__init__", on_init)
        self._set(nn.Module, "__call__", on_call)
        self._set(nn.Module, "__init_subclass__", classmethod(on_subclass))
        for kind in subclasses():
            self._hook_constructor(kind)
            self._hook_methods(kind)

    def stop(self) -> None:
        """A hook that others have wrapped meanwhile has to stay. It does nothing any more."""
        self._is_on = False
        for kind, name, old, new in reversed(self._changes):
            if vars(kind).get(name) is new and old is None:
                type.__delattr__(kind, name)
            elif vars(kind).get(name) is new:
                type.__setattr__(kind, name, old)
        del self._listener

    def _set(self, kind: type, name: str, value: object) -> None:
        self._changes.append((kind, name, vars(kind).get(name), value))
        type.__setattr__(kind, name, value)

    def _is_new(self, module: object) -> bool:
        return self._is_on and isinstance(module, nn.Module) and not self._listener.knows(module)

    def _is_watched(self, module: nn.Module, method: str) -> bool:
        """A module's calls of its own methods are its own business, but for that of `forward`."""
        if not (self._is_on and self._listener.wants(type(module))):
            return False
        if method == "forward":
            return self._stacks.forward is not module
        return all(each is not module for each in (*self._stacks.calling, *self._stacks.building))

    def _announce(self, module: nn.Module, given: Arguments) -> None:
        self._hook_methods(type(module))
        building = self._stacks.building
        self._listener.building(module, given, building[-1] if building else None)

    def _hook_constructor(self, kind: type) -> None:
        function = vars(kind).get("__init__")
        is_machinery = str(kind.__module__).startswith(("torch.jit", "torch.fx", "torch._"))
        if not self._is_on or is_machinery or type(function) is not FunctionType:
            return

        def construct(module: nn.Module, /, *args: Any, **kwargs: Any) -> None:
            self._announce(module, (args, kwargs))
            self._stacks.building.append(module)
            try:
                function(module, *args, **kwargs)
            finally:
                self._stacks.building.pop()

        self._set(kind, "__init__", _Hook(function, construct, self._is_new))

    def _hook_methods(self, kind: type) -> None:
        if kind in self._hooked:
            return
        self._hooked.add(kind)
        if not self._listener.wants(kind):
            return
        for base in kind.__mro__[1:]:
            self._hook_methods(base)
        for name, function in list(vars(kind).items()):
            is_own = name[:1] != "_" and not hasattr(nn.Module, name)
            if (is_own or name in ("forward", "__call__")) and type(function) is FunctionType:
                self._hook_method(kind, name, function)

    def _hook_method(self, kind: type, name: str, function: FunctionType) -> None:
        method = "forward" if name == "__call__" else name

        def is_due(module: object) -> bool:
            if not (isinstance(module, nn.Module) and self._is_watched(module, method)):
                return False
            asker = _frame_above(2)
            return not (asker and str(asker.f_globals.get("__name__")).startswith("torch."))

        def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not self._is_watched(module, method):
                return function(module, *args, **kwargs)
            return self._call(function, module, method, args, kwargs)

        self._set(kind, name, _Hook(function, call, is_due))

    def _call(
        self, function: Any, module: nn.Module, method: str, args: Any, kwargs: dict[str, Any]
    ) -> Any:
        stacks = self._stacks
        finish = self._listener.calling(module, method, (args, kwargs), stacks.calling)
        outer, stacks.forward = stacks.forward, module if method == "forward" else stacks.forward
        stacks.calling.append(module)
        try:
            result = function(module, *args, **kwargs)
        except Exception as error:
            if finish:
                finish(None, error)
            raise
        finally:
            stacks.calling.pop()
            stacks.forward = outer
        if finish:
            finish(result, None)
        return result


def _frame_above(steps: int) -> FrameType | None:
    frame = inspect.currentframe()
    for _ in range(steps + 1):
        frame = frame and frame.f_back
    return frame


def _given_above(module: nn.Module, frame: FrameType | None) -> Arguments | None:
    """For a constructor that a class decorator has put over our hook: read its frame."""
    found = None
    while frame:
        names, rest, named, values = inspect.getargvalues(frame)
        count = frame.f_code.co_argcount
        first = [values.get(name) for name in names[:1]] + list(values.get(rest or "", ()))
        if not first or first[0] is not module:
            break
        more = tuple(values.get(rest or "", ()))
        by_place = max(count if more else frame.f_code.co_posonlyargcount, min(count, 1))
        args = (*(values.get(name) for name in names[:by_place]), *more)
        kwargs = {name: values.get(name) for name in names[by_place:]}
        found, frame = (args[1:], kwargs | dict(values.get(named or "", {}))), frame.f_back
    return found
