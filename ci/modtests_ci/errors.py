"""The error that a user can cure, and help in wording it."""

import difflib
from collections.abc import Iterable


class UsageError(Exception):
    """Wrong usage or configuration, or an absent device. The message gives cause and cure."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names nearest to a mistyped one."""
    spelling = {each.casefold(): each for each in known}
    nearest = difflib.get_close_matches(name.casefold(), spelling, n=3, cutoff=0.5)
    if nearest:
        return f"Did you mean {' or '.join(spelling[each] for each in nearest)}?"
    if not spelling:
        return "There is none to choose from."
    names = sorted(spelling.values())
    return f"Choose from {', '.join(names[:12])}{', ...' if len(names) > 12 else '.'}"
