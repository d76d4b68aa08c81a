"""`modtests check`: one module, with no test file."""

import ast
import importlib
import inspect
import re
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import click

import modtests
from modtests.cli import options
from modtests.devices.presence import INSTALL_TORCH, has_torch
from modtests_ci.errors import UsageError, suggest

_INPUT = re.compile(
    r"(?:(?P<name>[^\W\d]\w*)=)?(?P<shape>\d+(?:[x×,]\d+)*|scalar)(?::(?P<kind>.+))?"
)
_KINDS = ("mask", "positive", "probabilities")


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Lets `--args 8 2` stand for `--args 8 --args 2`, which click alone cannot."""
        spread: list[str] = []
        for word in args:
            follows_value = len(spread) > 1 and spread[-2] in ("--args", "--input")
            is_target = (
                ":" in word and re.search(r":[^\W\d][\w.]*$", word) and not _INPUT.fullmatch(word)
            )
            if follows_value and not re.match(r"--|-[a-z]", word) and not is_target:
                spread.append(spread[-2])
            spread.append(word)
        return super().parse_args(ctx, spread)


@click.command(cls=_Command, short_help="Check one module or function, without a test file.")
@click.argument("target")
@click.option(
    "--args",
    "arguments",
    multiple=True,
    metavar="VALUE...",
    help="The arguments of the constructor, as Python literals: `8 2`, or `8 bias=False`. Any "
    "other word is taken as a string. A function of tensors gets them after its inputs.",
)
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="SHAPE...",
    help="The shape of each input, such as `2x5x8` or `scalar`. Add `:ids100` for integers below "
    "100, or `:mask`, `:positive` or `:probabilities` for such values. Put `NAME=` in front "
    "to pass the input by keyword.",
)
@click.option("--method", default="forward", metavar="NAME", help="The method to call.")
@click.option(
    "--backend",
    "backends",
    multiple=True,
    default=("cpu", "sim"),
    metavar="NAME",
    help="The backend to check on. May be repeated.",
)
@click.option(
    "--check", "checks", multiple=True, metavar="NAME", help="Run only this check. May be repeated."
)
@click.option(
    "--dtype",
    "dtypes",
    multiple=True,
    metavar="NAME",
    help="Check only in this dtype. May be repeated.",
)
@click.option(
    "--strict", is_flag=True, help="Count advisories as failures, and add the compile check."
)
@options.slow
@click.option(
    "--seed", type=int, default=0, metavar="N", help="The seed for the weights and inputs."
)
def check(
    target: str,
    arguments: tuple[str, ...],
    inputs: tuple[str, ...],
    method: str,
    backends: tuple[str, ...],
    checks: tuple[str, ...],
    dtypes: tuple[str, ...],
    strict: bool,
    slow: bool,
    seed: int,
) -> int:
    """Check one module or function, without a test file.

    TARGET has the form `my_pkg.layers:Block` or `path/to/layers.py:Block`. It names a module's
    class, a function that builds a module, a module, a function of tensors, an autograd.Function, a
    custom operator, or a Case.

    The exit status is 1 if a check fails, and 3 if every check was skipped.
    """
    if not has_torch():
        raise UsageError(f"modtests check needs torch. {INSTALL_TORCH}")
    found = _load(target)
    if isinstance(found, modtests.Case) and (arguments or inputs or method != "forward"):
        raise UsageError(
            f"{target} is a Case, which has its own arguments, inputs and method. "
            "Drop --args, --input and --method."
        )
    case = found if isinstance(found, modtests.Case) else _case(found, arguments, inputs, method)
    report = modtests.check(
        case,
        strict=strict,
        slow=slow or None,
        backends=backends,
        checks=checks,
        dtypes=dtypes,
        seed=seed,
    )
    click.echo(report)
    return 0 if report.ok else 1 if report.failures else 3


def _case(found: Any, arguments: tuple[str, ...], inputs: tuple[str, ...], method: str) -> Any:
    if not inputs:
        raise UsageError("Give the shape of each input, as in --input 2x5x8.")
    args, kwargs = _split([pair for word in arguments for pair in _argument(word)])
    positional, named = _split([_input(word) for word in inputs])
    if _builds_module(found, args, kwargs, len(positional), named):
        return modtests.Case(found, args, kwargs, inputs=positional, kw_inputs=named, method=method)
    if arguments and _is_module(found):
        raise UsageError("That module is already built, so it takes no arguments. Drop --args.")
    literal = modtests.inputs.literal
    return modtests.Case.of(
        found,
        inputs=[*positional, *map(literal, args)],
        kw_inputs=named | {name: literal(value) for name, value in kwargs.items()},
        **{"method": method} if method != "forward" else {},
    )


def _builds_module(
    found: Any, args: list[object], kwargs: dict[str, object], inputs: int, named: dict[str, object]
) -> bool:
    """A function that raises is taken for a factory, unless it can take the inputs as well."""
    from modtests.engine.trials.randomness import isolated
    from modtests.subjects import is_autograd_function

    if inspect.isclass(found) or _is_module(found) or not callable(found):
        return inspect.isclass(found) and not is_autograd_function(found)
    try:
        with isolated():
            return _is_module(found(*args, **kwargs))
    except Exception:
        try:
            inspect.signature(found).bind(*[None] * inputs, *args, **named | kwargs)
        except TypeError:
            return True
        except ValueError:  # One of torch's, which has no signature.
            pass
    return False


def _is_module(value: object) -> bool:
    from torch import nn

    return isinstance(value, nn.Module)


def _split(pairs: list[tuple[str | None, object]]) -> tuple[list[object], dict[str, object]]:
    return [value for name, value in pairs if not name], {n: value for n, value in pairs if n}


def _argument(word: str) -> list[tuple[str | None, object]]:
    """`8`, `bias=False` or `8,2,bias=False`. A word that is no literal is a string."""
    try:
        call = ast.parse(f"f({word})", mode="eval").body
    except SyntaxError:
        call = None
    if not isinstance(call, ast.Call):
        name, equals, text = word.partition("=")
        return [(name, text) if equals and name.isidentifier() else (None, word)]
    nodes = [(None, node) for node in call.args] + [(k.arg, k.value) for k in call.keywords]
    try:
        return [(n, x.id if isinstance(x, ast.Name) else ast.literal_eval(x)) for n, x in nodes]
    except ValueError:
        raise UsageError(
            f"--args takes Python literals, not {word!r}. For anything else, write a function "
            "that builds the module, and name that as the target."
        ) from None


def _input(word: str) -> tuple[str | None, object]:
    match = _INPUT.fullmatch(word)
    kind = match and match["kind"]
    ids = re.fullmatch(r"ids([1-9]\d*)", kind or "")
    if not match or (kind and not ids and kind not in _KINDS):
        raise UsageError(
            f"Cannot read the input {word!r}. Write a shape such as 2x5x8, optionally after NAME= "
            f"and before :ids100 or one of :{', :'.join(_KINDS)}."
        )
    shape = tuple(map(int, re.findall(r"\d+", match["shape"])))
    if ids:
        return match["name"], modtests.inputs.ids(shape, int(ids[1]))
    return match["name"], getattr(modtests.inputs, kind)(shape) if kind else shape


def _load(target: str) -> Any:
    source, _, path = target.rpartition(":")
    if not source or not path:
        raise UsageError(f"Cannot read {target!r}. Write my_pkg.layers:Block or layers.py:Block.")
    is_file = source.lower().endswith(".py") or Path(source).is_file()
    if is_file and not Path(source).is_file():
        raise UsageError(f"There is no file {source}. Check the path.")
    sys.path.insert(0, str(Path.cwd()))
    try:
        found = _import_file(Path(source)) if is_file else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"Importing {source} raised {type(error).__name__}: {error}. "
            "Check the name, and that Python can import it from this folder."
        ) from error
    for part in path.split("."):
        if not hasattr(found, part):
            known = [each for each in dir(found) if not each.startswith("_")]
            raise UsageError(f"{source} has no {path!r}. {suggest(part, known)}")
        found = getattr(found, part)
    return found


def _import_file(file: Path) -> ModuleType:
    """Inside its package if it has one, so that relative imports work."""
    top = file = file.resolve()
    while (top.parent / "__init__.py").is_file():
        top = top.parent
    sys.path.insert(0, str(top.parent))
    if top != file:
        parts = file.relative_to(top.parent).with_suffix("").parts
        return importlib.import_module(".".join(parts).removesuffix(".__init__"))
    # A lone file may have a name that is taken, or that no import statement could spell.
    name = file.stem if file.stem.isidentifier() and file.stem not in sys.modules else "_checked"
    loader = SourceFileLoader(name, str(file))
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(file)
    loader.exec_module(module)
    return module
