"""The manual's Triton example, as it is printed there. `nox -s triton` installs what it needs."""

import importlib.util
import re
import shlex

import pytest

from tests.test_docs import blocks

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="run `nox -s triton`"),
]
[KERNEL], [COMMAND], [PRINTED] = (
    blocks("docs/how-to/functions.md", kind) for kind in ("py", "sh", "text")
)


def check(project, source, *more, exit):
    variable, _, *words = shlex.split(COMMAND)
    project.write("kernel.py", source)
    return project.modtests(*words, *more, exit=exit, env=dict([variable.split("=")]))


def test_a_softmax_with_a_block_of_128_is_found_wrong_at_129(project):
    output = check(project, KERNEL, exit=1)
    assert re.search(r"fails at width 129, passes at 128", PRINTED)[0] in output


def test_with_a_block_that_holds_the_row_it_passes(project):
    mended = KERNEL.replace("BLOCK=128", "BLOCK=triton.next_power_of_2(x.shape[1])")
    more = ("--check=layouts", "--check=values", "--check=host_sync", "--dtype=float32")
    output = check(project, mended, *more, exit=0)
    assert "host_sync" in output and "ADVISORY host_sync" not in output
