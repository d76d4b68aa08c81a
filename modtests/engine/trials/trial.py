"""One case on one device, in one dtype and mode."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from modtests.case import Case, Mode
from modtests.devices import activation
from modtests.engine.building import factories, modules, trees, unregistered
from modtests.engine.building.draws import Drawn, Inputs, draw_inputs, is_inexact, like, make
from modtests.engine.faults import Excuse, Fault, Remark, Unchecked
from modtests.engine.quirks.cudnn import needs_backward_in_eval, without_cudnn
from modtests.engine.quirks.fresh_memory import Filled
from modtests.engine.quirks.same_noise import SameNoise
from modtests.engine.trials.randomness import CPU, generator_states, has_own_stream, seed_all
from modtests.inputs import Constant, Maker, Verbatim
from modtests.subjects import module_behind
from modtests_ci.backends import BUILT_IN, Backend

# Each use of randomness has its own stream, so that one cannot shift or echo another.
_ARGUMENTS, _WEIGHTS, _INPUTS, _CALL, _GRADIENTS, _VARIATIONS = range(6)

_Kept = TypeVar("_Kept")


@dataclass(frozen=True, slots=True)
class Known:
    """A known failure, as a check that varies its case needs it."""

    reason: str
    covers: Callable[[Fault], bool]
    when: Mapping[str, int | str] = field(default_factory=dict)
    """It covers only variations with these conditions."""
    witness: Mapping[str, int | str] | None = None
    """The variation that has to show it."""
    is_confirmed: bool = True
    """False for a prediction, whose witness may pass."""


@dataclass(frozen=True)
class Trial:
    """What a check is given. It builds the same module and inputs however often it is asked.

    A check of your own uses `case`, `device`, `dtype`, `mode`, `build`, `inputs`, `call`
    and `has`.
    """

    case: Case
    device: torch.device = CPU
    dtype: torch.dtype = torch.float32
    mode: Mode = "train"
    seed: int = 0
    backend: Backend = field(default=BUILT_IN["cpu"], repr=False)
    rounded_to: torch.dtype | None = field(default=None, repr=False)
    """A narrower dtype whose values this trial computes with."""
    carried: tuple[str, ...] = field(default=(), repr=False)
    """Unregistered attributes that are moved as if they were registered, to confirm a diagnosis."""
    noise: SameNoise | None = field(default=None, repr=False)
    """Set where the runs that are compared must draw the same random numbers."""
    remarks: list[Remark] = field(default_factory=list, repr=False, compare=False)
    """What a pass has to add. The trials that are made from this one share the list."""
    with_dims: Case | None = field(default=None, repr=False)
    """The case as it was written. In `case`, each `Dim` is a plain int."""
    draw: int = field(default=0, repr=False)
    """Another draw has other inputs, and the same weights."""
    weight_values: Callable[[Tensor], Tensor] | None = field(default=None, repr=False)
    gradient_values: Callable[[Tensor], Tensor] | None = field(default=None, repr=False)
    """These two change each parameter that is built, and each gradient that is sent back."""
    only_output: int | None = field(default=None, repr=False)
    """The place of the one floating output whose gradient is not 0."""
    alter: Callable[[nn.Module], None] | None = field(default=None, repr=False)
    """Changes each module that the factory returns, to confirm a diagnosis."""
    constant: frozenset[str] = field(default=frozenset(), repr=False)
    """Inputs that are given no gradient, though the case does not declare them constant."""
    fills: bool = field(default=False, repr=False)
    """The module reads fresh memory, which is filled so that each run gives the same."""
    thorough: bool = field(default=False, repr=False)
    """Under `--slow`, a check that varies its case goes further."""
    known: tuple[Known, ...] = field(default=(), repr=False)
    tried: set[object] = field(default_factory=set, repr=False, compare=False)
    """The conditions that the cell's cases have met so far."""

    def build(self, variant: int = 0) -> nn.Module:
        """A new module on the device, in the dtype and mode. Another variant has other weights."""
        args, kwargs = self.arguments()
        module = self._construct(args, kwargs, variant)
        if modules.has_lazy_tensors(module):
            dtype = torch.complex64 if self.dtype.is_complex else torch.float32
            start = replace(self, device=CPU, dtype=dtype)
            inputs = start.inputs()
            self._seed(_WEIGHTS, variant)
            module.eval()
            with torch.no_grad():
                self.method_of(start.move(module))(*inputs.args, **inputs.kwargs)
        if self.case.perturb:
            modules.perturb(module, [*args, *kwargs.values()])
        self.set_mode(module)
        if self.dtype.is_complex:
            self._make_complex(module)
        elif self.rounded_to:
            modules.convert(module, CPU, self.rounded_to)
        if self.weight_values:
            for parameter in module.parameters():
                parameter.data = self.weight_values(parameter.data)
        return self.move(module)

    def inputs(self) -> Inputs:
        """New copies of the inputs, on the device and in the dtype, as `.args` and `.kwargs`."""
        verbatim = self.drawn.verbatim
        return self.drawn.inputs.map(lambda t: t.clone() if id(t) in verbatim else self.place(t))

    def call(self, module: nn.Module, inputs: Inputs | None = None, variant: int = 0) -> Any:
        """Call the case's method. A random module draws the same noise for the same variant."""
        inputs = inputs or self.inputs()
        in_eval = self.device.type == "cuda" and needs_backward_in_eval(module)
        noise = self.noise.call() if self.noise else contextlib.nullcontext()
        with self.on_device():
            self._seed(_CALL, variant)
            if self.is_on_backend:
                activation.seed(self.backend, self._stream(_CALL, variant))
            with without_cudnn(in_eval), noise:
                return self.method_of(module)(*inputs.args, **inputs.kwargs)

    def on_device(self) -> contextlib.AbstractContextManager[None]:
        """Around a call or a backward: what a declared backend's table asks for."""
        backend = self.backend
        is_plain = not (backend.context or backend.step or backend.lacks)
        return self._filling() if is_plain else self._as_declared()

    def _filling(self) -> contextlib.AbstractContextManager[Any]:
        return Filled() if self.fills else contextlib.nullcontext()

    @contextlib.contextmanager
    def _as_declared(self) -> Iterator[None]:
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.has("autograd")):
            if not self.is_on_backend:
                yield
                return
            with activation.activated(self.backend), activation.clearing_errors(self.backend):
                yield
                activation.step(self.backend)

    def has(self, feature: str) -> bool:
        """Whether the backend does not declare that it lacks it."""
        return feature not in self.backend.lacks

    @property
    def is_on_backend(self) -> bool:
        """False for a run on the CPU that the backend's is held against."""
        return not self.rounded_to and (self.device != CPU or self.backend.device == "cpu")

    def excuse(self, reason: str) -> None:
        """Have the result say that a rule let a miss pass."""
        self.remarks.append(Excuse(reason))

    def leave_out(self, reason: str) -> None:
        """Have the result say that a part of the promise was not checked."""
        self.remarks.append(Unchecked(reason))

    def method_of(self, module: nn.Module) -> Any:
        return module if self.case.method == "forward" else getattr(module, self.case.method)

    def construct(self, variant: int = 0, on: torch.device = CPU, **more: Any) -> nn.Module:
        """What the factory returns, untouched. Tensors among its arguments lie `on` a device."""
        args, kwargs = self.arguments(on)
        return self._construct(args, kwargs | more, variant, on)

    def _construct(
        self, args: list[Any], kwargs: dict[str, Any], variant: int, on: torch.device = CPU
    ) -> nn.Module:
        self._seed(_WEIGHTS, variant)
        is_there = on.type == self.backend.device
        there = activation.activated(self.backend) if is_there else contextlib.nullcontext()
        with there, self._filling():
            module = self.case.factory(*args, **kwargs)
        if not isinstance(module, nn.Module):
            raise Fault(
                f"The factory returned a {type(module).__name__}, which is no nn.Module.",
                "Give Case a module class, or a function that returns a new module. "
                "To check a function itself, write Case.of(function, inputs=[...]).",
                cause="factory",
            )
        if self.alter:
            self.alter(module)
        if variant and module_behind(self.case.factory) is not None:
            modules.shift_weights(module)
        return module

    def arguments(self, on: torch.device = CPU) -> tuple[list[Any], dict[str, Any]]:
        def realise(value: Any) -> Any:
            if isinstance(value, int | float | str | None):
                return value
            if isinstance(value, Case):
                nested = replace(self, case=value, seed=self.seed + 1).construct(on=on)
                modules.convert(nested, on, self.precision)
                return nested
            if isinstance(value, nn.Module):
                twin = copy.deepcopy(value)
                modules.convert(twin, on, self.precision)
                return twin
            if isinstance(value, Verbatim):
                return value.value
            if isinstance(value, Constant):
                return realise(value.spec)
            if isinstance(value, Maker):
                with CPU:
                    made = make(value.make, self.dtype.is_complex)
                return realise(made)
            if isinstance(value, Tensor):
                tensor = value.detach().to(on, like(self.precision, value), copy=True)
                is_parameter = isinstance(value, nn.Parameter)
                return nn.Parameter(tensor, value.requires_grad) if is_parameter else tensor
            if isinstance(value, tuple | list | dict):
                parts = value.items() if isinstance(value, Mapping) else enumerate(value)
                return trees.rebuild(value, {key: realise(part) for key, part in parts})
            return value

        self._seed(_ARGUMENTS)
        args = [realise(value) for value in self.case.args]
        return args, {name: realise(value) for name, value in self.case.kwargs.items()}

    def move(self, module: nn.Module) -> nn.Module:
        """Bring a module to the device and dtype, in place."""
        modules.convert(module, self.device, self.dtype)
        if self.carried:
            unregistered.carry_along(module, self.carried, self.device, self.dtype)
        return module

    def set_mode(self, module: nn.Module) -> nn.Module:
        module.train(self.mode == "train")  # An overridden train() may return nothing.
        return module

    def place(self, tensor: Tensor) -> Tensor:
        """A copy on the device and, if it is floating, in the dtype."""
        if self.rounded_to:
            tensor = tensor.to(like(self.rounded_to, tensor))
        return tensor.detach().to(self.device, like(self.dtype, tensor), copy=True)

    def output_gradient(self, index: int, output: Tensor) -> Tensor:
        """The gradient to send back into an output: the same values on any device, in any dtype."""
        noise = _noise(self._stream(_GRADIENTS, index), output.shape, like(torch.float32, output))
        noise = self.gradient_values(noise) if self.gradient_values else noise
        noise = noise if self.only_output in (None, index) else torch.zeros_like(noise)
        return noise.to(like(self.precision, noise)).to(output.device, output.dtype, copy=True)

    def generator(self, purpose: int) -> torch.Generator:
        """For what a variation draws."""
        return torch.Generator().manual_seed(self._stream(_VARIATIONS, 2 * purpose + self.draw))

    def widened(self, dtype: torch.dtype = torch.float64) -> "Trial":
        """The same values on the CPU, computed with in a wider dtype."""
        wide = dtype.to_complex() if self.dtype.is_complex else dtype
        return self.but(device=CPU, dtype=wide, rounded_to=self.precision)

    def but(self, **changes: Any) -> "Trial":
        """Some fields changed, and the inputs kept."""
        twin = replace(self, **changes)
        vars(twin)["drawn"] = self.drawn
        return twin

    def once(self, name: str, make: Callable[[], _Kept]) -> _Kept:
        """What `make` gave the first time that this very trial was asked."""
        kept: dict[str, _Kept] = vars(self).setdefault("kept", {})
        if name not in kept:
            kept[name] = make()
        return kept[name]

    def with_each_input(self, change: Callable[[str, Tensor], Tensor]) -> "Trial":
        """The same trial with each drawn tensor changed. `change` is told its name."""
        inputs = self.drawn.inputs.map_named(change)
        old, new = self.drawn.inputs.tensors(), inputs.tensors()
        varying = {name: new[name] for name in self.drawn.varying}
        verbatim = frozenset(id(new[n]) for n, t in old.items() if id(t) in self.drawn.verbatim)
        twin = replace(self)
        vars(twin)["drawn"] = Drawn(inputs, varying, verbatim, self.drawn.gaussian)
        return twin

    @property
    def declared(self) -> Case:
        return self.with_dims or self.case

    @cached_property
    def is_torchs_class(self) -> bool:
        return type(self.construct()).__module__.startswith("torch.")

    @property
    def is_pinned_to_torch(self) -> bool:
        """It is a class of torch's, with a reference. Nothing in it is anyone else's choice."""
        return bool(self.case.reference) and self.is_torchs_class

    @cached_property
    def labels(self) -> dict[str, str]:
        """What the module calls each input tensor: its parameter, or its field in an object."""
        inputs, case = self.drawn.inputs, self.case
        given = factories.name_inputs(case, inputs.args, inputs.kwargs)
        if len(given) < len(inputs.args) + len(inputs.kwargs):
            with contextlib.suppress(Exception):  # A function builds it, and hides its class.
                case = replace(case, factory=type(self.construct()))
                given = factories.name_inputs(case, inputs.args, inputs.kwargs)
        paths = {id(tensor): path for path, tensor in reversed(trees.tensors_in(given).items())}
        return {
            name: paths.get(id(tensor), name).rpartition(".")[2].lower()
            for name, tensor in inputs.tensors().items()
        }

    @property
    def precision(self) -> torch.dtype:
        return self.rounded_to or self.dtype

    @cached_property
    def drawn(self) -> Drawn:
        self._seed(_INPUTS, self.draw)
        drawn = draw_inputs(self.case, self.dtype.is_complex)
        varying = {name: x for name, x in drawn.varying.items() if name not in self.constant}
        return replace(drawn, varying=varying)

    @cached_property
    def is_random(self) -> bool:
        """Whether a call draws random numbers."""
        return self.draws_noise(self.build())

    @torch.no_grad()
    def draws_noise(self, module: nn.Module) -> bool:
        if self.device != CPU and not has_own_stream(self.device):
            twin = self.widened(torch.float32)
            return twin.draws_noise(twin.build())
        inputs, before = self.inputs(), generator_states(self.device)
        with self.on_device():
            self.method_of(module)(*inputs.args, **inputs.kwargs)
        return generator_states(self.device) != before

    @torch.no_grad()
    def _make_complex(self, module: nn.Module) -> None:
        modules.convert(module, CPU, self.precision)
        for parameter in module.parameters():
            if is_inexact(parameter) and self.case.perturb:
                parameter.add_(0.3j * torch.randn(parameter.shape))

    def _seed(self, stream: int, variant: int = 0) -> None:
        seed_all(self._stream(stream, variant), self.device)

    def _stream(self, stream: int, variant: int) -> int:
        return (self.seed * 1_000_003 + variant * 8 + stream) % 2**32


@lru_cache(maxsize=4)
def _noise(seed: int, shape: torch.Size, dtype: torch.dtype) -> Tensor:
    """Both sides of a comparison ask for it."""
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed))
