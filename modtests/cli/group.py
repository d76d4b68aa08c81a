"""Finds the subcommand, and turns what it raises into a message and an exit status."""

import contextlib
import errno
import importlib
import sys
import traceback
from typing import NoReturn

import click

from modtests.cli.options import configured_defaults, configured_out
from modtests.cli.output import make_printing_safe, say
from modtests_ci.errors import UsageError, suggest
from modtests_ci.text import clip

_COMMANDS = (
    *("run", "plan", "shard", "merge"),
    *("rerun", "explain", "repro", "flaky", "absorb", "compare", "baseline"),
    *("check", "record", "doctor", "init"),
)

_USAGE, _INTERNAL = 2, 4

_CURES = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "Free some space"),
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), "Make it writable"),
    **dict.fromkeys((errno.EEXIST, errno.ENOTDIR, errno.EISDIR), "Move it away"),
    **dict.fromkeys((errno.ENOENT, errno.ENAMETOOLONG, errno.ELOOP), "Check the path"),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in _COMMANDS:
            raise UsageError(f"There is no command {cmd_name!r}. {suggest(cmd_name, _COMMANDS)}")
        module = importlib.import_module(f"{__package__}.{cmd_name}")
        command: click.Command = getattr(module, cmd_name)
        return command


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(package_name="modtests", message="modtests %(version)s")
@click.pass_context
def commands(context: click.Context) -> None:
    """Test PyTorch modules on every device and dtype, in shards, with one summary.

    A backend is a kind of device, such as cpu or cuda. A cell is a generated test that runs one
    check on one module. A shard is the part of the tests that one machine or CI job runs.

    \b
    Exit status:
      0  passed
      1  failed
      2  wrong usage or configuration, or the device is absent
      3  incomplete: nothing failed, but not everything ran
      4  a fault in modtests itself
    """
    name = context.invoked_subcommand or ""
    try:
        context.default_map = {name: configured_defaults()}
    except UsageError:
        if name not in ("run", "plan", "shard"):
            raise
        # These meet the wrong configuration again, once an older run's reports are gone.
        context.default_map = {name: configured_out()}


def dispatch() -> NoReturn:
    make_printing_safe()
    try:
        sys.exit(commands.main(prog_name="modtests", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(_USAGE)
    except UsageError as error:
        _stop(_USAGE, f"Error: {error}")
    except Exception as error:
        if isinstance(error, click.Abort) or isinstance(error.__cause__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        if isinstance(error, OSError) and error.errno in _CURES:
            cause = f"cannot use {error.filename or 'the output folder'}: {error.strerror}"
            _stop(_USAGE, f"Error: {cause}. {_CURES[error.errno]}, or choose another --out.")
        if isinstance(error, UnicodeEncodeError) and _locale_is_to_blame(error):
            cure = "Use a UTF-8 locale or PYTHONUTF8=1, and names in UTF-8"
            _stop(_USAGE, f"Error: cannot encode {clip(ascii(error.object), 200)}. {cure}.")
        _stop(_INTERNAL, f"{traceback.format_exc()}This is a fault in modtests. Please report it.")


def _locale_is_to_blame(error: UnicodeEncodeError) -> bool:
    """An argument that the locale could not decode, or a recorded one that it cannot encode."""
    return sys.getfilesystemencoding() != "utf-8" or error.object in sys.argv


def _stop(status: int, message: str) -> NoReturn:
    with contextlib.suppress(UsageError):
        say(message)
    sys.exit(status)
