"""The nox sessions. They import only nox, its `packaging` and the standard library."""

from modtests_ci.sessions.register import add_sessions

__all__ = ["add_sessions"]
