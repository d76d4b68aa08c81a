"""What a reference sees in place of the module."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor


class State:
    """A module's tensors in float64 on the CPU, its mode, and the options of its case.

    `m.weight`, `m.layers[0].norm.bias` and `m["weight_ih_l0"]` give parameters, buffers and
    submodules; one that is registered as None is None. The module's other attributes are hidden,
    so that a reference cannot inherit a constructor's mistake.

    To update state, assign it: `m.running_mean = new`. Every parameter and buffer is compared
    with the module's after the call.
    """

    training: bool
    _tensors: dict[str, Tensor | None]
    _options: Mapping[str, Any]
    _observed: Any
    """The value, or a function that gives it."""
    _prefix: str

    def __init__(
        self,
        tensors: dict[str, Tensor | None],
        options: Mapping[str, Any],
        training: bool,
        observed: Any,
        prefix: str = "",
    ) -> None:
        vars(self).update(
            _tensors=tensors,
            _options=options,
            _prefix=prefix,
            training=training,
            _observed=observed,
        )

    @property
    def observed(self) -> Any:
        """What the module returned, in float64 and detached.

        The reference of a random module reads the noise from it (which elements were dropped),
        asserts that its distribution is right, and returns the output that follows from that
        noise. Where the noise cannot be read, it asserts what it can and returns None.
        """
        return self._observed() if callable(self._observed) else self._observed

    def option(self, name: str, default: Any = ...) -> Any:
        """The constructor argument that the case gives, by position or keyword, or else `default`.

        A floating tensor comes in float64, and a nested `Case` as a dict of its own options.
        """
        if name in self._options:
            return self._options[name]
        if default is ...:
            raise LookupError(f"The case gives no {name!r}. Pass its default to option().")
        return default

    def get(self, name: str | int) -> Any:
        """As `m[name]`, but None where the module has no such thing."""
        try:
            return self[name]
        except LookupError:
            return None

    def with_options(self, options: Mapping[str, Any]) -> "State":
        """The same tensors under other options, to hand a submodule to its own reference."""
        return State(self._tensors, options, self.training, self._observed, self._prefix)

    def __getitem__(self, name: str | int) -> Any:
        path = f"{self._prefix}{name}"
        if path in self._tensors:
            return self._tensors[path]
        if any(known.startswith(f"{path}.") for known in self._tensors):
            return State(self._tensors, self._options, self.training, self._observed, f"{path}.")
        raise IndexError(
            f"The module has no parameter or buffer at {path!r}. "
            "A reference reads the constructor's arguments with m.option(name, default)."
        )

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except IndexError as error:
            raise AttributeError(*error.args) from None

    def __setitem__(self, name: str, value: Tensor) -> None:
        self[name]  # Refuses a name that the module lacks.
        self._tensors[self._prefix + name] = value.detach()

    def __setattr__(self, name: str, value: Tensor) -> None:
        self[name] = value
