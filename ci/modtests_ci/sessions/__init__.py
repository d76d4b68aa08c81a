"""The nox sessions. They import only nox and the standard library: nothing else is there yet."""

from modtests_ci.sessions.register import add_sessions

__all__ = ["add_sessions"]
