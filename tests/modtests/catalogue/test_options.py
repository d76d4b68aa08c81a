"""Every option matters: a module that ignores one is red against the reference that keeps it."""

import inspect
from dataclasses import replace

import pytest
import torch
from torch import nn

from modtests_ci.patterns import matches_name
from tests.modtests.catalogue.helpers import CASES, altered, class_of, failures, running

# These cannot change a value. Ignoring them is caught by another check, which is proved here too.
OTHER_CHECKS = {
    "*.inplace": "check_inplace",
    "*.sparse": "gradient_kind",
    "*._freeze": "gradient_kind",
}

# Nothing can tell whether these were ignored. Some case passes each, to the check that is named.
WITHOUT_EFFECT = {
    "*.*is_causal": "forward",  # A hint that the mask, which is also given, is causal.
    "TransformerEncoder.mask_check": "forward",  # Skips a validation.
    "LinearCrossEntropyLoss.options": "forward",  # Chooses how the same sum is chunked.
    "*ConvTranspose*.padding_mode": "errors",  # Every value but the default is refused.
}

UNCOVERED = {
    "SyncBatchNorm.process_group": "it acts only between several processes, each with a GPU",
    "AlphaDropout.inplace": "torch ignores it, which check_inplace holds as a known failure",
    "FeatureAlphaDropout.inplace": "the same",
}


def defaults(function):
    found = inspect.signature(function).parameters.values()
    return {each.name: each.default for each in found if each.default is not each.empty}


def constructor_options(cls):
    """Apart from device and dtype, which `factory_kwargs` checks wherever a class takes them."""
    options = defaults(nn.RNNBase if issubclass(cls, nn.RNNBase) else cls)
    if cls in (nn.RNN, nn.GRU):
        del options["proj_size"]
    if cls is nn.RNN:
        options["nonlinearity"] = "tanh"
    return {name: value for name, value in options.items() if name not in ("device", "dtype")}


def given(function, args, kwargs):
    """The arguments by name."""
    return dict(zip(positions(function), args, strict=False)) | dict(kwargs)


def positions(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


def without(option, default, function, args, kwargs):
    names = positions(function)
    args = [default if names[i : i + 1] == [option] else value for i, value in enumerate(args)]
    return tuple(args), {name: value for name, value in kwargs.items() if name != option}


class Constructor:
    options = staticmethod(constructor_options)

    @staticmethod
    def arguments(case):
        return given(case.factory, case.args, case.kwargs)

    @staticmethod
    def ignoring(option, default):
        def build(factory, *args, **kwargs):
            args, kwargs = without(option, default, factory, args, kwargs)
            return factory(*args, **kwargs)

        return build


class Forward:
    @staticmethod
    def options(cls):
        return defaults(cls.forward)

    @staticmethod
    def arguments(case):
        return given(case.factory.forward, case.inputs, case.kw_inputs)

    @staticmethod
    def ignoring(option, default):
        def drop(module, args, kwargs):
            return without(option, default, module.forward, args, kwargs)

        def build(factory, *args, **kwargs):
            module = factory(*args, **kwargs)
            module.register_forward_pre_hook(drop, with_kwargs=True)
            return module

        return build


OPTIONS = {
    f"{name}.{option}": (name, kind, option, default)
    for name in CASES
    for kind in (Constructor, Forward)
    for option, default in kind.options(class_of(name)).items()
}


def listed(table, label):
    return next((value for pattern, value in table.items() if matches_name(pattern, label)), None)


def is_set(case, kind, option, default):
    value = kind.arguments(case).get(option, default)
    return type(value) is not type(default) or value != default


def is_caught(case, kind, option, default, check):
    dtype = torch.float32 if torch.float32 in case.dtypes else case.dtypes[0]
    if not failures(altered(case, kind.ignoring(option, default)), dtype, check):
        return False
    # The red must come from the option, and not from the means of dropping it.
    assert not failures(altered(case, kind.ignoring("no_such_option", None)), dtype, check)
    return True


@pytest.mark.parametrize(
    "label", [o for o in OPTIONS if not listed(UNCOVERED, o) and not listed(WITHOUT_EFFECT, o)]
)
@pytest.mark.slow
def test_ignoring_an_option_is_caught(label):
    name, *option = OPTIONS[label]
    check = listed(OTHER_CHECKS, label) or "forward"
    # check_inplace sets its option by itself.
    cases = [c for c in running(name, check) if check == "check_inplace" or is_set(c, *option)]
    assert cases, f"no case sets {label}"
    assert any(is_caught(case, *option, check) for case in cases), f"{label} never matters"


@pytest.mark.parametrize("label", [o for o in OPTIONS if listed(WITHOUT_EFFECT, o)])
def test_an_option_without_effect_is_still_passed(label):
    name, *option = OPTIONS[label]
    check = listed(WITHOUT_EFFECT, label)
    cases = [c for c in CASES[name] if c.raises] if check == "errors" else running(name, check)
    assert any(is_set(case, *option) for case in cases), f"no case sets {label}"


@pytest.mark.parametrize("pattern", [*OTHER_CHECKS, *WITHOUT_EFFECT, *UNCOVERED])
def test_no_exception_is_stale(pattern):
    name = pattern.partition(".")[0]
    if "*" not in name and name not in CASES:
        pytest.skip(f"this torch has no {name}")
    assert any(matches_name(pattern, label) for label in OPTIONS)


def test_an_option_at_a_value_that_does_not_show_is_not_counted():
    case = running("Softplus")[0]
    idle = replace(case, kwargs={"threshold": 30.0})
    assert is_caught(case, Constructor, "threshold", 20.0, "forward")
    assert not is_caught(idle, Constructor, "threshold", 20.0, "forward")
