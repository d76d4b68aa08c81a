"""The functions by which a map knows a compiler or another process still have those names."""

import sys
from pathlib import Path

import pytest

from modtests_ci.adapters.telltales import COMPILING, DELEGATING
from modtests_ci.impact.syntax import functions, parse

TELLTALES = COMPILING | DELEGATING


@pytest.mark.parametrize("ending", TELLTALES)
def test_the_library_still_has_the_function(ending):
    places = (
        Path(folder, within, ending) for folder in sys.path for within in ("", "joblib/externals")
    )
    if not (file := next(filter(Path.exists, places), None)):
        pytest.skip(f"{ending} is not installed")
    assert set(TELLTALES[ending]) <= {name for name, _ in functions(parse(file.read_bytes()))}
