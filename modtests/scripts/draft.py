"""The steps of a script: inputs, the module, the calls that come first, the call, and backward."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from modtests.case import Case
from modtests.engine.building import modules, trees
from modtests.engine.building.draws import is_inexact, like
from modtests.engine.building.factories import name_inputs
from modtests.engine.trials.domains import unbounded
from modtests.engine.trials.trial import Trial
from modtests.engine.variations import calls, layouts, passes
from modtests.engine.variations.conditions import (
    CALL,
    GRADIENTS,
    VALUES,
    WEIGHTS,
    Variation,
    sizes_in,
)
from modtests.engine.variations.sizes import free_sizes, resized
from modtests.scripts import tensors, tools
from modtests.scripts.source import Source
from modtests.subjects import function_behind, module_behind

NO_GRAD = "under no_grad"
EXTREMES = {"zeros": "{0}.zero_()", "negative": "{0} = -{0}.abs()"}
EXTREMES["scaled"] = "{0} *= 512 / {0}.abs().max()"
"""A call and some values that only the checks without variations have."""

_CASTS = {torch.float32: "", torch.float64: ".double()", torch.float16: ".half()"}
_TAKEN = (
    *("module", "twin", "output", "expected", "grad", "before", "program", "shapes"),
    *("copy", "torch", "nn", "F", "checkpoint"),
)


@dataclass
class Draft:
    """Each method gives lines. Their variables are `module`, `twin`, `output` and the inputs."""

    base: Trial
    variation: Variation
    seed: int = 0
    full: bool = False
    """It takes the steps of a check that few faults need, at the cost of more lines."""
    guarded: bool = False
    """What has a layout lies just as in the check, in a variable of NaN that `memories` names."""
    tool: str = ""
    """The check whose tool the module is called through, as one of `tools.TOOLS`."""
    ends: dict[str, Tensor] = field(default_factory=dict)
    """The outputs that take a gradient, by what follows `output` in their expression."""
    only_end: str | None = None
    """The one of them that backward starts from. A twin sends zeros into the others."""
    memories: dict[str, tuple[str, int]] = field(default_factory=dict)
    passed: dict[str, str] = field(default_factory=dict)
    """The variable that the module got for each input, and for each end."""

    def __post_init__(self) -> None:
        self.source = Source()
        self.call, self.values = (str(self.variation.get(key, "")) for key in (CALL, VALUES))
        self.trial = resized(self.base, sizes_in(self.variation))
        self.hoisted: dict[int | str, str] = {}
        self._arguments: list[str] = []
        self._factory = self._constructor(self.trial)

    def start(self, twin: str | None = None) -> Iterator[str]:
        """All that is random, and then the calls that come first. `twin` is the twin's cast."""
        if self.trial.backend.imports:
            yield f"import {self.trial.backend.imports}  # It adds the device."
        yield f"torch.manual_seed({self.seed})"
        if self.trial.device.type == "cuda" and self.trial.dtype.to_real() == torch.float32:
            yield "torch.backends.cudnn.allow_tf32 = False"
        yield from self._inputs(sizes_in(self.variation))
        if (self.has_history and self.call != calls.AFTER_EVAL) or self.call == calls.TWICE:
            sizes = calls.earlier_sizes(self.base, self.call, sizes_in(self.variation))
            yield from self._inputs(sizes, "_other")
        elif self._free_places:
            yield from self._inputs({}, "_other")
        for name, (path, end) in zip(self.gradients, self.ends.items(), strict=True):
            made = tensors.gaussian(end.shape, tensors.placing(end.dtype, end.device))
            yield f"{name} = {made}{'.zero_()' * (self.only_end not in (None, path))}"
            if layouts.EXPANDED in (layout := str(self.variation.get(GRADIENTS))):
                yield from _assigned(name, tensors.laid_out(name, end, layout))
        yield from self._arguments
        yield from self._build()
        if twin is not None and self.call != calls.RESUMED:
            yield f"twin = copy.deepcopy(module){twin}"
        yield from self._weights(twin is not None)
        yield from self._history(twin is not None)
        for name, _ in (
            self._model.named_parameters() if calls.is_about_gradients(self.call) else ()
        ):
            if not calls.wants_gradient(self.call, name, is_input=False):
                yield f"{self.member('module', name)}.requires_grad_(False)"

    def forward(self, second_call: bool = True) -> Iterator[str]:
        for name, tensor in self._drawn.items():
            x, layout = self.variables[name], passes.layout_of(self.variation, name)
            wanted = calls.wants_gradient(self.call, name, is_input=True) and self.call != NO_GRAD
            wanted &= self.tool not in tools.WITHOUT_GRADIENTS
            if name in self.trial.drawn.varying and wanted:
                yield f"{x}.requires_grad_()"
            yield from self._lay(name, x, tensor, layout, copied=self._is_copied)
        yield from self.seeded()
        if self.tool:
            is_bare = isinstance(self.trial.call(self.trial.build()), Tensor)
            parts = *self._call_parts("module", self.passed), [*self.variables.values()]
            yield from tools.spelled(self.tool, self.source, *parts, is_bare, self._exported())
            return
        call = f"output = {self.called('module', self.passed)}"
        yield f"with torch.no_grad():\n    {call}" if self.call == NO_GRAD else call
        if self.call == calls.TWICE and second_call:
            yield self.called("module", suffix="_other")

    def backward(self) -> Iterator[str]:
        for name, end in zip(self.gradients, self.ends.values(), strict=True):
            yield from self._lay(name, name, end, str(self.variation.get(GRADIENTS, "")))
        given = dict(zip(self.ends, map(self.passed.__getitem__, self.gradients), strict=True))
        if self.only_end is not None:
            yield f"output{self.only_end}.backward({given[self.only_end]})"
            return
        line = self._sent_back("output", [*given.values()])
        if self.call == calls.BACKWARD_TWICE:
            yield f"{line[:-1]}, retain_graph=True)"
            leaves = (f"{self.variables[name]}.grad" for name in self.trial.drawn.varying)
            yield "\n".join(["module.zero_grad()", *(f"{leaf} = None" for leaf in leaves)])
        yield line

    def twins_call(self, cast: str, backward: bool) -> Iterator[str]:
        """Dense tensors, of which all that can take a gradient want one."""
        dense = ".contiguous()" * (layouts.EXPANDED in str(self.variation.values()))
        for name, tensor in self._drawn.items():
            x = self.variables[name]
            own = cast if is_inexact(tensor) else ".cpu()" * ("cpu" in cast)
            wants = ".requires_grad_()" * (name in self.trial.drawn.varying)
            yield f"{x}_twin = {x}.detach(){dense}{own}{wants}"
        yield from self.seeded()
        yield f"expected = {self.called('twin', suffix='_twin')}"
        if backward:
            yield self._sent_back("expected", [name + dense + cast for name in self.gradients])

    def called(self, owner: str, given: Mapping[str, str] = {}, suffix: str = "") -> str:
        return self.source.call(*self._call_parts(owner, given, suffix))

    def _call_parts(
        self, owner: str, given: Mapping[str, str], suffix: str = ""
    ) -> tuple[str, list[str], dict[str, str]]:
        copy = ".clone()" * self._is_copied
        names = {
            id(t): given.get(n, self.variables[n] + suffix + copy) for n, t in self._drawn.items()
        }
        inputs, method = self.trial.drawn.inputs, self.trial.case.method
        if suffix == "_other":  # What is no tensor may follow a size too.
            inputs = self._other.drawn.inputs
            names = {id(t): self.variables[n] + suffix + copy for n, t in inputs.tensors().items()}
        args = [self.source.write(each, names) for each in inputs.args]
        kwargs = {key: self.source.write(each, names) for key, each in inputs.kwargs.items()}
        return owner + f".{method}" * (method != "forward"), args, kwargs

    def seeded(self) -> list[str]:
        return [f"torch.manual_seed({self.seed + 1})"] * self.is_random

    def member(self, owner: str, name: str) -> str:
        """A parameter or a buffer."""
        if all(part.isidentifier() for part in name.split(".")):
            return f"{owner}.{name}"
        is_parameter = isinstance(modules.tensors_of(self._model)[name], nn.Parameter)
        return f"{owner}.get_{'parameter' if is_parameter else 'buffer'}({name!r})"

    @property
    def gradients(self) -> list[str]:
        return (
            [f"grad{index}" for index in range(len(self.ends))] if len(self.ends) != 1 else ["grad"]
        )

    @property
    def has_history(self) -> bool:
        return self.call != NO_GRAD and calls.has_history(self.call)

    @cached_property
    def is_random(self) -> bool:
        with contextlib.suppress(Exception):
            return self.base.is_random
        return False

    @cached_property
    def variables(self) -> dict[str, str]:
        """Each input is named after its parameter."""
        case, inputs = self.trial.case, self.trial.drawn.inputs
        named = name_inputs(case, inputs.args, inputs.kwargs)
        words = {id(t): word for word, t in named.items() if word.isidentifier()}
        found: dict[str, str] = {}
        for name, tensor in self._drawn.items():
            word = words.get(id(tensor), "x")
            word = "x" if word == "input" or word in _TAKEN else word
            taken = (*found.values(), *self.source.names, *self.hoisted.values())
            options = (word, *(f"{word}{n}" for n in range(2, len(taken) + 3)))
            found[name] = next(each for each in options if each not in taken)
        return found

    @cached_property
    def _drawn(self) -> dict[str, Tensor]:
        return self.trial.drawn.inputs.tensors()

    @cached_property
    def _free_places(self) -> list[tuple[str, int]]:
        """Where the inputs have another size than those with which the program is exported."""
        if self.tool not in tools.WITHOUT_GRADIENTS:
            return []
        varied = (free_sizes(self.base.declared)[name] for name in sizes_in(self.variation))
        return [place for free in varied if not free.is_argument for place in free.places]

    def _exported(self) -> tuple[str, list[str]] | None:
        axes: dict[str, list[int]] = {}
        for name, axis in self._free_places:
            axes.setdefault(f"{self.variables[name]}_other", []).append(axis)
        if not axes:
            return None
        parts = self._call_parts("module", {}, "_other")
        return tools.export(self.source, *parts, dynamic_shapes="shapes"), tools.free_shapes(axes)

    @cached_property
    def _other(self) -> Trial:
        if self._free_places:
            return self.base
        sizes = calls.earlier_sizes(self.base, self.call, sizes_in(self.variation))
        return resized(self.base, sizes)

    @cached_property
    def _model(self) -> nn.Module:
        return self.trial.build()

    @cached_property
    def _is_copied(self) -> bool:
        """Whether the module writes into its inputs, and so must get copies."""
        inputs = self.base.inputs()
        with contextlib.suppress(Exception), torch.no_grad():
            self.base.call(self.base.build(), inputs)
        before, after = self.base.inputs().tensors(), inputs.tensors()
        return not all(modules.identical(before[name], after[name]) for name in before)

    def _constructor(self, trial: Trial, nested: bool = False) -> str:
        """A tensor among the arguments gets a variable, so that a reference can be given it."""

        def write(spec: Any, value: Any, key: int | str | None = None) -> str:
            if isinstance(spec, Case):
                return self._constructor(replace(trial, case=spec, seed=trial.seed + 1), True)
            if isinstance(value, Tensor) and key is not None and not nested:
                name = self.hoisted[key] = (
                    f"argument{key}" if isinstance(key, int) else f"the_{key}"
                )
                made = tensors.recipe(value, tensors.placing(value.dtype, value.device))
                is_parameter = isinstance(value, nn.Parameter)
                self._arguments.append(
                    f"{name} = {f'nn.Parameter({made})' if is_parameter else made}"
                )
                return name
            specs, parts = (dict(trees.children(each) or ()) for each in (spec, value))
            inner = {
                id(parts[k]): write(s, parts[k]) for k, s in specs.items() if isinstance(s, Case)
            }
            return self.source.write(value, inner)

        case, (args, kwargs) = trial.case, trial.arguments()
        if (function := function_behind(case.factory)) is not None:
            return self.source.as_module(function)
        if (built := module_behind(case.factory)) is not None:
            return self.source.write(built)
        return self.source.call(
            self.source.write(case.factory),
            [write(case.args[at], value, at) for at, value in enumerate(args)],
            {key: write(case.kwargs[key], value, key) for key, value in kwargs.items()},
        )

    def _inputs(self, sizes: dict[str, int], suffix: str = "") -> Iterator[str]:
        trial, free = resized(self.base, sizes), free_sizes(self.base.declared) if sizes else {}
        grown = [
            free[name] for name, n in sizes.items() if not free[name].dim and n > free[name].own
        ]
        few = resized(self.base, {k: n for k, n in sizes.items() if free[k] not in grown}).drawn
        variation = {} if suffix else dict(self.variation)
        extreme = EXTREMES.get(self.values) and variation.pop(VALUES, None)
        valued = {key: value for key, value in variation.items() if key in (*sizes, VALUES)}
        changed, repeated = (
            passes.varied(self.base, sizes | each).drawn.inputs.tensors()
            for each in (valued, variation)
        )
        for name, tensor in trial.drawn.inputs.tensors().items():
            x = self.variables[name] + suffix
            placed = tensor if id(tensor) in trial.drawn.verbatim else trial.place(tensor)
            where = tensors.placing(placed.dtype, placed.device)
            if name in trial.drawn.gaussian:
                yield f"{x} = {tensors.gaussian(tensor.shape, where)}"
            else:
                yield f"{x} = {tensors.recipe(few.inputs.tensors()[name], where)}"
                for batch in (each for each in grown if name in dict(each.places)):
                    on = tensors.placing(torch.int64, placed.device)
                    order = f"torch.arange({sizes[batch.name]}{on}) % {batch.own}"
                    yield f"{x} = {x}.index_select({dict(batch.places)[name]}, {order})"
            if extreme and name in unbounded(self.base.declared):
                yield EXTREMES[self.values].format(x)
            elif VALUES in variation:
                yield from tensors.changes(x, self.values, tensor, changed[name])
            layout = passes.layout_of(variation, name)
            dims = layouts.expanded_dims(layout, tensor)
            if dims and modules.identical(
                layouts.constant_along(repeated[name], dims), repeated[name]
            ):
                yield f"{x} = {tensors.laid_out(x, tensor, layout)}"

    def _build(self) -> Iterator[str]:
        trial = self.trial
        cast = _CASTS.get(trial.dtype, f".to({trial.dtype})")
        made = trial.construct() if self.full else nn.Module()
        if any(like(torch.float32, t) != t.dtype for t in modules.tensors_of(made).values()):
            cast = cast or ".float()"
        cast += f'.to("{trial.device}")' * (trial.device.type != "cpu")
        yield f"module = {self._factory}{cast}"
        with contextlib.suppress(Exception):  # The fault may lie in the constructor.
            if modules.has_lazy_tensors(trial.construct()):
                yield f"with torch.no_grad():\n    {self.called('module.eval()')}\nmodule.train()"
        if self.full and trial.case.perturb:
            before = {name: t.clone() for name, t in _made(made).items()}
            modules.perturb(made)
            moved = [n for n, t in _made(made).items() if not modules.identical(t, before[n])]
            yield from self._for_each(moved, "nn.init.uniform_({0}, 0.1, 0.5)")
        if trial.mode == "eval" or not made.training:
            yield f"module.{trial.mode}()"

    def _weights(self, has_twin: bool) -> Iterator[str]:
        layout = str(self.variation.get(WEIGHTS, ""))
        alike: dict[str, list[str]] = {}
        for name, tensor in modules.tensors_of(self._model).items() if layout else ():
            if self.guarded and layouts.EXPANDED not in layout:
                x = self.member("module", name)
                yield from self._lay(name, f"{x}.data", tensor, layout, target=f"{x}.data")
            elif layouts.EXPANDED not in layout or isinstance(tensor, nn.Parameter):
                alike.setdefault(tensors.laid_out("{0}", tensor, layout), []).append(name)
        for laid, names in alike.items():
            yield from self._for_each(names * (laid != "{0}"), f"{{0}}.data = {laid}")
        if has_twin and layouts.EXPANDED in layout and self.call != calls.RESUMED:
            yield "twin.load_state_dict(module.state_dict())"

    def _history(self, has_twin: bool) -> Iterator[str]:
        if self.call == calls.AFTER_EVAL:
            steps = [("module", "eval")]
            if self.trial.mode == "eval":
                steps += [(owner, "train") for owner in ["module"] + ["twin"] * has_twin]
            yield "with torch.no_grad():"
            for owner, mode in steps:
                lines = (f"{owner}.{mode}()", *self.seeded(), self.called(owner))
                yield from (f"    {line}" for line in lines)
            yield from dict.fromkeys(f"{owner}.{self.trial.mode}()" for owner, _ in steps)
        elif self.has_history:
            first = self.called("module", suffix="_other")
            if self.full and self.ends:
                yield f"{first}{next(iter(self.ends))}.sum().abs().backward()\nmodule.zero_grad()"
            else:
                yield first
            if self.call == calls.RESUMED:
                yield "twin = module  # It goes on training, and a new module resumes from it."
                yield from self._build()
                yield "module.load_state_dict(copy.deepcopy(twin.state_dict()))"
            elif has_twin:
                yield "twin.load_state_dict(module.state_dict())"

    def _lay(
        self, name: str, x: str, tensor: Tensor, layout: str, copied: bool = False, target: str = ""
    ) -> Iterator[str]:
        """Stride 0 is given at the start, since it changes the values."""
        laid = x if layouts.EXPANDED in layout else tensors.laid_out(x, tensor, layout)
        if self.guarded and laid != x and tensor.is_floating_point():
            memory = re.sub(r"\W+", "_", x) + "_memory"
            fill, laid = tensors.amid_guards(x, memory, tensor, layout)
            self.memories[name] = memory, tensor.numel()
            yield fill
        laid = f"{x}.clone()" if copied and laid == x else laid
        self.passed[name] = target or (x if laid == x else f"{x}_passed")
        yield from _assigned(self.passed[name], laid)

    def _for_each(self, names: list[str], statement: str) -> Iterator[str]:
        members = [self.member("module", name) for name in names]
        if len(members) > 1:
            yield f"for weight in ({', '.join(members)}):\n    {statement.format('weight')}"
        else:
            yield from map(statement.format, members)

    def _sent_back(self, output: str, gradients: list[str]) -> str:
        ends = [output + path for path in self.ends]
        if len(ends) == 1:
            return f"{ends[0]}.backward({gradients[0]})"
        return f"torch.autograd.backward([{', '.join(ends)}], [{', '.join(gradients)}])"


def _made(module: nn.Module) -> dict[str, Tensor]:
    return {} if modules.has_lazy_tensors(module) else modules.tensors_of(module)


def _assigned(variable: str, value: str) -> list[str]:
    return [f"{variable} = {value}"] * (variable != value)
