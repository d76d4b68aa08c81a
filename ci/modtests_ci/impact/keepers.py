"""Finds the functions that keep a result beyond their call: caches and lazy singletons. Pure.

The first test that calls such a *keeper* does its work for all the later ones, whose own traces
then lack that work.
"""

import ast
import builtins
import re
import sys
from collections import defaultdict
from collections.abc import Iterator

from modtests_ci.impact.syntax import (
    Function,
    functions,
    last_name,
    mentions,
    targets,
    walk,
    within,
)

_CACHING = re.compile("cache|memo|lazy|once|singleton|reify|jit|vectorize", re.IGNORECASE)
_STORING = frozenset(
    {"setdefault", "append", "appendleft", "extend", "insert", "add", "update", "set", "put"}
    | {"register", "register_buffer", "register_parameter", "add_module", "__setattr__"}
)
_PROBES = frozenset({"exists", "is_file", "isfile", "is_dir", "isdir"})
_LIBRARIES = sys.stdlib_module_names | {"torch", "np", "numpy"}
_BUILDERS = ("__init__", "__post_init__", "__setstate__")
_DEFINITIONS = Function | ast.ClassDef
_ASSIGNMENTS = ast.Assign | ast.AnnAssign
_BRANCHES = ast.If | ast.IfExp | ast.Try | ast.BoolOp | ast.Match


def keepers(tree: ast.Module) -> dict[str, set[str]]:
    """By qualified name, each with the names under which others may get at what it kept."""
    found: dict[str, set[str]] = {}
    wrapped = set(_wrapped(tree))
    scopes: dict[str, set[str]] = {}
    bodies = [(name, node, within(node)) for name, node in functions(tree, nested=True)]
    for name, node, nodes in bodies:
        around = scopes.get(name.rpartition(".<locals>")[0], set())
        scopes[name] = around | _assigned(nodes) | _parameters(node)
        places, owner = set(_places(node, nodes, around)), name.split(".")[-2:][0]
        if node.name in wrapped:
            places.add(node.name)
        elif node.name == "__missing__" or (node.name in _BUILDERS and owner in wrapped):
            places.add(owner)
        if _looks_on_disk(nodes):
            places.add("")
        if places:
            found.setdefault(name, set()).update(places - {""})
    for name in list(_initialising(bodies, {name.rpartition(".")[2] for name in found})):
        found.setdefault(name, set())
    return found


def _initialising(
    bodies: list[tuple[str, Function, list[ast.AST]]], keeping: set[str]
) -> Iterator[str]:
    """Those that do something once, as in `if not self._loaded: self._load()`."""
    sets: defaultdict[str, set[str]] = defaultdict(set)
    for _, function, nodes in bodies:
        if function.name not in _BUILDERS:
            plain = (each for node in nodes if type(node) is ast.Assign for each in targets(node))
            sets[function.name] |= {each.attr for each in plain if type(each) is ast.Attribute}
    for name, function, nodes in bodies:
        tests = [node.test for node in nodes if isinstance(node, ast.If)]
        if not tests or function.name in _BUILDERS:
            continue
        called = {last_name(node) for node in nodes if isinstance(node, ast.Call)}
        changed = {each for callee in (function.name, *called) for each in sets.get(callee, ())}
        asked = mentions(n for n in walk(tests) if type(n) is not ast.Name)
        for_effect = {last_name(node.value) for node in nodes if isinstance(node, ast.Expr)}
        if changed & asked or for_effect & keeping:
            yield name


def _looks_on_disk(nodes: list[ast.AST]) -> bool:
    """As in `if not file.exists(): build(file)`."""
    return any(type(node) is ast.Call and last_name(node) in _PROBES for node in nodes)


def _wrapped(tree: ast.Module) -> Iterator[str]:
    """What is given to a cache, as in `@functools.cache` or `load = lru_cache(8)(_load)`."""
    for node in walk([tree]):
        if isinstance(node, _DEFINITIONS):
            if any(_CACHING.search(last_name(each)) for each in node.decorator_list):
                yield node.name
        elif isinstance(node, ast.Call) and node.args:
            cache, given = last_name(node), last_name(node.args[0])
            if _CACHING.search(cache) or (cache == "defaultdict" and not hasattr(builtins, given)):
                yield given


def _places(function: Function, nodes: list[ast.AST], around: set[str]) -> Iterator[str]:
    """Where it stores beyond its call. The name is empty where only it can read that again.

    `around` has the variables of the functions that it is nested in.
    """
    own, given = _assigned(nodes), _parameters(function)
    for node in nodes:
        if isinstance(node, ast.Global):
            yield from node.names
        elif isinstance(node, ast.Nonlocal):
            yield ""
        elif isinstance(node, ast.Assign) and _is_outside(node.value, own):
            # In `known = self._known`, the local name stands for more.
            aliases = own & {last_name(each) for each in node.targets if type(each) is ast.Name}
            own, given = own - aliases, given | aliases
    is_lazy = function.name not in _BUILDERS and any(isinstance(n, _BRANCHES) for n in nodes)
    for store in _stores(nodes):
        root, name = _root_and_name(store)
        if root in own or root in _LIBRARIES:
            continue
        if root not in given or root == "cls":
            yield "" if root in around else name
        elif is_lazy and _is_asked(name, store, nodes):
            yield ""


def _is_outside(value: ast.expr, own: set[str]) -> bool:
    return isinstance(value, ast.Attribute) or (isinstance(value, ast.Name) and value.id not in own)


def _assigned(nodes: list[ast.AST]) -> set[str]:
    return {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}


def _parameters(function: Function) -> set[str]:
    return {node.arg for node in ast.iter_child_nodes(function.args) if isinstance(node, ast.arg)}


def _stores(nodes: list[ast.AST]) -> Iterator[ast.expr]:
    """The attributes and containers into which something computed is put."""
    for node in nodes:
        if isinstance(node, _ASSIGNMENTS):
            if not isinstance(node.value, ast.Constant | None):
                yield from (e for e in targets(node) if not isinstance(e, ast.Name | ast.Starred))
        elif isinstance(node, ast.Call) and node.args:
            if last_name(node.func) in ("setattr", "__setattr__") and len(node.args) == 3:
                name = getattr(node.args[1], "value", None)
                yield ast.Attribute(node.args[0], name if isinstance(name, str) else "")
            elif isinstance(node.func, ast.Attribute) and node.func.attr in _STORING:
                yield node.func.value


def _root_and_name(node: ast.expr) -> tuple[str, str]:
    """`self` and `_known` of `self._known[key]`. What a call returns may be anyone's."""
    name = None
    while isinstance(node, ast.Attribute | ast.Subscript):
        if isinstance(node, ast.Attribute) and name is None:
            name = node.attr
        if isinstance(node, ast.Attribute) and node.attr == "__class__":
            return "cls", name or ""
        node = node.value
    root = node.id if isinstance(node, ast.Name) else ""
    return root, root if name is None else name


def _is_asked(name: str, store: ast.expr, nodes: list[ast.AST]) -> bool:
    """Whether the function also looks for what it stores there, as in `if self._x is None`."""
    if name in ("", "self", "__dict__"):
        return True
    storing = {*ast.walk(store)}
    return name in mentions(
        node
        for node in nodes
        if node not in storing and not isinstance(getattr(node, "ctx", None), ast.Store)
    )
