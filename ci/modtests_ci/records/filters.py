"""What kept tests out of a plan. Each filter is an option or a path, as it would be typed."""

FILTERED_AXES = ("module", "check", "dtype")
"""Those that have an option of their name."""

CHANGED_SINCE = "--changed-since "


def is_by_axis(filter: str) -> bool:
    return filter.startswith(tuple(f"--{axis} " for axis in FILTERED_AXES))


def is_by_name(filter: str) -> bool:
    return is_by_axis(filter) or filter.startswith("-k ")


def is_whole_path(filter: str) -> bool:
    """Whether it takes all the tests of a file or folder, on every backend."""
    return not (filter.startswith("-") or "::" in filter or " " in filter)
