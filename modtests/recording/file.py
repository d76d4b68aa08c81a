"""The test file of a recording."""

import ast
import builtins
import hashlib
import itertools
import keyword
import re
import sys
import textwrap
from collections.abc import Collection, Iterable, Iterator

from modtests.recording import layout
from modtests.recording.entries import Definition, Entry, Omission, Recording, names_of
from modtests_ci.text import one_line
from modtests_ci.wording import plural

_MAKERS = (
    *("constant", "ids", "literal", "log_probabilities", "normal", "probabilities"),
    *("same_as", "uniform", "written"),
)
_STOCK = {
    "functools": ("", "functools"),
    "torch": ("", "torch"),
    "F": ("", "torch.nn.functional"),
    "nn": ("torch", "nn"),
    "modtests": ("", "modtests"),
    "Case": ("modtests", "Case"),
    **{name: ("modtests.inputs", name) for name in _MAKERS},
}
"""By the name that the source uses: the module to import from, and what."""

_MOST_NEVER_RAN = 300
_SEAL = "# Unedited, this file has the checksum {}."
_SEALED = re.compile(r"^# Unedited, this file has the checksum (\w+)\.\n", re.MULTILINE)


def is_unedited(content: bytes) -> bool:
    """Whether nothing is lost if it is replaced. Line ends and a BOM are no edit."""
    text = content.decode("utf-8-sig", "replace").replace("\r\n", "\n")
    seal = _SEALED.search(text)
    return not text.strip() or bool(seal and seal[1] == _checksum(_SEALED.sub("", text, 1)))


def text_of(recording: Recording, package: str, command: str, local: Collection[str]) -> str:
    """`local` has the top-level packages that are the project's own, which are imported last."""
    definitions = {t: each for entry in recording.entries for t, each in entry.definitions.items()}
    names = _names(definitions)
    constants = {names[t]: each.code for t, each in definitions.items() if each.kind == "constant"}
    functions = [
        "\n".join([f"def {names[token]}():", *layout.block(layout.renamed(each.code, names), 1)])
        for token, each in definitions.items()
        if each.kind == "function"
    ]
    assignments = "\n".join(f"{name} = {code}" for name, code in constants.items())
    suite = "\n".join(["test_modules = modtests.suite(", *_cases(recording, names), ")"])
    code = "\n\n\n".join(filter(None, ["\n".join(layout.block(assignments, 0)), *functions, suite]))
    used = {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
    imports = {name: source for name, source in _STOCK.items() if name in used} | {
        names[token]: (each.code, each.name)
        for token, each in definitions.items()
        if each.kind == "import"
    }
    head = f'"""Cases for the modules of {package}, recorded from its tests."""\n\n'
    head += f"# {one_line(command)}" + "  # noqa: E501" * (len(command) > layout.WIDTH - 2) + "\n"
    gap = "\n" * (3 if code.startswith("def ") else 2)
    notes = "".join(f"\n{section}\n" for section in _omissions(recording))
    rest = f"\n{_imports(imports, local)}{gap}{code}\n{notes}"
    return f"{head}{_SEAL.format(_checksum(head + rest))}\n{rest}"


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def _names(definitions: dict[str, Definition]) -> dict[str, str]:
    """Each token's name. pytest would take one that starts with `test` for a test."""
    taken = {*_STOCK, *vars(builtins), *keyword.kwlist, "module", "test_modules"}
    taken |= {
        line.partition(" = ")[0] for each in definitions.values() for line in each.code.split("\n")
    }
    names: dict[str, str] = {}
    constants: dict[str, str] = {}
    for token, each in sorted(definitions.items(), key=lambda pair: pair[1].kind != "import"):
        if each.kind == "constant" and each.code in constants:
            names[token] = constants[each.code]
            continue
        wish = each.name if each.name.isidentifier() else "value"
        wish = f"Recorded{wish}" if wish.startswith("Test") else wish
        wish = f"make_{wish}" if each.kind == "function" and wish.startswith("test") else wish
        wishes: Iterable[str] = (f"{wish}_{number}" for number in itertools.count(2))
        if each.kind == "import":
            prefix = each.code.rpartition(".")[2].title().replace("_", "")
            wishes = itertools.chain([prefix + wish] * wish[0].isupper(), wishes)
        elif each.kind == "function" and wish in taken - set(names.values()):
            wish = f"make_{wish}"
            wishes = (f"{wish}_{number}" for number in itertools.count(2))
        names[token] = next(name for name in itertools.chain([wish], wishes) if name not in taken)
        taken.add(names[token])
        constants[each.code] = names[token]
    return names


def _cases(recording: Recording, names: dict[str, str]) -> Iterator[str]:
    ids = names_of(recording)
    for module, entries in itertools.groupby(recording.entries, lambda entry: entry.module):
        yield f"    # {one_line(module)}"
        for entry in entries:
            for note in entry.notes:
                yield from _comment(note, "    # ", "    # ")
            yield from layout.element(_named(entry, ids[entry.module, entry.name], names), 1)


def _named(entry: Entry, name: str, names: dict[str, str]) -> str:
    """With `name=`, unless the factory is the class of that name."""
    call = ast.parse(entry.code, mode="eval").body
    assert isinstance(call, ast.Call)
    factory = entry.definitions.get(getattr(call.args[0], "id", ""))
    if not (factory and factory.kind == "import" and factory.name == name):
        call.keywords.append(ast.keyword("name", ast.Constant(name)))
    return layout.renamed(ast.unparse(call), names)


def _imports(imports: dict[str, tuple[str, str]], local: Collection[str]) -> str:
    """In the order of isort, as ruff has it."""
    sections: dict[int, list[tuple[object, str]]] = {}
    members: dict[tuple[str, str], list[str]] = {}
    for name, (module, own) in imports.items():
        alias = f" as {name}" * (name != own)
        members.setdefault((module, own if alias or not module else ""), []).append(own + alias)
    for (module, single), listed in members.items():
        top = (module or single).partition(".")[0]
        section = 0 if top in sys.stdlib_module_names else 2 if top in local else 1
        listed.sort(key=_member_order)
        line = f"from {module} import {', '.join(listed)}" if module else f"import {listed[0]}"
        if module and len(line) > layout.WIDTH:
            line = "\n".join([f"from {module} import (", *(f"    {x}," for x in listed), ")"])
        order = bool(module), _natural(module or single), _member_order(listed[0])
        sections.setdefault(section, []).append((order, line))
    return "\n\n".join("\n".join(x for _, x in sorted(sections[at])) for at in sorted(sections))


def _member_order(member: str) -> tuple[int, list[tuple[str, int]], str]:
    name = member.partition(" ")[0]
    return (
        0 if len(name) > 1 and name.isupper() else 1 if name[0].isupper() else 2,
        _natural(name),
        name,
    )


def _natural(name: str) -> list[tuple[str, int]]:
    """Digits count as the number that they make."""
    parts = re.findall(r"\d+|\D", name.lower())
    return [("0", int(part)) if part.isdecimal() else (part, 0) for part in parts]


def _omissions(recording: Recording) -> Iterator[str]:
    for why, title in (("unwritten", "could not be written"), ("too large", "had no small call")):
        if omitted := recording.omitted(why):  # type: ignore[arg-type]
            lines = (_listed(f"{o.module}.{o.name}: {o.explanation}") for o in omitted)
            yield "\n".join([f"# {plural(len(omitted), 'class')} {title}:", *lines])
    if idle := recording.omitted("never ran"):
        yield "\n".join([f"# {plural(len(idle), 'class')} never ran:", *_idle(idle, recording)])


def _idle(idle: list[Omission], recording: Recording) -> Iterator[str]:
    """Of very many, those that lie beside a class with a case."""
    near = {entry.module for entry in recording.entries}
    shown = idle if len(idle) <= _MOST_NEVER_RAN else [o for o in idle if o.module in near]
    shown = shown[:_MOST_NEVER_RAN]
    for module, classes in itertools.groupby(shown, lambda each: each.module):
        yield _listed(f"{module}: {', '.join(each.name for each in classes)}")
    if len(idle) > len(shown):
        rest = f"and {len(idle) - len(shown):,} more. " * bool(shown)
        yield _listed(f"{rest}Record a subpackage to see them all.")


def _listed(text: str) -> str:
    return "\n".join(_comment(text, "#   ", "#     "))


def _comment(text: str, first: str, rest: str) -> list[str]:
    return textwrap.wrap(
        one_line(text),
        layout.WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_on_hyphens=False,
        break_long_words=False,
    )
