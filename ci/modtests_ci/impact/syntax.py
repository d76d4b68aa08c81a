"""What the source of one Python file shows. Pure."""

import ast
import inspect
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

Function = ast.FunctionDef | ast.AsyncFunctionDef

_BLOCKS = ("body", "handlers", "orelse", "finalbody", "cases")
_DISPLAYS = ast.List | ast.Dict | ast.Set | ast.ListComp | ast.DictComp | ast.SetComp
_LEAVES = frozenset({ast.Name, ast.Constant})
_MAIN_GUARD = "__name__ == '__main__'"

_IMPORT = re.compile(
    r"(?:\bfrom[ \t]+[\w.]+[ \t\\\r\n]+)?\bimport\b(?:[ \t]*\((?:#.*|[^)])*|(?:.*\\\r?\n)*.*)"
    r"|\bimportorskip\(\s*\S+"
    r"""|["']\w*[.:][\w.:]+["']"""
)
_COMPUTED_IMPORT = re.compile(
    r"\b(?:import_module|__import__|pkgutil|runpy|entry_points|spec_from_file_location|doctest\.\w+"
    r"|sys\.modules(?!\[__name__\])|LazyLoader|lazy_loader)\b|(?<![\w.])(?<!def )(?:exec|eval)\("
    r"""|\bimportorskip\((?!\s*["'])"""
)
_VARIABLE = re.compile(
    r"""["']([A-Z_][A-Z0-9_]+)["']|\b(?:environ(?:\.get\(|\[)|getenv\()\s*["'](\w+)"""
)


@dataclass(frozen=True, slots=True)
class Outline:
    """A file without its comments and layout."""

    top: str
    """All but the bodies of functions: what runs, or is fixed, when the file is imported."""
    effects: tuple[str, ...]
    """The statements among that which may change something outside the file."""
    bodies: dict[str, str]
    texts: dict[str, str]
    """Each function as it is written."""


def parse(source: bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def outline(source: bytes) -> Outline | None:
    """`None` for what is no Python."""
    if (tree := parse(source)) is None:
        return None
    lines = source.splitlines()
    bodies: defaultdict[str, str] = defaultdict(str)  # A property's getter and setter share a name.
    texts: defaultdict[str, str] = defaultdict(str)
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(tree, "", "exec", dont_inherit=True)  # It refuses more than the parser does.
        for node in walk([tree]):
            if isinstance(node, ast.Module | ast.ClassDef | Function):
                _tidy_docstring(node)
        for name, node in list(functions(tree)):
            first = min(each.lineno for each in (node, *node.decorator_list))
            texts[name] += repr(lines[first - 1 : node.end_lineno])
            bodies[name] += "".join(map(ast.dump, node.body)) + "\n"
            # A generator that is made and never started leaves no trace.
            kept = ast.get_docstring(node), any(map(_yields, within(node)))
            node.body = [ast.Expr(ast.Constant(repr(kept)))]
        return Outline(ast.dump(tree), tuple(map(ast.dump, effects(tree))), {**bodies}, {**texts})
    except (SyntaxError, RecursionError):
        return None


def functions(
    scope: ast.AST, prefix: str = "", *, nested: bool = False
) -> Iterator[tuple[str, Function]]:
    """With their qualified names, as in `Block.forward`."""
    for node in _statements(scope):
        if isinstance(node, ast.ClassDef):
            yield from functions(node, f"{prefix}{node.name}.", nested=nested)
        elif isinstance(node, Function):
            yield prefix + node.name, node
            if nested:
                yield from functions(node, f"{prefix}{node.name}.<locals>.", nested=True)


def within(scope: Function | ast.Module) -> list[ast.AST]:
    """The nodes that run when it does, so none in the body of another function."""
    return walk(scope.body, into_functions=False)


def walk(tops: Iterable[ast.AST], *, into_functions: bool = True) -> list[ast.AST]:
    """As `ast.walk` without the `Load`s and `Store`s, which is quicker."""
    found = list(tops)
    for node in found:
        if type(node) in _LEAVES:
            continue
        if not into_functions and isinstance(node, Function):
            found += [*node.decorator_list, node.args]
            continue
        for field in node._fields:
            child = getattr(node, field, None)
            if type(child) is list:
                found += [each for each in child if isinstance(each, ast.AST)]
            elif field != "ctx" and isinstance(child, ast.AST):
                found.append(child)
    return found


def effects(scope: ast.AST) -> Iterator[ast.stmt]:
    """The statements that an import runs for their effect, as in `torch.manual_seed(0)`, but for
    those that only fill in what the file itself has made, as in `__all__.append("x")`."""
    statements = list(_statements(scope, skip_main=True))
    classes = {node.name for node in statements if isinstance(node, ast.ClassDef | Function)}
    filled = (node for node in statements if isinstance(getattr(node, "value", None), _DISPLAYS))
    containers = {each.id for node in filled for each in targets(node) if type(each) is ast.Name}
    for node in statements:
        match node:
            case ast.ClassDef():
                yield from effects(node)
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name)))) if name in containers:
                pass
            case ast.Expr(value) if not isinstance(value, ast.Constant):
                yield node
        stores = (each for each in targets(node) if isinstance(each, ast.Attribute | ast.Subscript))
        if any(getattr(each.value, "id", "") not in classes | containers for each in stores):
            yield node


def is_constant(effect: ast.stmt) -> bool:
    """Whether no edit elsewhere in the file can change what it does."""
    value = getattr(effect, "value", None)
    if isinstance(effect, ast.Expr) and isinstance(value, ast.Call):
        arguments = [*value.args, *(each.value for each in value.keywords)]
        is_method = isinstance(value.func, ast.Attribute)
        return is_method and all(isinstance(each, ast.Constant) for each in arguments)
    return isinstance(value, ast.Constant)


def targets(node: ast.AST) -> list[ast.expr]:
    """What a statement assigns to or deletes."""
    if isinstance(node, ast.AugAssign | ast.AnnAssign):
        return [node.target]
    found = node.targets if isinstance(node, ast.Assign | ast.Delete) else []
    return [part for each in found for part in getattr(each, "elts", [each])]


def mentions(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that they read, or bring in under another name."""
    names = set()
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.Attribute):
            names.add(node.attr)
        elif isinstance(node, ast.alias) and node.asname:
            names.add(node.name)
        elif isinstance(node, ast.Call) and last_name(node.func) in ("getattr", "hasattr"):
            names.update(str(getattr(each, "value", "")) for each in node.args[1:2])
    return names


def last_name(node: ast.AST) -> str:
    """`lru_cache` of `functools.lru_cache(8)`."""
    while isinstance(node, ast.Call):
        node = node.func
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def imported_words(text: str) -> set[str]:
    """All words of its imports and of its strings such as "net.layers", be they in a doctest or
    given to `mock.patch`."""
    return set(re.findall(r"\w+", " ".join(_IMPORT.findall(text))))


def computes_imports(text: str) -> bool:
    return _COMPUTED_IMPORT.search(text) is not None


def possible_variables(text: str) -> set[str]:
    return {capitals or asked for capitals, asked in _VARIABLE.findall(text)}


def _statements(scope: ast.AST, *, skip_main: bool = False) -> Iterator[ast.stmt]:
    """Those of one scope, within any `if`, `try`, `with` or loop."""
    for block in _BLOCKS:
        children: Sequence[ast.AST] = getattr(scope, block, ())
        for node in children:
            if skip_main and isinstance(node, ast.If) and ast.unparse(node.test) == _MAIN_GUARD:
                continue
            if isinstance(node, ast.stmt):
                yield node
            if not isinstance(node, ast.ClassDef | Function):
                yield from _statements(node, skip_main=skip_main)


def _yields(node: ast.AST) -> bool:
    return isinstance(node, ast.Yield | ast.YieldFrom)


def _tidy_docstring(node: ast.Module | ast.ClassDef | Function) -> None:
    """Formatters indent docstrings anew."""
    match node.body:
        case [ast.Expr(ast.Constant(str(text)) as docstring), *_]:
            lines = inspect.cleandoc(text).strip().splitlines()
            docstring.value = "\n".join(line.rstrip() for line in lines)
