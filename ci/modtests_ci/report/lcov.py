"""coverage.lcov: the merged coverage, in the format that coverage services and editors read."""

import re
from collections.abc import Iterator, Sequence

from modtests_ci.records.coverage import Measured, Total
from modtests_ci.text import one_line

LCOV_FILE = "coverage.lcov"
LCOV_MARK = b"TN:modtests"


def render_lcov(totals: Sequence[Total]) -> Iterator[bytes]:
    for total in totals:
        yield LCOV_MARK + re.sub(r"\W", "_", total.variant and f"_{total.variant}").encode() + b"\n"
        for name, measured in total.files.items():
            yield "".join(f"{line}\n" for line in _record(name, measured)).encode()


def _record(name: str, measured: Measured) -> Iterator[str]:
    hits = dict.fromkeys(measured.missed, 0) | dict.fromkeys(measured.covered, 1)
    items = sorted((tuple(map(int, item.split(">"))), hit) for item, hit in hits.items())
    lines = {item[0]: hit for item, hit in items if len(item) == 1}
    branches = [(item, hit) for item, hit in items if len(item) == 2]
    yield f"SF:{one_line(name)}"
    yield from (f"DA:{line},{hit}" for line, hit in lines.items())
    yield from (f"LF:{len(lines)}", f"LH:{sum(lines.values())}")
    for number, ((start, _), hit) in enumerate(branches):
        yield f"BRDA:{start},0,{number},{hit if lines.get(start) else '-'}"
    if branches:
        yield from (f"BRF:{len(branches)}", f"BRH:{sum(hit for _, hit in branches)}")
    yield "end_of_record"
