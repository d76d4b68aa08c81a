"""MultiheadAttention, with each kind of mask and on each of its three paths.

It computes the weights itself when asked for them, calls the fused kernel when not, and has a
native fast path for self-attention at inference.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn

from modtests import Case, State, Xfail
from modtests.catalogue._formulas import project
from modtests.catalogue._noise import dropout, dropout_cases
from modtests.catalogue._variants import called, edge, given, known_fault, refusal, unbatched
from modtests.catalogue.softmax import log_shares
from modtests.inputs import Maker, constant, normal, same_as

WIDTH, HEADS, BATCH, QUERIES, KEYS = 6, 2, 2, 3, 4

HINT_HIDES_ADDED_KEYS = Xfail(
    "forward",
    "is_causal=True masks the keys that add_bias_kv and add_zero_attn append",
    match="output.* differs",
)


def causal(steps: int) -> Tensor:
    return torch.ones(steps, steps, dtype=torch.bool).triu(1)


def padding(*lengths: int) -> Tensor:
    return torch.arange(max(lengths)) >= torch.tensor(lengths)[:, None]


def scattered(*shape: int) -> Maker:
    """A mask that hides one key from each query. Never the first, so that no row is empty."""
    return Maker(
        lambda: torch.arange(shape[-1]) == torch.randint(1, shape[-1], (*shape[:-1], 1)),
        f"scattered{shape}",
    )


def _additive(mask: Tensor) -> Tensor:
    return mask if mask.is_floating_point() else torch.where(mask, -math.inf, 0.0).double()


def _projections(m: State, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
    width = query.shape[-1]
    if m.option("kdim", width) == m.option("vdim", width) == width:
        weights = m.in_proj_weight.chunk(3)
    else:
        weights = m.q_proj_weight, m.k_proj_weight, m.v_proj_weight
    biases = m.in_proj_bias.chunk(3) if m.option("bias", True) else [None] * 3
    q, k, v = map(project, (query, key, value), weights, biases)
    added = [(m.bias_k[0], m.bias_v[0])] if m.option("add_bias_kv", False) else []
    if m.option("add_zero_attn", False):
        added.append((q.new_zeros(1, width), q.new_zeros(1, width)))
    for pair in added:
        k, v = (
            torch.cat([x, row.expand(*x.shape[:-2], 1, width)], -2)
            for x, row in zip((k, v), pair, strict=True)
        )
    return [x.unflatten(-1, (m.option("num_heads"), -1)).transpose(-3, -2) for x in (q, k, v)]


def attention(
    m: State,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """`is_causal` is a hint that `attn_mask` is causal, and so changes nothing."""
    steps_first = query.dim() == 3 and not m.option("batch_first", False)
    if steps_first:
        query, key, value = (x.transpose(0, 1) for x in (query, key, value))
    q, k, v = _projections(m, query, key, value)
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    own, added = scores[..., : key.shape[-2]], scores[..., key.shape[-2] :]
    if attn_mask is not None:
        own = own + _additive(attn_mask if attn_mask.dim() == 2 else attn_mask.reshape(own.shape))
    if key_padding_mask is not None:
        own = own + _additive(key_padding_mask)[..., None, None, :]
    weights = dropout(m, log_shares(torch.cat([own, added], -1), -1).exp())
    bias = m.out_proj.bias if m.option("bias", True) else None
    output = project((weights @ v).transpose(-3, -2).flatten(-2), m.out_proj.weight, bias)
    shown = weights.mean(-3) if average_attn_weights else weights
    return output.transpose(0, 1) if steps_first else output, shown if need_weights else None


def cases() -> Iterator[Case]:
    layer = Case(
        nn.MultiheadAttention,
        kwargs={"embed_dim": WIDTH, "num_heads": HEADS},
        reference=attention,
        modes_differ=False,
        batch_dim=None,
    )
    yield from _across(layer)
    yield from _within(layer)


def _across(layer: Case) -> Iterator[Case]:
    query, key = (QUERIES, BATCH, WIDTH), (KEYS, BATCH, WIDTH)
    inputs = [query, key, key]
    masked = called(layer, attn_mask=scattered(QUERIES, KEYS), key_padding_mask=padding(KEYS, 2))
    biased = called(
        layer, attn_mask=(BATCH * HEADS, QUERIES, KEYS), key_padding_mask=constant((BATCH, KEYS))
    )
    yield given(masked, *inputs, add_bias_kv=True, add_zero_attn=True)
    yield given(
        called(masked, need_weights=False),
        query,
        (KEYS, BATCH, 3),
        (KEYS, BATCH, 5),
        kdim=3,
        vdim=5,
        bias=False,
    )
    yield edge(called(biased, average_attn_weights=False), query, key, same_as(1))
    yield edge(called(biased, need_weights=False), *inputs, add_bias_kv=True)
    yield edge(layer, normal(query, std=3), normal(key, std=3), normal(key, std=100))
    yield edge(layer, (0, QUERIES, WIDTH), (0, KEYS, WIDTH), same_as(1), batch_first=True)

    one = called(
        layer, attn_mask=scattered(HEADS, QUERIES, KEYS), key_padding_mask=padding(KEYS, 3)[1]
    )
    yield unbatched(one, (QUERIES, WIDTH), (KEYS, WIDTH), (KEYS, WIDTH))

    short = [(1, BATCH, WIDTH), (2, BATCH, WIDTH), (2, BATCH, WIDTH)]
    for need_weights in (True, False):
        yield from dropout_cases(given(called(layer, need_weights=need_weights), *short))

    yield refusal(layer, AssertionError, "divisible by num_heads", num_heads=4)
    yield refusal(layer, AssertionError, "does not match", query, key, query)
    yield called(refusal(layer, RuntimeError, "Need attn_mask", *inputs), is_causal=True)
    yield called(refusal(layer, RuntimeError, "2D attn_mask", *inputs), attn_mask=causal(2))


def _within(layer: Case) -> Iterator[Case]:
    inputs = [(BATCH, QUERIES, WIDTH), same_as(0), same_as(0)]
    fast = replace(given(layer, *inputs, batch_first=True), modes=("train", "eval"))
    hinted = called(fast, attn_mask=causal(QUERIES), is_causal=True, need_weights=False)
    padded = called(fast, key_padding_mask=padding(2, QUERIES))
    per_head = scattered(BATCH * HEADS, QUERIES, QUERIES)
    yield replace(fast, batch_dim=0)
    yield edge(hinted, *inputs)
    yield edge(padded, *inputs)
    yield edge(called(padded, attn_mask=per_head, average_attn_weights=False), *inputs)
    yield known_fault(given(hinted, *inputs, add_bias_kv=True), HINT_HIDES_ADDED_KEYS)
