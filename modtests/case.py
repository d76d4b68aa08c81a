"""How to build a module, how to call it, and what is known about it."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, TypeGuard

import torch
from torch import nn

from modtests import subjects
from modtests.devices.dtypes import COMPLEX, FLOATS
from modtests.dims import Size
from modtests_ci.errors import UsageError

Mode = Literal["train", "eval"]
Errors = type[BaseException] | tuple[type[BaseException], ...]

MODES: tuple[Mode, ...] = ("train", "eval")
OTHER_CHECKS = "*"


def as_tuple(value: Any) -> tuple[Any, ...]:
    """One value, or several, as a tuple."""
    several = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(value) if several else (value,)


@dataclass(frozen=True, slots=True)
class Xfail:
    """A known failure of one case. It is strict: where it applies and the check passes, that fails.

    `check`, `dtype`, `backend` and `mode` each take one value or a tuple; left out, they mean all.
    With `raises` or `match` (a regular expression), any other failure is still a failure.
    `check=("forward", "*")` is strict on `forward`, and covers `match` in any other check too.

    In the checks that vary a case, `when` gives conditions under which it fails, as a finding
    prints them: `{"batch": 4096, "inputs": "transposed"}`. Those are always tried, and the Xfail
    covers only variations that have them; or, with `"*"`, any whose failure matches.

    `confirmed_on` names the backends on which it has been seen. On any other it is a prediction,
    and a pass is only remarked on. `backend` may then name a device type too.
    """

    check: str | tuple[str, ...]
    reason: str
    _: KW_ONLY
    dtype: torch.dtype | tuple[torch.dtype, ...] = ()
    backend: str | tuple[str, ...] = ()
    mode: Mode | tuple[Mode, ...] = ()
    raises: Errors | None = None
    match: str | None = None
    when: Mapping[str, int | str] | None = field(default=None, hash=False)
    confirmed_on: str | tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        _require(
            isinstance(self.reason, str) and self.reason.strip(),
            f"Xfail({self.check!r}) needs a reason. Say why it fails.",
        )
        checks = set(as_tuple(self.check))
        _require(
            OTHER_CHECKS not in checks or (self.match and len(checks) > 1),
            'An Xfail with "*" needs match=, and a check in which it is sure to fail, as in '
            'Xfail(("forward", "*"), "the reason", match="the error").',
        )
        _require(
            set(as_tuple(self.dtype)) <= {*FLOATS, *COMPLEX},
            f"Xfail's dtype must be one such as torch.float16, or a tuple, not {self.dtype!r}.",
        )
        _require(
            set(as_tuple(self.mode)) <= set(MODES),
            f"Xfail's mode must be one of {MODES}, not {self.mode!r}.",
        )
        _require(
            self.when is None
            or (isinstance(self.when, Mapping) and all(map(_is_condition, self.when.items()))),
            f'Xfail\'s when must be a dict such as {{"batch": 513}}, not {self.when!r}.',
        )
        _require(
            self.confirmed_on is None
            or all(isinstance(each, str) for each in as_tuple(self.confirmed_on)),
            f'Xfail\'s confirmed_on must name backends, as in ("cpu",), not {self.confirmed_on!r}.',
        )
        _require_error(self.raises, self.match)


@dataclass(frozen=True, slots=True, eq=False)
class Case:
    """One way to build and call a module: `Case(nn.Linear, args=(4, 2), inputs=[(3, 4)])`.

    Nothing is built or drawn until a check runs. Cases with one `name` share their cells, and a
    cell reports each case that fails. `dataclasses.replace` gives a variation.
    """

    factory: Callable[..., nn.Module]
    """A module class, or any function that returns a new module."""
    args: Sequence[Any] = ()
    """The factory's arguments. Makers are drawn, a `Case` is built, and modules and tensors are
    copied for each build; floating ones follow the cell's dtype. A tuple is just a tuple here."""
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    inputs: Sequence[Any] = ()
    """The call's arguments. A tuple of ints is the shape of a Gaussian tensor, and `()` is 0-dim.
    Tensors are copied; makers (`modtests.inputs`) and functions without arguments are drawn; other
    tuples, lists and dicts hold more of these; anything else, such as `[4, 4]`, is passed on."""
    kw_inputs: Mapping[str, Any] = field(default_factory=dict)
    """The call's keyword arguments, written like `inputs`."""
    method: str = "forward"
    name: str = ""
    """The `module` axis of the cells. By default the name of the class or function."""

    reference: Callable[..., Any] | None = None
    """`reference(m, *inputs, **kw_inputs)`: what the call should return, in the same nesting.

    It runs on the CPU, on float64 (or complex128) copies of the values that the module got, and
    autograd gives the expected gradients. `m` is a `modtests.State`: `m.weight`, `m.training`,
    `m.option("eps", 1e-5)`. Without a reference, the module's own float64 run stands in.
    """
    raises: Errors | None = None
    """Makes this an error case, which only the `errors` check runs. The call must raise this; or
    the factory must, if the case has no inputs."""
    match: str | None = None
    """A regular expression that the message of `raises` must contain."""

    dtypes: Sequence[torch.dtype] = FLOATS
    """Add `torch.complex64` and `torch.complex128` for a module that supports them."""
    modes: Sequence[Mode] | None = None
    """By default both; but only train if `modes_differ` is False."""
    modes_differ: bool | None = None
    """Whether train and eval give other outputs or state for these inputs. Checked if declared."""
    keeps_channels_last: bool | None = None
    """Whether a channels-last input gives a channels-last output, or else a contiguous one.
    Checked if declared."""
    derivatives: Literal[0, 1, 2] | None = None
    """How many derivatives finite differences should confirm: 0 for a surrogate gradient, 1 for no
    double backward. By default 2, with a skip where the module has no second derivative."""
    batch_dim: int | None = 0
    """Where inputs and outputs have their batch. None for an unbatched call."""
    mixes_batch: bool = False
    """Samples affect each other on purpose."""
    random_in_eval: bool = False
    """It draws random numbers in eval too, on purpose."""
    perturb: bool = True
    """Add noise to parameters that start as one constant, and to saved buffers that start as all
    zeros or all ones, so that ignoring them shows."""

    tolerance: float | Mapping[torch.dtype, float] | None = None
    """In place of the rule: the error allowed, as a share of a tensor's largest value."""
    xfail: Sequence[Xfail] = ()
    only: Sequence[str] | None = None
    """The only checks to run, for a case with a narrow purpose: huge values, a large sample."""
    checks: Sequence[Callable[[Any], None]] = ()
    """Checks of your own, each named after its function and run per device, dtype and mode. One
    gets a `modtests.Trial` and raises AssertionError."""

    @classmethod
    def of(cls, subject: Callable[..., Any], /, **fields: Any) -> "Case":
        """A case for a module that is already built, or for a function.

        A module is copied now, and again for each check. A function may be an `autograd.Function`
        or a `torch.library` operator too, and its reference takes `m` like any other. `fields` are
        those of `Case` from `inputs` on. Checks that need a constructor, or a module, are left out.
        """
        if isinstance(subject, type) and issubclass(subject, nn.Module):
            return cls(subject, **fields)
        _require(
            fields.keys().isdisjoint({"factory", "args", "kwargs"}),
            "Case.of builds nothing, so it takes no args or kwargs. "
            "The arguments of the call go in inputs=[...] and kw_inputs={...}.",
        )
        case = cls(**subjects.fields_for(subject) | fields)
        _require(
            case.method == "forward" or subjects.function_behind(case.factory) is None,
            "A function has no methods. Leave method= out.",
        )
        return case

    def __post_init__(self) -> None:
        _require(
            callable(self.factory) and not isinstance(self.factory, nn.Module),
            f"Case needs a way to build new modules, not a {type(self.factory).__name__} object. "
            "Pass the class and its args, or write Case.of(module, inputs=[...]).",
        )
        _require(
            isinstance(self.args, tuple | list),
            f"args must be a tuple, not {type(self.args).__name__}. One argument is written (8,).",
        )
        _require(
            isinstance(self.inputs, tuple | list) and not (self.inputs and is_shape(self.inputs)),
            "inputs must be a list with one entry an argument, as in inputs=[(2, 5, 8)].",
        )
        for name in ("kwargs", "kw_inputs"):
            given = getattr(self, name)
            _require(
                isinstance(given, Mapping) and all(isinstance(key, str) for key in given),
                f"{name} must be a dict by name, as in {name}={{'name': value}}, "
                f"not {type(given).__name__}. Input shapes go in inputs=[...].",
            )
        for spec in (*self.inputs, *self.kw_inputs.values()):
            if is_shape(spec) and min(spec, default=0) < 0:
                raise UsageError(
                    f"The input {spec} is read as a shape, and has a negative size. "
                    "To pass the tuple itself, wrap it in modtests.inputs.literal()."
                )
        for name in ("dtypes", "modes", "xfail", "only", "checks"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, as_tuple(getattr(self, name)))
        _require(
            bool(self.dtypes) and set(self.dtypes) <= {*FLOATS, *COMPLEX},
            f"dtypes must be some of modtests.FLOATS and modtests.COMPLEX, not {self.dtypes}.",
        )
        _require(
            set(self.modes or ()) <= set(MODES),
            f"modes must be some of {MODES}, not {self.modes}.",
        )
        _require(
            all(isinstance(each, Xfail) for each in self.xfail),
            'xfail takes a list such as [modtests.Xfail("grad", "the reason")].',
        )
        _require(self.match is None or self.raises is not None, "match needs raises. Add it.")
        _require_error(self.raises, self.match)
        self._validate_traits()

    def _validate_traits(self) -> None:
        _require(
            all(map(callable, self.checks))
            and (self.reference is None or callable(self.reference)),
            "reference takes a function, and checks a list of functions. "
            "To choose among the built-in checks by name, use only=.",
        )
        _require(self.only != (), "only=[] would check nothing. Name a check, or leave it out.")
        _require(
            self.derivatives in (None, 0, 1, 2),
            f"derivatives must be 0, 1 or 2, not {self.derivatives!r}.",
        )
        _require(
            self.batch_dim is None or (type(self.batch_dim) is int and self.batch_dim >= 0),
            f"batch_dim must count from 0, or be None, not {self.batch_dim!r}.",
        )
        given = self.tolerance
        shares = given if isinstance(given, Mapping) else {torch.float32: given}
        _require(
            given is None
            or all(
                dtype in (*FLOATS, *COMPLEX) and isinstance(share, int | float) and share >= 0
                for dtype, share in shares.items()
            ),
            f"tolerance must be a share such as 1e-3, or {{torch.float16: 1e-2}}, not {given!r}.",
        )


def is_shape(spec: object) -> TypeGuard[tuple[int, ...]]:
    """A tuple of ints stands for a tensor of that shape."""
    return isinstance(spec, tuple) and all(type(n) is int or isinstance(n, Size) for n in spec)


def _is_condition(pair: tuple[object, object]) -> bool:
    return isinstance(pair[0], str) and isinstance(pair[1], int | str)


def _require_error(raises: Errors | None, match: str | None) -> None:
    kinds = raises if isinstance(raises, tuple) else (raises or Exception,)
    _require(
        all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds),
        f"raises must be a class such as ValueError, or a tuple of them, not {raises!r}.",
    )
    try:
        re.compile(match or "")
    except re.error as error:
        raise UsageError(f"match={match!r} is no regular expression: {error}.") from None


def _require(condition: object, message: str) -> None:
    if not condition:
        raise UsageError(message)


def usual_dtype(case: Case) -> torch.dtype:
    """For what is tried in one dtype only."""
    return torch.float32 if torch.float32 in case.dtypes else case.dtypes[0]
