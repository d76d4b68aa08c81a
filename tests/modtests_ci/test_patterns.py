import re

from hypothesis import given
from hypothesis import strategies as st

from modtests_ci.errors import suggest
from modtests_ci.patterns import matches, matches_name


@given(st.text("ab*[?", max_size=6), st.text("ab[?\n", max_size=6))
def test_star_is_the_only_wildcard(pattern, text):
    expression = ".*".join(map(re.escape, pattern.split("*")))
    assert matches(pattern, text) == bool(re.fullmatch(expression, text, re.DOTALL))


def test_names_are_whole_and_in_any_letter_case():
    assert matches_name("conv*", "Conv2d")
    assert not matches_name("Linear", "LazyLinear")


def test_the_nearest_name_is_suggested_among_many():
    ids = [f"tests/test_net.py::test_layer[{n}]" for n in range(20_000)]
    assert "test_layer[4321]" in suggest("tests/test_net.py::test_layer[4321", ids)
    assert suggest("lineer", ["Linear", "ReLU"]) == "Did you mean Linear?"
    assert suggest("zzz", ["Linear", "ReLU"]) == "Choose from Linear, ReLU."
