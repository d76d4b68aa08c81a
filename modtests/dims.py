"""`Dim`: a size that the checks are free to change."""

import inspect
import operator
from collections.abc import Callable, Mapping
from typing import Any, Self

from modtests_ci.errors import UsageError

Sizes = Mapping[int, int]
"""A value for each of some `Dim`s, by its `id`: equal sizes need not be one `Dim`."""


def _arithmetic(operation: Callable[[int, int], int], reflected: bool = False) -> Any:
    def method(self: "Size", other: object) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        return _Derived(operation, *((other, self) if reflected else (self, other)))

    return method


class Size(int):
    """An int that remembers how it follows from `Dim`s."""

    dims: tuple["Dim", ...]

    def at(self, sizes: Sizes) -> int:
        raise NotImplementedError

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (int(self),)

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, True)

    def __neg__(self) -> int:
        return _Derived(operator.sub, 0, self)

    def __pow__(self, power: Any, modulus: Any = None) -> Any:
        is_whole = type(power) is int and power >= 0 and modulus is None
        return _Derived(operator.pow, self, power) if is_whole else pow(int(self), power, modulus)


class Dim(Size):
    """A free size: `Dim(8)` is 8 in the ordinary checks, and any from `min` to `max` in the rest.

    It goes wherever a `Case` takes an int: in arguments, in shapes, and in the functions that make
    inputs. One `Dim` has one value everywhere, and `2 * width + 1` follows it. `name` is for
    messages; by default it is that of the variable or of the constructor's argument.
    """

    min: int
    max: int | None
    multiple_of: int
    _name: str
    _scope: dict[str, Any]

    def __new__(
        cls,
        size: int,
        min: int = 1,
        max: int | None = None,
        multiple_of: int = 1,
        *,
        name: str = "",
    ) -> Self:
        given = {"size": size, "min": min, "max": size if max is None else max}
        for word, value in (given | {"multiple_of": multiple_of}).items():
            if not isinstance(value, int) or isinstance(value, bool) or value < 1:
                raise UsageError(f"A Dim's {word} must be a whole number from 1, not {value!r}.")
        if not min <= size <= given["max"] or size % multiple_of:
            raise UsageError(
                f"Dim({size}) lies outside its own min={min}, max={max}, "
                f"multiple_of={multiple_of}. Give it a size that the module takes."
            )
        self = super().__new__(cls, size)
        self.min, self.max, self.multiple_of = int(min), max and int(max), int(multiple_of)
        frame = inspect.currentframe()
        self._name, self._scope = name, frame.f_back.f_globals if frame and frame.f_back else {}
        self.dims = (self,)
        return self

    @property
    def name(self) -> str:
        """Empty if it was given none, and no global variable holds it."""
        variables = (name.lower() for name, value in list(self._scope.items()) if value is self)
        return self._name or next(variables, "")

    def at(self, sizes: Sizes) -> int:
        return sizes.get(id(self), int(self))


class _Derived(Size):
    _operation: Callable[[int, int], int]
    _operands: tuple[int, ...]

    def __new__(cls, operation: Callable[[int, int], int], *operands: int) -> Self:
        self = super().__new__(cls, operation(*map(int, operands)))
        self._operation, self._operands = operation, operands
        self.dims = tuple(dim for each in operands if isinstance(each, Size) for dim in each.dims)
        return self

    def at(self, sizes: Sizes) -> int:
        return self._operation(*(x.at(sizes) if isinstance(x, Size) else x for x in self._operands))
