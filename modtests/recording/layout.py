"""Lays Python out as ruff and black would leave it, at any line length from 88."""

import ast
import copy
import textwrap
from collections.abc import Mapping

WIDTH = 88
_STEP = "    "


class _OurOwn(str):
    """A line that a formatter would lay out otherwise, and worse."""


def renamed(code: str, names: Mapping[str, str]) -> str:
    """With each of some variables replaced by an expression. Strings stay as they are."""

    class Renamer(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            return ast.parse(names[node.id], mode="eval").body if node.id in names else node

    return ast.unparse(Renamer().visit(ast.parse(code)))


def block(code: str, depth: int) -> list[str]:
    """The lines of some assignments, calls and a `return`."""
    lines = []
    for node in ast.parse(code).body:
        assert isinstance(node, ast.Assign | ast.Return | ast.Expr) and node.value
        lead = f"{_flat(node.targets[0])} = " if isinstance(node, ast.Assign) else ""
        lead = "return " if isinstance(node, ast.Return) else lead
        lines += _lines(node.value, depth, lead, "", may_pack=True)
    if any(isinstance(line, _OurOwn) for line in lines):
        return [f"{_STEP * depth}# fmt: off", *lines, f"{_STEP * depth}# fmt: on"]
    return lines


def element(code: str, depth: int) -> list[str]:
    """The lines of one argument among others."""
    return _lines(ast.parse(code, mode="eval").body, depth, "", ",", may_pack=False)


def _lines(node: ast.AST, depth: int, lead: str, tail: str, may_pack: bool) -> list[str]:
    """On one line if that fits. Else each part has its own, and a comma that keeps it there."""
    margin, flat = _STEP * depth, _flat(node)
    line = f"{margin}{lead}{flat}{tail}"
    inner = [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]
    if len(line) <= WIDTH or not (inner or isinstance(node, ast.Call)):
        return [line]
    opening, parts, closing = _brackets(node)
    if not parts or (len(opening) > len(flat) / 2 and "(" in opening[:-1]):
        longest = max(inner, key=lambda each: len(_flat(each)))
        before, _, after = flat.partition(_flat(longest))
        first, *rest = _lines(longest, depth, lead + before, after + tail, may_pack)
        is_usual = isinstance(node, ast.Attribute | ast.Subscript) or not rest
        return [first if is_usual else _OurOwn(first), *rest]
    if may_pack and len(parts) > 8 and all(not name and _is_number(x) for name, x in parts):
        numbers, indent = " ".join(f"{_flat(each)}," for _, each in parts), margin + _STEP
        packed = textwrap.wrap(numbers, WIDTH, initial_indent=indent, subsequent_indent=indent)
        body: list[str] = [*map(_OurOwn, packed)]
    else:
        body = [x for name, part in parts for x in _lines(part, depth + 1, name, ",", may_pack)]
    return [f"{margin}{lead}{opening}", *body, f"{margin}{closing}{tail}"]


def _is_number(node: ast.AST) -> bool:
    node = node.operand if isinstance(node, ast.UnaryOp) else node
    return isinstance(node, ast.Constant) and isinstance(node.value, int | float)


def _brackets(node: ast.AST) -> tuple[str, list[tuple[str, ast.expr]], str]:
    """What opens it, its parts with what leads each, and what closes it."""
    if isinstance(node, ast.Call):
        named = [(f"{each.arg}=" if each.arg else "**", each.value) for each in node.keywords]
        return f"{_flat(node.func)}(", [*(("", each) for each in node.args), *named], ")"
    if isinstance(node, ast.Dict):
        leads = [f"{_flat(key)}: " if key else "**" for key in node.keys]
        return "{", list(zip(leads, node.values, strict=True)), "}"
    if isinstance(node, ast.List | ast.Tuple):
        ends = "[]" if isinstance(node, ast.List) else "()"
        return ends[0], [("", each) for each in node.elts], ends[1]
    return "", [], ""


def _flat(node: ast.AST) -> str:
    """As `ast.unparse`, with the formatters' choice of quotes and exponents."""

    class Respeller(ast.NodeTransformer):
        def visit_Constant(self, each: ast.Constant) -> ast.AST:
            if isinstance(each.value, float):
                return ast.Name(repr(each.value).replace("e+", "e"))
            if isinstance(each.value, str) and not {"'", '"'} & set(each.value):
                return ast.Name(f'"{repr(each.value)[1:-1]}"')
            return each

    return ast.unparse(Respeller().visit(copy.deepcopy(node)))
