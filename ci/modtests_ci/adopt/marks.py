"""The pytest arguments that send a suite's GPU tests to a GPU, from its marks and options."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence

from modtests_ci.adopt.reading import parsed
from modtests_ci.adopt.suite import Suite
from modtests_ci.wording import listed

_KINDS = {"cuda": "gpus?|cuda", "rocm": "rocm", "mps": "mps", "xpu": "xpu"}
_NAME = (
    r"(?:(?:requires?|needs?|only|uses?|run|on|torch|with|multi|single)_?)*(?:{})(?:_only|_tests?)?"
)
_OPTION = re.compile(r"""addoption\(\s*["'](--[\w-]+)["']([^()]*)""")
_DEVICE_WORK = re.compile(r"cuda|gpu|accelerator|device", re.IGNORECASE)
_CELLS = re.compile(r"^\s*(import|from) modtests\b", re.MULTILINE)


def backend_arguments(suite: Suite) -> tuple[dict[str, list[str]], list[str]]:
    """For each backend that needs any; and what they rest on, in words."""
    used = {mark for source in (*suite.tests.values(), *suite.conftests) for mark in _marks(source)}
    marks = {backend: sorted(_for(backend, used)) for backend in _KINDS}
    every = [mark for names in marks.values() for mark in names]
    configured = _expression(suite.addopts)
    usual = _without(configured, every)
    arguments: dict[str, list[str]] = {}
    found = [f"the GPU mark{'s' * (len(every) > 1)} {listed(every)}"] if every else []
    if every and usual == configured:
        arguments["cpu"] = ["-m", _all_of(usual, *(f"not {mark}" for mark in every))]
    if unmarked := next(_unmarked(suite, every), "") if every else "":
        found.append(f"that {unmarked} seems to use a device without one, so a GPU runs every test")
    has_cells = any(map(_CELLS.search, suite.tests.values()))
    for backend, own in marks.items():
        words = list(_options("\n".join(suite.conftests), backend))
        if words:
            found.append(f"the option {' '.join(words)} in a conftest.py")
        if own and not unmarked:
            words += ["-m", _all_of(usual, " or ".join(own + ["mt_axes"] * has_cells))]
        elif own and usual != configured:
            words += ["-m", usual]  # pytest takes the last one.
        if words or (own and backend != "cuda"):  # The caller names cuda anyway.
            arguments[backend] = words
    return arguments, found


def _marks(source: str) -> Iterator[str]:
    """Not those in a comment or a string. Parsing is slow, so most files are spared it."""
    if re.search(rf"\bmark\.\w*({'|'.join(_KINDS.values())})", source, re.IGNORECASE):
        for node in ast.walk(parsed(source)):
            match node:
                case ast.Attribute(ast.Name("mark") | ast.Attribute(attr="mark"), name):
                    yield name


def _for(backend: str, names: Collection[str]) -> Iterator[str]:
    """`no_gpu` and `skip_cuda` are not among them."""
    pattern = _NAME.format(_KINDS[backend])
    return (name for name in names if re.fullmatch(pattern, name, re.IGNORECASE))


def _options(conftests: str, backend: str) -> Iterator[str]:
    for flag, rest in dict(_OPTION.findall(conftests)).items():
        if "store_true" in rest:
            yield from (flag for _ in _for(backend, [flag[2:].replace("-", "_")]))
        elif flag == "--device" and backend == "cuda":
            yield from (flag, backend)


def _expression(addopts: Sequence[str]) -> str:
    """That of the last `-m`."""
    pairs = zip(addopts, [*addopts[1:], ""], strict=False)
    return ["", *(word[2:] or then for word, then in pairs if word.startswith("-m"))][-1].strip()


def _without(expression: str, marks: Collection[str]) -> str:
    """As in `not slow` for `not (slow or gpu)`."""

    def rest(node: ast.expr) -> ast.expr | None:
        match node:
            case ast.Name(name) if name in marks:
                return None
            case ast.UnaryOp(operator, operand):
                return (kept := rest(operand)) and ast.UnaryOp(operator, kept)
            case ast.BoolOp(operator, values):
                others = [*filter(None, map(rest, values))]
                return ast.BoolOp(operator, others) if others[1:] else next(iter(others), None)
        return node

    if not set(re.findall(r"\w+", expression)).intersection(marks):
        return expression
    tree = parsed(expression).body
    kept = rest(tree[0].value) if tree and isinstance(tree[0], ast.Expr) else None
    return ast.unparse(kept) if kept else ""


def _all_of(*expressions: str) -> str:
    given = [*filter(None, expressions)]
    return " and ".join(f"({each})" if given[1:] and " or " in each else each for each in given)


def _unmarked(suite: Suite, marks: Sequence[str]) -> Iterator[str]:
    """Tests that no GPU would run, if it ran the marked ones alone."""
    marked = re.compile(rf"\bmark\.({'|'.join(marks)})\b")

    def within(body: Sequence[ast.stmt], prefix: str, above: str) -> Iterator[str]:
        assigned = (ast.unparse(node) for node in body if isinstance(node, ast.Assign))
        above += "".join(text for text in assigned if text.startswith("pytestmark"))
        for node in body:
            if isinstance(node, ast.ClassDef):
                decorators = " ".join(map(ast.unparse, node.decorator_list))
                yield from within(node.body, f"{prefix}::{node.name}", f"{above} {decorators} ")
            elif isinstance(node, ast.FunctionDef) and node.name.startswith("test"):
                text = f"{above} {ast.unparse(node)}"
                if _DEVICE_WORK.search(text) and not marked.search(text):
                    yield f"{prefix}::{node.name}"

    for name, source in suite.tests.items():
        if _DEVICE_WORK.search(source):
            yield from within(parsed(source).body, name, "")
