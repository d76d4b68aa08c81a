"""The catalogue has every class of the installed torch."""

import importlib
import re
from pathlib import Path

import pytest
import torch
from torch import nn

import modtests
from modtests import Trial, catalogue
from modtests.engine.building.factories import describe
from modtests.engine.trials import runs
from modtests.engine.variations.sizes import free_sizes
from tests.modtests.catalogue.helpers import CASES, class_of

# Written from operations that happen to take complex numbers, for which their formulas say nothing.
COMPLEX_BY_ACCIDENT = ("CrossMapLRN2d", "PoissonNLLLoss")


def modules_in(namespace):
    found = {name: value for name, value in vars(namespace).items() if not name.startswith("_")}
    return {n: c for n, c in found.items() if isinstance(c, type) and issubclass(c, nn.Module)}


def expected_classes():
    classes = {
        name: cls
        for name, cls in modules_in(nn).items()
        if cls.forward is not nn.Module.forward and cls is not nn.DataParallel
    }
    if hasattr(getattr(torch.ao.nn, "intrinsic", None), "qat"):
        fused = modules_in(importlib.import_module("torch.ao.nn.intrinsic.qat"))
        classes |= {name: cls for name, cls in fused.items() if name.startswith("ConvBn")}
    return classes


def test_the_catalogue_has_exactly_the_classes_with_a_forward():
    assert {name: class_of(name) for name in CASES} == expected_classes()


@pytest.mark.parametrize("name", CASES)
def test_a_class_has_references_and_meets_every_check_in_every_float(name):
    working = [case for case in CASES[name] if case.raises is None]
    assert all(case.reference for case in working)
    assert all(case.tolerance is None for case in working), "tolerances come from the one rule"
    unrestricted = [case for case in working if case.only is None]
    assert {dtype for case in unrestricted for dtype in case.dtypes} >= set(modtests.FLOATS)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", [n for n in CASES if not any(torch.complex64 in case.dtypes for case in CASES[n])]
)
def test_a_class_without_complex_cases_refuses_complex_numbers(name):
    trial = Trial(CASES[name][0], dtype=torch.complex64)
    if name in COMPLEX_BY_ACCIDENT:
        runs.run(trial)
        return
    with pytest.raises((RuntimeError, TypeError, ValueError, AssertionError)):
        runs.run(trial)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", CASES)
def test_a_class_has_free_sizes(name):
    assert any(free_sizes(case) for case in CASES[name] if not case.raises)


def test_the_cases_come_in_the_same_order_each_time():
    first, second = ([describe(case, "") for case in catalogue.cases()] for _ in range(2))
    assert first == second


def test_the_manual_lists_every_class_with_a_known_fault():
    pages = (
        Path(__file__).parents[3] / f"docs/{name}.md" for name in ("torch-faults", "predictions")
    )
    page = "".join(each.read_text(encoding="utf-8") for each in pages)
    faulty = [name for name, cases in CASES.items() if any(case.xfail for case in cases)]
    assert [name for name in faulty if re.sub(r"\dd$", "", name) not in page] == []
