"""Patterns in which `*` is the only wildcard, since test ids hold brackets."""


def matches(pattern: str, text: str, wildcard: str = "*") -> bool:
    """Whether `pattern` covers the whole of `text`, in linear time."""
    first, *rest = pattern.split(wildcard)
    if not rest:
        return pattern == text
    *middle, last = rest
    start, end = len(first), len(text) - len(last)
    if start > end or not text.startswith(first) or not text.endswith(last):
        return False
    for part in middle:
        found = text.find(part, start, end)
        if found < 0:
            return False
        start = found + len(part)
    return True


def matches_name(pattern: str, name: str) -> bool:
    """The same for the name of a module, check, dtype or backend, where letter case is free."""
    return matches(pattern.casefold(), name.casefold())
