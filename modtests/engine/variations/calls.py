"""Ways to call a module: with few gradients wanted, or after other calls."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from modtests.case import MODES
from modtests.engine.building import modules
from modtests.engine.trials import runs
from modtests.engine.trials.trial import Trial
from modtests.engine.variations.conditions import Inapplicable
from modtests.engine.variations.sizes import free_sizes

TWICE, AGAIN, AFTER_EVAL, RESUMED = "twice", "again", "after eval", "resumed"
AFTER_LARGER, AFTER_SMALLER = "after a larger ", "after a smaller "
BACKWARD_TWICE, FROM = "backward twice", "backward from "
_NONE, _ONLY, _ALL_BUT = "no gradients", "only ", "all but "


def calls_for(trial: Trial) -> Iterator[str]:
    inputs, weights = list(trial.drawn.varying), list(modules.trainable(trial.build()))
    if not trial.has("autograd"):
        inputs = weights = []
    if inputs and weights:
        yield from (f"{_ONLY}inputs", f"{_ONLY}weights")
    if inputs or weights:
        yield from (_NONE, TWICE, BACKWARD_TWICE)
        ends = _ends(trial)
        yield from (FROM + name for name in list(ends)[-3:] if len(ends) > 1)
    for name, free in free_sizes(trial.declared).items():
        if not free.is_argument and free.low < free.high:
            yield from (AFTER_LARGER + name, AFTER_SMALLER + name)
    if set(trial.case.modes or MODES) == set(MODES) and not trial.case.random_in_eval:
        yield AFTER_EVAL
    if trial.mode == "train":
        yield RESUMED


def single_gradients(trial: Trial) -> list[str]:
    """Calls in which one tensor alone wants a gradient, or wants none."""
    kinds = (list(trial.drawn.varying), list(modules.trainable(trial.build())))
    names = [name for kind in kinds if len(kind) > 1 for name in kind]
    words = (_ONLY, _ALL_BUT) if trial.has("autograd") else ()
    return [word + name for word in words for name in names]


def only_output(trial: Trial, call: str) -> int | None:
    """The place of the output that backward starts from, if it leaves the others out."""
    return _ends(trial)[call.removeprefix(FROM)] if call.startswith(FROM) else None


def _ends(trial: Trial) -> dict[str, int]:
    outputs = runs.plain(trial).outputs
    names = {id(output): name for name, output in outputs.items()}
    return {names[id(end)]: place for place, end in runs.differentiable(outputs).items()}


def is_about_gradients(call: str) -> bool:
    return call.startswith((_NONE, _ONLY, _ALL_BUT, BACKWARD_TWICE, FROM))


def has_history(call: str) -> bool:
    """Whether other calls come first."""
    return bool(call) and call != TWICE and not is_about_gradients(call)


def wants_gradient(call: str, name: str, is_input: bool) -> bool:
    if call.startswith(_ONLY):
        return call.removeprefix(_ONLY) in (name, "inputs" if is_input else "weights")
    return call != _NONE and call != _ALL_BUT + name


def earlier_sizes(trial: Trial, call: str, sizes: dict[str, int]) -> dict[str, int]:
    """The sizes of the call that comes before."""
    if not call.startswith((AFTER_LARGER, AFTER_SMALLER)):
        return sizes
    free = free_sizes(trial.declared)[call.split(" ", 3)[3]]
    now = sizes.get(free.name, free.own)
    before = free.near(2 * now + 1 if call.startswith(AFTER_LARGER) else now // 2)
    if before == now:
        raise Inapplicable
    return sizes | {free.name: before}


def with_history(
    trial: Trial, call: str, build: Callable[[int], nn.Module], earlier: Callable[[], Trial]
) -> tuple[nn.Module, Callable[[], nn.Module]]:
    """A module after the calls that come first, and how to get one that should act just like it."""
    module = build(0)
    if call == AFTER_EVAL:
        evaluation = trial.but(mode="eval")
        runs.outputs_of(evaluation, evaluation.set_mode(module))
        return _trained(trial, module), lambda: _trained(trial, trial.build())
    if call == RESUMED:
        runs.run(earlier(), module)
        resumed = build(1)
        resumed.load_state_dict(_saved(trial, module))
        return resumed, lambda: module
    if call == AGAIN or call.startswith((AFTER_LARGER, AFTER_SMALLER)):
        first = earlier()
        if modules.has_lazy_tensors(trial.construct()) and _shapes(first) != _shapes(trial):
            raise Inapplicable  # A lazy module is built for the sizes of its first call.
        runs.run(first, module)
        state = _saved(trial, module) if not trial.case.reference else {}
        return module, lambda: _loaded(trial.build(), state)
    return module, trial.build


def _saved(trial: Trial, module: nn.Module) -> dict[str, Any]:
    state = module.state_dict()
    if trial.has("pickle"):  # deepcopy goes through the same protocol.
        return copy.deepcopy(state)
    state.update({name: t.clone() for name, t in state.items() if isinstance(t, Tensor)})
    return state


def _trained(trial: Trial, module: nn.Module) -> nn.Module:
    """Before a call in eval, one in training, so that what the first call kept is out of date."""
    if trial.mode == "eval":
        training = replace(trial, mode="train")
        runs.outputs_of(trial.but(mode="train"), training.set_mode(module))
    return trial.set_mode(module)


def _shapes(trial: Trial) -> list[object]:
    return [tensor.shape for tensor in modules.tensors_of(trial.build()).values()]


def _loaded(module: nn.Module, state: dict[str, object]) -> nn.Module:
    """A saved cache may have grown, and is then left to be computed again."""
    own = module.state_dict()
    fitting = {
        name: value
        for name, value in state.items()
        if not isinstance(value, Tensor) or value.shape == getattr(own.get(name), "shape", None)
    }
    module.load_state_dict(fitting, strict=False)
    return module
