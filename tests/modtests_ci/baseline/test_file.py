"""The baseline as a file: what is written is read back, however it is saved."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modtests_ci.baseline.entries import Cell, Entry, Search, Varied
from modtests_ci.baseline.file import (
    BASELINE_FILE,
    find_baseline,
    read_baseline,
    render,
    write_baseline,
)
from modtests_ci.errors import UsageError
from tests.modtests_ci.report.helpers import HOSTILE

SAMPLE = """\
format = 1

[[failure]]
error = "missing operator aten::mm"
reason = "naïve"
backend = "npu"
tests = ["test_a.py::test_one"]
params."test_a.py::test_many" = ["x", "y-1"]
cells."test_a.py::test_layers" = [
    { module = "Net", checks = "forward grad", dtypes = "float32", modes = "train" },
]
"""

texts = st.sampled_from(HOSTILE) | st.text("a[]'\"\\\x7f\n é\U000e0001", max_size=5)
cells = st.builds(
    Cell,
    st.sampled_from(["a.py::test", "'\""]),
    st.sampled_from(["Net", "a b", HOSTILE[6]]),
    st.sampled_from(["forward", "grad", "sizes"]),
    st.sampled_from(["float16", "float32"]),
    st.sampled_from(["train", "eval"]),
    st.sampled_from(
        [None, Varied(("sizes",), Search(0)), Varied(("calls", "sizes"), Search(7, slow=True))]
    ),
    st.booleans(),
)
ids = texts | st.builds("f[{}]".format, texts)
entries = st.builds(
    Entry,
    st.sampled_from(["cpu", "npu"]),
    st.builds("E: {}.".format, texts),
    texts,
    st.frozensets(cells | ids, min_size=1, max_size=30),
)


@settings(max_examples=60)
@given(st.lists(entries, max_size=4, unique=True))
def test_entries_are_read_back_exactly_and_their_order_changes_no_byte(tmp_path_factory, written):
    path = tmp_path_factory.getbasetemp() / "round-trip.toml"
    write_baseline(written, path)
    assert set(read_baseline(path)) == set(written)
    assert render(reversed(written)) == path.read_text(encoding="utf-8")
    assert path.read_text(encoding="utf-8").replace("\n", "").isprintable()


def test_one_entry_serves_backends_that_fail_alike():
    text = render(Entry(name, "KeyError", "", frozenset({"t"})) for name in ("sim", "cpu"))
    assert text.count("[[failure]]") == 1
    assert 'backend = "cpu sim"' in text


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + SAMPLE.replace("\n", "\r\n"),
        SAMPLE.replace('"npu"', '"NPU"').replace("forward grad", "Grad,  forward"),
        SAMPLE.removeprefix("format = 1\n").replace("\n", "  # why\n"),
    ],
    ids=["windows", "typed", "commented"],
)
def test_a_file_as_users_save_it_means_the_same(tmp_path, saved):
    (tmp_path / "clean").write_bytes(SAMPLE.encode())
    (tmp_path / "saved").write_bytes(saved.encode())
    (entry,) = read_baseline(tmp_path / "saved")
    assert [entry] == read_baseline(tmp_path / "clean")
    assert len(entry.places) == 5


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (SAMPLE.encode("utf-16"), "UTF-8"),
        (f"<<<<<<< HEAD\n{SAMPLE}".encode(), "line 1"),
        (SAMPLE.replace("reason", "raeson").encode(), "Did you mean reason"),
        (SAMPLE.replace("modes", "mode").encode(), "Did you mean modes"),
        (SAMPLE.replace('"npu"', '" "').encode(), r"failure\[0\].backend"),
        (SAMPLE.replace("format = 1", "format = 9\nnew = 1").encode(), "Upgrade modtests"),
    ],
    ids=["utf-16", "conflict", "key", "row-key", "blank", "newer"],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, says):
    (tmp_path / BASELINE_FILE).write_bytes(content)
    with pytest.raises(UsageError, match=says):
        read_baseline(tmp_path / BASELINE_FILE)


def test_a_project_never_takes_the_baseline_of_one_around_it(tmp_path):
    (tmp_path / "inner/tests").mkdir(parents=True)
    (tmp_path / BASELINE_FILE).touch()
    assert find_baseline(tmp_path / "inner/tests") == tmp_path / BASELINE_FILE
    (tmp_path / "inner/pyproject.toml").touch()
    assert find_baseline(tmp_path / "inner/tests") == tmp_path / "inner" / BASELINE_FILE
