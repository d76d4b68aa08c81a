"""The comments at the end of a recorded file."""

import pytest

from modtests.recording.entries import Entry, Omission, Rank, Recording
from modtests.recording.file import text_of


@pytest.mark.parametrize("far", [2, 400])
def test_of_very_many_idle_classes_only_the_neighbours_of_a_case_are_named(far):
    rank = Rank(False, False, False, 0, "", 0)
    entry = Entry("pkg.near", "Used", "", frozenset(), rank, "Case(nn.Tanh)", {})
    idle = [Omission("pkg.far", f"Far{number}", "never ran") for number in range(far)]
    recording = Recording((entry,), (*idle, Omission("pkg.near", "Beside", "never ran")))
    text = text_of(recording, "pkg", "modtests record pkg", ())
    assert f"# {far + 1} classes never ran" in text and "pkg.near: Beside" in text
    assert ("Far1" in text, "and 400 more" in text) == (far == 2, far == 400)
