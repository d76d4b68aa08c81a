"""RNN, LSTM and GRU, and their cells."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

from modtests import COMPLEX, Case, Dim, State, Xfail
from modtests.catalogue._formulas import positive_part, project
from modtests.catalogue._noise import dropout, dropout_cases
from modtests.catalogue._variants import VALUE_CHECKS, edge, expecting, given, refusal, unbatched
from modtests.catalogue.activations import logistic
from modtests.inputs import Maker, normal
from modtests.torch_internals import onednn_lacks_bfloat16

FEATURES, HIDDEN, STEPS, BATCH = Dim(2), Dim(3), Dim(3), Dim(4)
SIZES = {"input_size": FEATURES, "hidden_size": HIDDEN}
FIXED = {name: int(size) for name, size in SIZES.items()}
"""For the cases that leave it to the main one to vary the widths."""

NO_BFLOAT16_KERNEL = Xfail(
    "autocast",
    "under autocast, LSTM asks oneDNN for a bfloat16 kernel that this processor lacks",
    backend="cpu",
    raises=RuntimeError,
    match="could not create a primitive descriptor",
)
NEEDS_CONTIGUOUS_STATE = Xfail(
    ("non_contiguous_tensors", "*"),
    "cuDNN refuses a hidden state that is not contiguous",
    backend=("sim", "cuda"),
    raises=RuntimeError,
    match="rnn: [hc]x is not contiguous",
)
VIEWS_ITS_WEIGHTS = Xfail(
    ("layouts", "*"),
    "for cuDNN, torch calls view() on each weight, which fails for a slice or a transpose",
    when={"weights": "transposed"},
    backend="cuda",
    raises=RuntimeError,
    match="view size is not compatible",
)

Memory = tuple[Tensor, ...]
"""(h,), or (h, c) for an LSTM."""
Step = Callable[[State, Tensor, Tensor, Memory], Memory]
"""The next memory, from W_ih x + b_ih, W_hh h + b_hh and the last memory."""


def elman(m: State, from_input: Tensor, from_hidden: Tensor, memory: Memory) -> Memory:
    total = from_input + from_hidden
    return (positive_part(total) if m.option("nonlinearity", "tanh") == "relu" else total.tanh(),)


def lstm(m: State, from_input: Tensor, from_hidden: Tensor, memory: Memory) -> Memory:
    total = from_input + from_hidden
    i, f, _, o = logistic(total).chunk(4, -1)
    c = f * memory[1] + i * total.chunk(4, -1)[2].tanh()
    return o * c.tanh(), c


def gru(m: State, from_input: Tensor, from_hidden: Tensor, memory: Memory) -> Memory:
    r, z, _ = logistic(from_input + from_hidden).chunk(3, -1)
    xn, hn = from_input.chunk(3, -1)[2], from_hidden.chunk(3, -1)[2]
    return ((1 - z) * (xn + r * hn).tanh() + z * memory[0],)


def _affine(m: State, suffix: str, x: Tensor) -> Tensor:
    return project(x, m[f"weight{suffix}"], m[f"bias{suffix}"] if m.option("bias", True) else None)


def _advance(m: State, step: Step, suffix: str, from_input: Tensor, memory: Memory) -> Memory:
    h, *rest = step(m, from_input, _affine(m, f"_hh{suffix}", memory[0]), memory)
    return (project(h, m[f"weight_hr{suffix}"]) if m.option("proj_size", 0) else h, *rest)


def _initial(m: State, step: Step, hx: Any, x: Tensor, shape: tuple[int, ...]) -> Memory:
    if hx is not None:
        return (hx,) if isinstance(hx, Tensor) else tuple(hx)
    hidden = m.option("hidden_size")
    widths = (m.option("proj_size", 0) or hidden, hidden) if step is lstm else (hidden,)
    return tuple(x.new_zeros(*shape, width) for width in widths)


def _returned(memory: Memory) -> Tensor | Memory:
    return memory[0] if len(memory) == 1 else memory


def cell(step: Step, m: State, x: Tensor, hx: Any = None) -> Tensor | Memory:
    memory = _initial(m, step, hx, x, x.shape[:-1])
    return _returned(_advance(m, step, "", _affine(m, "_ih", x), memory))


def _layers(m: State, step: Step, x: Tensor, hx: Any, alive: Tensor | None) -> tuple[Tensor, Any]:
    """Run over `x` of shape (steps, *, features). Memory stands still where not `alive`."""
    layers = m.option("num_layers", 1)
    directions = ("", "_reverse") if m.option("bidirectional", False) else ("",)
    initial = _initial(m, step, hx, x, (layers * len(directions), *x.shape[1:-1]))
    final: list[Memory] = []
    for layer in range(layers):
        x, sweeps = dropout(m, x) if layer else x, []
        for direction in directions:
            memory, outputs = tuple(part[len(final)] for part in initial), {}
            from_input = _affine(m, f"_ih_l{layer}{direction}", x).unbind()
            for t in sorted(range(len(x)), reverse=bool(direction)):
                new = _advance(m, step, f"_l{layer}{direction}", from_input[t], memory)
                if alive is not None:
                    pairs = zip(new, memory, strict=True)
                    new = tuple(torch.where(alive[t, :, None], now, old) for now, old in pairs)
                memory, outputs[t] = new, new[0]
            final.append(memory)
            sweeps.append(torch.stack([outputs[t] for t in range(len(x))]))
        x = torch.cat(sweeps, -1)
    return x, _returned(tuple(torch.stack(parts) for parts in zip(*final, strict=True)))


def network(step: Step, m: State, x: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
    if isinstance(x, PackedSequence):
        # Packed data lists the living sequences step by step, the longest first.
        rank = x.unsorted_indices
        assert rank is not None
        alive = rank < x.batch_sizes[:, None]
        row = (x.batch_sizes.cumsum(0) - x.batch_sizes)[:, None] + rank
        output, memory = _layers(m, step, x.data[row * alive], hx, alive)
        return x._replace(data=output[alive][row[alive].argsort()]), memory
    if x.dim() == 3 and m.option("batch_first", False):
        output, memory = _layers(m, step, x.transpose(0, 1), hx, None)
        return output.transpose(0, 1), memory
    return _layers(m, step, x, hx, None)


def cases() -> Iterator[Case]:
    for name, step in (("RNN", elman), ("LSTM", lstm), ("GRU", gru)):
        yield from _cells(getattr(nn, f"{name}Cell"), step)
        yield from _networks(getattr(nn, name), step)


def _hx(step: Step, *shape: int) -> Any:
    return ((*shape, HIDDEN),) * 2 if step is lstm else (*shape, HIDDEN)


def _ragged() -> PackedSequence:
    """The sequences have, in turn, two thirds of the steps, all of them, and a third."""
    thirds = torch.tensor([2, 3, 1])[torch.arange(BATCH) % 3]
    padded = torch.randn(STEPS, BATCH, FIXED["input_size"], dtype=torch.float64)
    return pack_padded_sequence(padded, (thirds * STEPS + 2) // 3, enforce_sorted=False)


def _cells(cls: type[nn.Module], step: Step) -> Iterator[Case]:
    unit = Case(cls, kwargs=SIZES, reference=partial(cell, step), modes_differ=False)
    yield given(unit, (BATCH, FEATURES), _hx(step, BATCH))
    yield edge(unit, (BATCH, FEATURES), bias=False)
    yield edge(unit, normal((BATCH, FEATURES), std=30), _hx(step, BATCH))
    yield edge(unit, (0, FEATURES))
    yield unbatched(unit, (FEATURES,), _hx(step))
    yield _on_complex(given(unit, normal((BATCH, FEATURES), std=0.3)))
    yield refusal(unit, RuntimeError, "inconsistent input_size", (BATCH, 5))
    yield refusal(unit, RuntimeError, "batch size", (BATCH, FEATURES), _hx(step, 5))
    yield refusal(unit, ValueError, "1D or 2D", (1, BATCH, FEATURES))
    if step is elman:
        yield given(unit, (BATCH, 2), (BATCH, 3), nonlinearity="relu", **FIXED)


def _on_complex(case: Case) -> Case:
    return replace(case, dtypes=COMPLEX, only=("forward", "grad"))


def _networks(cls: type[nn.Module], step: Step) -> Iterator[Case]:
    net = Case(cls, kwargs=SIZES, reference=partial(network, step), modes_differ=False, batch_dim=1)
    net = expecting(net, VIEWS_ITS_WEIGHTS)
    x, short = (STEPS, BATCH, FEATURES), (Dim(2, name="steps"), BATCH, FEATURES)
    ragged = Maker(_ragged, "packed sequences")
    # cuDNN and oneDNN have other kernels for inference.
    yield replace(given(net, x, _hx(step, 1, BATCH)), modes=("train", "eval"), only=["forward"])
    faults = [NO_BFLOAT16_KERNEL] if step is lstm and onednn_lacks_bfloat16() else []
    yield expecting(given(net, short, _hx(step, 1, BATCH)), *faults, NEEDS_CONTIGUOUS_STATE)
    yield replace(given(net, ragged, bias=False, **FIXED), batch_dim=None)

    deep = given(net, num_layers=2, bidirectional=True)
    rows = edge(deep, (4, 2, 2), _hx(step, 4, 4), batch_first=True, input_size=2)
    rows = expecting(rows, NEEDS_CONTIGUOUS_STATE)
    yield replace(rows, batch_dim=None, only=(*VALUE_CHECKS, "sizes", "layouts"))
    yield edge(deep, ragged, _hx(step, 4, BATCH))
    yield unbatched(net, (STEPS, FEATURES), _hx(step, 1), batch_first=True)
    yield edge(net, normal(x, std=30), bias=False)
    yield edge(net, (STEPS, 0, FEATURES))
    yield _on_complex(given(net, normal((2, BATCH, FEATURES), std=0.3)))
    yield from dropout_cases(given(net, (1, BATCH, FEATURES), num_layers=2))

    if step is elman:
        yield given(net, (3, BATCH, 2), nonlinearity="relu", **FIXED)
        yield refusal(net, ValueError, "Unknown nonlinearity", nonlinearity="gelu")
    if step is lstm:
        width = Dim(2)
        hx = (1, BATCH, width), (1, BATCH, width + 1)
        widths = {"input_size": 2, "hidden_size": width + 1, "proj_size": width}
        yield expecting(given(net, (2, BATCH, 2), hx, **widths), NEEDS_CONTIGUOUS_STATE)
        yield edge(deep, ragged, proj_size=2)
    yield refusal(net, ValueError, "proj_size", proj_size=HIDDEN)
    yield refusal(net, ValueError, "dropout should be", dropout=1.5)
    yield refusal(net, RuntimeError, "must be equal to input_size", (STEPS, BATCH, 5))
    yield refusal(net, RuntimeError, "Expected hidden", x, _hx(step, 2, BATCH))
    yield refusal(net, RuntimeError, "larger than 0", (0, BATCH, FEATURES))
