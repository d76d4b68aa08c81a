"""The error that a user can cure, and help in wording it."""

import bisect
import difflib
from collections.abc import Iterable

_LIKELY = 500


class UsageError(Exception):
    """Wrong usage or configuration, or an absent device. The message gives cause and cure."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names nearest to a mistyped one."""
    spelling = {each.casefold(): each for each in known}
    wanted, ordered = name.casefold(), sorted(spelling)
    # difflib is too slow for a whole suite's ids: ask it about the likely ones.
    place = bisect.bisect(ordered, wanted)
    likely = ordered[max(0, place - _LIKELY) : place + _LIKELY]
    containing = [each for each in ordered if wanted in each][:3]
    nearest = difflib.get_close_matches(wanted, likely, n=3) or containing
    if nearest:
        return f"Did you mean {' or '.join(spelling[each] for each in nearest)}?"
    if not spelling:
        return "There is none to choose from."
    names = [spelling[each] for each in ordered]
    return f"Choose from {', '.join(names[:12])}{', ...' if len(names) > 12 else '.'}"
