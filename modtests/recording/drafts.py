"""From recorded calls to the source of cases, each of which has been seen to run."""

import ast
import contextlib
import hashlib
import io
import logging
import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from modtests.case import MODES, Case, Mode, is_shape, usual_dtype
from modtests.engine.building import modules, trees
from modtests.engine.trials.randomness import isolated
from modtests.engine.trials.trial import Trial
from modtests.recording.calls import Call, Recorder, Seen, sketch
from modtests.recording.classes import never_ran
from modtests.recording.entries import PER_CLASS, Entry, Omission, Recording, by_worth, chosen
from modtests.recording.factories import Rebuilder
from modtests.recording.parameters import (
    bound,
    parameters_of,
    positional_names,
    without_defaults,
)
from modtests.recording.snapshots import Frozen, Origin
from modtests.recording.spelling import Speller
from modtests.recording.tensors import Likeness
from modtests.scripts.source import NoScript
from modtests.subjects import fields_for
from modtests_ci.text import clip, one_line

_DATA = re.compile(r"mask|target|label|timestep|^(t|times?|y|y_true|gt|truth)$")
"""The names of floating inputs that nobody wants a gradient for."""
_CACHE = re.compile(r"cache|past|memory|(^|_)(kv|mems?|buffers?|out)($|_)|(?<!hidden_)state$")
"""The names of tensors, lists and dicts that a call may be meant to write into."""

_USUAL, _NEAR, _EXACT = range(3)
"""How closely inputs follow the recorded values. The next is tried if a case does not run."""
_MOST_TEXT = 700
"""Longer ids and masks are drawn, if the case then runs."""


def conclude(recorder: Recorder, unimportable: Collection[str] = ()) -> tuple[Recording, Speller]:
    """The speller can run each entry's code."""
    speller = Speller(recorder.is_live, unimportable)
    entries: list[Entry] = []
    omissions = list(never_ran(recorder.package, recorder.seen))
    with isolated(), _quiet():
        for kind, seen in recorder.seen.items():
            found, problem = _entries(speller, kind, seen)
            entries += found
            omissions += [] if found else [_omission(kind, seen, problem)]
    # A package may hold its own tests, and their helpers are no part of it.
    own = (each for each in omissions if each.module not in unimportable)
    return Recording(tuple(entries), tuple(own)), speller


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """What the modules print when they are tried is no part of the tests' output."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def _omission(kind: type, seen: Seen, problem: str) -> Omission:
    name = kind.__module__, kind.__qualname__
    if not problem and seen.too_large < math.inf:
        return Omission(*name, "too large", int(seen.too_large))
    if reason := problem or seen.error:
        return Omission(*name, "unwritten", reason=_brief(reason))
    return Omission(*name, "never ran")


def _brief(text: str) -> str:
    """On one line, and the same in every run."""
    return clip(one_line(re.sub(r" at 0x[0-9a-f]+", "", text).strip().partition("\n")[0]), 240)


def _entries(speller: Speller, kind: type, seen: Seen) -> tuple[list[Entry], str]:
    """With the first reason for which a call gave none."""
    entries: list[Entry] = []
    settled, problems = set(), []
    for call in by_worth(seen.calls.values()):
        if sum(not each.rank.is_narrowed for each in chosen(entries)) == PER_CLASS:
            break
        if call.use not in settled:
            try:
                entries.append(_Draft(speller, kind, call).entry())
            except NoScript as problem:
                problems.append(str(problem))
            except Exception as error:  # One odd module must not cost all the others.
                problems.append(f"writing it {_outcome(error)}")
            else:
                settled |= set() if entries[-1].rank.is_narrowed else {call.use}
    return chosen(entries), next(iter(problems), "")


@dataclass(frozen=True, slots=True)
class _Choices:
    """What a case has to say beyond the module and the inputs."""

    closeness: int = _USUAL
    written: frozenset[int | str] = frozenset()
    left_out: frozenset[int | str] = frozenset()
    fields: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def saying(self, field: str, note: str) -> "_Choices":
        return replace(self, fields=(*self.fields, field), notes=(*self.notes, _brief(note)))

    def without(self, place: int | str, note: str) -> "_Choices":
        return replace(self, left_out=self.left_out | {place}, notes=(*self.notes, _brief(note)))


class _Draft:
    def __init__(self, speller: Speller, kind: type, call: Call) -> None:
        self._speller, self._kind, self._call = speller, kind, call
        self._method = method = _callee(kind, call.method)
        args = [speller.thaw(each) for each in call.args]
        kwargs = {name: speller.thaw(each) for name, each in call.kwargs.items()}
        args, kwargs = without_defaults(method, args, kwargs)
        self._inputs: dict[int | str, Any] = {**dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]
        self._names = dict(enumerate(positional_names(method)))

    def entry(self) -> Entry:
        """Raises `NoScript` with the reason if there is none."""
        first, rebuilder = self._first_choices(), Rebuilder(self._speller, self._call)
        ladder = [replace(first, closeness=each) for each in (_USUAL, _NEAR, _EXACT)]
        ladder.append(self._without_objects(first))
        problems: dict[str, str] = {}
        for factory in self._factories(rebuilder):
            for choices in ladder:
                if (code := self._code(factory, choices)) not in problems:
                    try:
                        return self._verified(factory, choices)
                    except Exception as error:
                        problems[code] = f"built and called again, it {_outcome(error)}"
        raise NoScript(next(iter([*problems.values(), *rebuilder.problems])))

    def _factories(self, rebuilder: Rebuilder) -> Iterator[tuple[str, ...]]:
        """In this process, a module that was changed is best copied."""
        copy = self._call.copy
        for factory in rebuilder.factories():
            if copy is not None and (factory.edits or not factory.is_initialised):
                yield (self._speller.live(fields_for(copy)["factory"]),)
                copy = None
            yield factory.arguments
        if copy is not None:
            yield (self._speller.live(fields_for(copy)["factory"]),)

    def _first_choices(self) -> _Choices:
        """An optional input that cannot be written is left out."""
        choices = _Choices()
        for place, value in self._inputs.items():
            name = self._name(place)
            try:
                self._input(value, name, _USUAL)
            except NoScript as what:
                if not self._is_optional(place):
                    raise NoScript(f"its input {name} is {what}") from None
                choices = choices.without(place, f"Without {name}, {what}.")
            if isinstance(value, torch.dtype) and value.is_floating_point and not choices.fields:
                choices = choices.saying(f"dtypes=[{value}]", f"Its input {name} names a dtype.")
        return choices

    def _without_objects(self, choices: _Choices) -> _Choices:
        for place, value in self._inputs.items():
            if _is_object(value) and self._is_optional(place) and place not in choices.left_out:
                note = f"Without {self._name(place)}, with a copy of which it does not run."
                choices = choices.without(place, note)
        return choices

    def _is_optional(self, place: int | str) -> bool:
        parameter = parameters_of(self._method).get(self._name(place))
        return parameter.default is None if parameter else isinstance(place, str)

    def _verified(self, factory: tuple[str, ...], choices: _Choices) -> Entry:
        call, case = self._call, self._speller.run(self._code(factory, choices))
        try:
            written = self._written_by(_first_trial(case, call.mode))
        except Exception:
            if call.dtype in (None, torch.float32) or choices.fields:
                raise
            written = self._written_by(Trial(case, dtype=call.dtype, mode=call.mode))
            case = replace(case, dtypes=[call.dtype])
            choices = choices.saying(f"dtypes=[{call.dtype}]", "It does not run in float32.")
        [other] = [mode for mode in MODES if mode != call.mode]
        try:
            self._written_by(replace(_first_trial(case, other), seed=1))
        except Exception as error:
            self._written_by(replace(_first_trial(case, call.mode), seed=1))
            choices = choices.saying(f"modes=[{call.mode!r}]", f"In {other} it {_outcome(error)}")
        code = self._code(factory, replace(choices, written=written))
        return Entry(
            self._kind.__module__,
            self._kind.__qualname__,
            _digest(call.kind),
            frozenset(map(_digest, self._configurations(factory))),
            call.rank._replace(is_narrowed=bool(choices.notes)),
            code,
            self._speller.definitions(code),
            choices.notes,
        )

    def _configurations(self, factory: tuple[str, ...]) -> Iterator[object]:
        """Arguments that differ only inside an object may well build the same module."""
        given = ((self._name(place), value) for place, value in self._inputs.items())
        use = self._call.method, sketch(dict(given), [0])
        yield factory, use
        if isinstance(origin := self._call.parts[""].origin, Origin):
            arguments = (*origin.args, *(value for _, value in origin.kwargs))
            plain = [value for value in arguments if not isinstance(value, Frozen)]
            parts = self._call.parts.items()
            yield (
                plain,
                [(path, x.kind, x.attributes, x.shapes, x.buffers) for path, x in parts],
                use,
            )

    def _written_by(self, trial: Trial) -> frozenset[int | str]:
        """Runs it. Returns the inputs that the call writes into, and looks meant to."""
        before, inputs = trial.inputs(), trial.inputs()
        outputs = trees.tensors_in(trial.call(trial.build(), inputs)).values()
        if not self._call.gave_nan and any(modules.dense(x).isnan().any() for x in outputs):
            raise _GaveNan
        old, new = ({**dict(enumerate(each.args)), **each.kwargs} for each in (before, inputs))
        return frozenset(
            place
            for place, value in old.items()
            if _is_object(value) or _CACHE.search(self._name(place))
            if _differ(value, new[place])
        )

    def _name(self, place: int | str) -> str:
        return place if isinstance(place, str) else self._names.get(place, f"input_{place}")

    def _code(self, factory: tuple[str, ...], choices: _Choices) -> str:
        specs: dict[int | str, str] = {}
        for place, value in self._inputs.items():
            if place in choices.left_out:
                specs |= {} if isinstance(place, str) else {place: "None"}
            elif place in self._call.repeats:
                specs[place] = f"same_as({self._call.repeats[place]})"
            else:
                is_written = place in choices.written
                spec = self._input(value, self._name(place), choices.closeness, is_written)
                specs[place] = f"written({spec})" if is_written else spec
        listed = [spec for place, spec in specs.items() if isinstance(place, int)]
        named = [f"{place!r}: {spec}" for place, spec in specs.items() if isinstance(place, str)]
        fields = [
            *([f"inputs=[{', '.join(listed)}]"] if listed else []),
            *([f"kw_inputs={{{', '.join(named)}}}"] if named else []),
            *([] if self._call.method == "forward" else [f"method={self._call.method!r}"]),
        ]
        return f"Case({', '.join([*factory, *fields, *choices.fields])})"

    def _input(self, value: Any, name: str, closeness: int, is_written: bool = False) -> str:
        speller = self._speller
        if likeness := speller.likeness_of(value):
            is_first = value is next(iter(self._inputs.values()))
            spec, has_gradient = self._tensor(likeness, name, closeness, is_first)
            is_constant = likeness.is_inexact and not (has_gradient or is_written)
            return f"constant({spec})" if is_constant else spec
        if is_shape(value):
            return f"literal({speller.write(value)})"
        if code := speller.nested(value, lambda x: self._input(x, name, closeness, is_written)):
            return code
        if isinstance(value, torch.device):
            raise NoScript("a device, which a case cannot make follow its cell")
        if isinstance(value, Origin) and modules.tensors_of(speller.run(speller.write(value))):
            raise NoScript("a module with weights, which a case cannot make follow its cell")
        code = speller.write(value)
        is_made = isinstance(ast.parse(code, mode="eval").body, ast.Call)
        if is_made and (isinstance(value, Origin) or trees.children(value) is not None):
            return speller.deferred(name, code)
        return f"literal({code})" if callable(value) and not isinstance(value, type) else code

    def _tensor(
        self, like: Likeness, name: str, closeness: int, is_first: bool
    ) -> tuple[str, bool]:
        """With whether it takes a gradient. Ones and zeros mostly stand for any values."""
        is_data = bool(_DATA.search(name)) and not like.has_gradient
        has_levels = like.is_discrete and not (like.is_uniform or like.has_gradient or is_first)
        is_fixed = not like.is_inexact or has_levels or (is_data and like.is_discrete)
        is_fixed |= math.prod(like.shape) < 2 and not like.has_gradient
        is_short = is_fixed and len(like.exact) <= _MOST_TEXT
        if like.exact and (is_short or closeness == _EXACT or (is_fixed and closeness == _NEAR)):
            spec = self._speller.constant(name, like.exact)
        else:
            draw = like.near if closeness or is_fixed else like.usual
            spec = draw.spec or self._speller.deferred(f"draw_{name}", draw.code)
        return spec, not (is_data or is_fixed or like.is_sparse)


class _GaveNan(Exception):
    pass


def _outcome(error: Exception) -> str:
    if isinstance(error, _GaveNan):
        return "gives NaN"
    return f"raises {type(error).__name__}: {error}"


def _first_trial(case: Case, mode: Mode) -> Trial:
    return Trial(case, dtype=usual_dtype(case), mode=mode)


def _callee(kind: type, method: str) -> Any:
    """The method that names the call's arguments."""
    takes_its_own = method == "forward" and positional_names(bound(kind.__call__))
    return bound(kind.__call__ if takes_its_own else getattr(kind, method))


def _is_object(value: object) -> bool:
    return type(value) not in (tuple, list, dict) and trees.children(value) is not None


def _differ(before: object, after: object) -> bool:
    old, new = trees.flatten(before, ""), trees.flatten(after, "")
    tensors = (name for name, leaf in old.items() if isinstance(leaf, Tensor))
    return old.keys() != new.keys() or not all(modules.identical(old[n], new[n]) for n in tensors)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
