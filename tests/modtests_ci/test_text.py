import shlex
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modtests_ci.text import excerpt, inert, inert_command, one_line, printable
from tests.modtests_ci.report.helpers import HOSTILE, assert_inert

PIECES = [
    "::",
    ":",
    "#",
    "##",
    "[",
    "vso",
    "error",
    " ",
    "\t",
    "\n",
    "\r",
    "\x1b",
    "\u200b",
    "\xa0",
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a.py::B::c[naïve 日本語]", "a.py::B::c[naïve 日本語]"),
        ("\x1b[2J\x00", "\\x1b[2J\\x00"),
        ("a\r\nb\rc\td", "a\nb\\rc\td"),
        ("\u202eabc\udc80", "\\u202eabc\\udc80"),
        ("x\n  ::error::y", "x\n  \\::error::y"),
        ("x ##[error]y", "x ##\\[error]y"),
    ],
)
def test_inert_changes_only_what_could_act(text, expected):
    assert inert(text) == expected


@given(st.lists(st.sampled_from(PIECES) | st.characters()).map("".join))
def test_any_text_becomes_inert(text):
    assert_inert(inert(text))
    assert inert(inert(text)) == inert(text)
    assert one_line(text).isprintable()
    assert printable(printable(text)) == printable(text)


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_an_inert_command_means_the_same_to_the_shell(encoding):
    ids = [text.replace("\0", "") for text in HOSTILE] + ["it's ##['x']\n'"]
    command = inert_command(shlex.join(["printf", "%s\\0", *ids]), encoding)
    assert_inert(command)
    assert "\n" not in command
    printed = subprocess.run(["bash"], input=command.encode(encoding), capture_output=True).stdout
    assert printed.decode().split("\0")[:-1] == ids


def test_an_excerpt_keeps_both_ends_and_counts_the_rest():
    assert excerpt("abc" + "-" * 5000 + "xyz", 6) == "abc\n[... 5,000 characters left out ...]\nxyz"
    assert excerpt("abcxyz", 6) == "abcxyz"
