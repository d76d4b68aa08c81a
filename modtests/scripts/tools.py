"""How a script calls a module through a checkpoint, the compiler, an exporter or vmap."""

from collections.abc import Mapping

from modtests.scripts.source import Source

TOOLS = ("checkpoint", "compile", "inductor", "export", "onnx", "vmap")
"""The checks that have such a script. That of `ddp` would need processes of its own."""

WITHOUT_GRADIENTS = ("export", "onnx")


def spelled(
    tool: str,
    source: Source,
    callee: str,
    args: list[str],
    kwargs: Mapping[str, str],
    tensors: list[str],
    is_bare: bool,
    exported: tuple[str, list[str]] | None = None,
) -> list[str]:
    """Lines that set `output`. `tensors` are the inputs' variables; a bare output is one tensor.

    A program that is `exported` on other inputs comes as an expression, and the lines before it.
    """
    call = source.call(callee, args, kwargs)
    if tool == "checkpoint":
        wrapped = source.call("checkpoint", [callee, *args], {**kwargs, "use_reentrant": "False"})
        return ["from torch.utils.checkpoint import checkpoint", f"output = {wrapped}"]
    if tool in ("compile", "inductor"):
        backend = "aot_eager" if tool == "compile" else tool
        return [f'output = torch.compile(lambda: {call}, backend="{backend}")()']
    if tool == "vmap":
        stacks = ", ".join(f"torch.stack([{x}, {x}.detach().roll(1)])" for x in tensors)
        mapped = f"torch.vmap(lambda {', '.join(tensors)}: {call})({stacks})"
        return [f"output = {mapped}[0]" if is_bare else f"output = [y[0] for y in {mapped}]"]
    program, lines = exported or (export(source, callee, args, kwargs), [])
    if tool == "export":
        output = source.call("program.module()", args, kwargs)
        return [*lines, f"program = {program}", f"output = {output}"]
    return [
        *lines,
        f"program = {program}",
        "program = torch.onnx.export(program, verbose=False)",
        f"output = {source.call('program', args, kwargs)}{'[0]' * is_bare}",
    ]


def export(
    source: Source, callee: str, args: list[str], kwargs: Mapping[str, str], **more: str
) -> str:
    example = [callee, f"({', '.join(args)}{',' * (len(args) == 1)})"]
    named = {"kwargs": source.call("dict", [], kwargs)} if kwargs else {}
    return source.call("torch.export.export", example, named | more)


def free_shapes(axes: Mapping[str, list[int]]) -> list[str]:
    """Lines that set `shapes`, in which these axes of these variables are free."""
    lines = ["shapes = torch.export.ShapesCollection()"]
    for x, free in axes.items():
        lines.append(f"shapes[{x}] = {{{', '.join(f'{a}: torch.export.Dim.AUTO' for a in free)}}}")
    return lines
