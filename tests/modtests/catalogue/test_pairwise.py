from itertools import combinations, product

from hypothesis import given, settings
from hypothesis import strategies as st

from modtests.catalogue._options import pairwise


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.integers(1, 3), min_size=2, max_size=5))
def test_every_two_values_meet(sizes):
    options = {f"option{i}": range(size) for i, size in enumerate(sizes)}
    rows = list(pairwise(**options))
    for first, second in combinations(options, 2):
        met = {(row[first], row[second]) for row in rows}
        assert met == set(product(options[first], options[second]))


def test_five_switches_take_six_rows_of_thirty_two():
    assert len(list(pairwise(**dict.fromkeys("abcde", (False, True))))) == 6


def test_a_lone_option_gives_each_value_even_if_unhashable():
    assert list(pairwise(size=([1], [2]))) == [{"size": [1]}, {"size": [2]}]
