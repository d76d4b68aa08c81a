"""A project's files, read without running them. A damaged one is left to its own tool to name."""

import ast
import configparser
import contextlib
import warnings
from pathlib import Path

from modtests_ci.adopt.copies import text_of


def source_of(path: Path) -> str:
    try:
        return text_of(path)
    except OSError:
        return ""


def parsed(source: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def ini_section(path: Path, section: str) -> dict[str, str]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    with contextlib.suppress(configparser.Error):
        parser.read_string(source_of(path))
    return dict(parser[section]) if section in parser else {}
