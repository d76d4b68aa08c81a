"""The maps of what each test ran, and the failures that no map can excuse from a run."""

import datetime
from collections.abc import Iterator

import msgspec

from modtests_ci.history.run import FAILED, NOT_RUN
from modtests_ci.history.store import OF_TARGET, History, first_kept_day
from modtests_ci.records.code_map import MAP_FORMAT, CodeMap
from modtests_ci.records.formats import pack, unpack

KEPT_MAPS = 4
"""For each backend and variant."""


def store_map(
    history: History,
    target: tuple[str, str],
    code_map: CodeMap,
    on_trunk: bool,
    today: datetime.date,
) -> None:
    """It replaces those of the same arguments that are worth no more: a whole run's is worth more
    than a part's, and then the default branch's more than another's."""
    heading, execute = code_map.heading, history.database.execute
    asked = msgspec.json.encode((heading.conditions.arguments, heading.conditions.options))
    rank = heading.whole + (heading.whole and on_trunk)
    execute(
        f"DELETE FROM maps WHERE {OF_TARGET} AND asked = ? AND rank <= ?", (*target, asked, rank)
    )
    execute(
        "INSERT INTO maps VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
        (*target, today.isoformat(), MAP_FORMAT, asked, rank, pack(code_map)),
    )
    execute(
        f"""DELETE FROM maps WHERE day < ? OR id IN (
            SELECT id FROM maps WHERE {OF_TARGET} ORDER BY id DESC LIMIT -1 OFFSET ?)""",
        (first_kept_day(today), *target, KEPT_MAPS),
    )


def maps_of(history: History, backend: str, variant: str) -> Iterator[CodeMap]:
    """Newest first."""
    query = f"SELECT content FROM maps WHERE {OF_TARGET} AND format = ? ORDER BY id DESC"
    for (packed,) in history.database.execute(query, (backend, variant, MAP_FORMAT)).fetchall():
        yield unpack(packed, CodeMap)


def failing_tests(history: History, backend: str, variant: str) -> set[str]:
    """Those that failed when they last ran."""
    timeline = history.timeline(backend, variant)
    strips = {test: timeline.strip(test) for test in timeline.troubled()}
    return {test for test, strip in strips.items() if strip.rstrip(NOT_RUN).endswith(FAILED)}
