"""MultiheadAttention, with each kind of mask and on each of its three paths.

It computes the weights itself when asked for them, calls the fused kernel when not, and has a
native fast path for self-attention at inference.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn

from modtests import Case, Dim, State, Xfail
from modtests.catalogue._formulas import project
from modtests.catalogue._noise import dropout, dropout_cases
from modtests.catalogue._variants import (
    VALUE_CHECKS,
    called,
    edge,
    given,
    known_fault,
    refusal,
    unbatched,
)
from modtests.catalogue._weights import starting_at
from modtests.inputs import Maker, constant, normal, same_as, uniform

HEADS, HEAD_WIDTH, BATCH, QUERIES, KEYS = Dim(2), Dim(3), Dim(2), Dim(3), Dim(4)
WIDTH = HEADS * HEAD_WIDTH
NARROW = int(WIDTH)
"""For the cases that leave it to another to vary the heads."""

HINT_HIDES_ADDED_KEYS = Xfail(
    "forward",
    "is_causal=True masks the keys that add_bias_kv and add_zero_attn append",
    match="output.* differs",
)
BIAS_ROUNDED_TWICE = Xfail(
    "forward",
    "the CPU's fused kernel adds a bias to large scores with another rounding in backward",
    backend="cpu",
    match="the gradient of .* differs",
)
DROPS_NAN = Xfail(
    "values",
    "without a mask, the CPU's fused kernel turns a NaN query into 0 if there are few keys",
    when={"values": "nan"},
    backend="cpu",
    match="loses a NaN",
)
KEEPS_NOTHING = Xfail(
    ("forward", "*"),
    "with dropout=1, CUDA's fused attention raises, or multiplies by 1 / (1 - p) and gives NaN",
    dtype=(torch.float32, torch.float16, torch.bfloat16),
    backend="cuda",
    mode="train",
    match=r"p_dropout < 1|actual nan",
)


def causal(queries: int, keys: int | None = None) -> Maker:
    shape = (queries, keys or queries)
    return Maker(lambda: torch.arange(shape[1]) > torch.arange(shape[0])[:, None], f"causal{shape}")


def padding(*shape: int, left: bool = False) -> Maker:
    """A mask that leaves the samples, in turn, half their keys, all of them, and a quarter."""

    def make() -> Tensor:
        quarters = torch.tensor([2, 4, 1])[torch.arange(math.prod(shape[:-1])) % 3]
        hidden = 4 * torch.arange(shape[-1]) >= quarters[:, None] * shape[-1]
        return (hidden.flip(1) if left else hidden).reshape(shape)

    return Maker(make, f"{'left ' * left}padding{shape}")


def scattered(*shape: int) -> Maker:
    """A mask that hides one key from each query. Never the first, so that no row is empty."""
    return Maker(
        lambda: torch.arange(shape[-1]) == torch.randint(1, max(shape[-1], 2), (*shape[:-1], 1)),
        f"scattered{shape}",
    )


def _biased(mask: Maker, std: float) -> object:
    """An additive mask: -inf where `mask` hides a key, and Gaussian elsewhere."""

    def make() -> Tensor:
        hidden = torch.as_tensor(mask.make())
        return (std * torch.randn(hidden.shape)).masked_fill(hidden, -math.inf)

    return constant(Maker(make, f"additive {mask}, std={std}"))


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
    scores = q / math.sqrt(q.shape[-1]) @ k.mT
    masks = [] if key_padding_mask is None else [_additive(key_padding_mask)[..., None, None, :]]
    if attn_mask is not None:
        shape = attn_mask.shape if attn_mask.dim() == 2 else (*q.shape[:-1], key.shape[-2])
        masks.append(_additive(attn_mask).reshape(shape))
    for mask in masks:
        added = mask.new_zeros(*mask.shape[:-1], k.shape[-2] - key.shape[-2])
        scores = scores + torch.cat([mask, added], -1)
    # Dividing last, as fused kernels do, shows the cancellation that their gradients have.
    top = scores.detach().amax(-1, keepdim=True)
    powers = (scores - top).exp()
    kept, total = dropout(m, powers), powers.sum(-1, keepdim=True)
    attended = kept @ v / total
    if not need_weights:
        # A fused backward finds the weights again from top + log(total). This is 1 but for that.
        again = (total * (top - (top + total.log())).exp()).detach()
        attended = starting_at(attended * again, attended.detach())
    bias = m.out_proj.bias if m.option("bias", True) else None
    output = project(attended.transpose(-3, -2).flatten(-2), m.out_proj.weight, bias)
    weights = kept / total if need_weights else None
    if weights is not None and average_attn_weights:
        weights = weights.mean(-3)
    return output.transpose(0, 1) if steps_first else output, weights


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
    yield from _long(given(layer, embed_dim=NARROW, num_heads=2))


def _across(layer: Case) -> Iterator[Case]:
    query, key = (QUERIES, BATCH, WIDTH), (KEYS, BATCH, WIDTH)
    inputs, key_width = [query, key, key], Dim(3)
    masked = called(
        layer, attn_mask=scattered(QUERIES, KEYS), key_padding_mask=padding(BATCH, KEYS)
    )
    biased = called(
        layer, attn_mask=(BATCH * HEADS, QUERIES, KEYS), key_padding_mask=constant((BATCH, KEYS))
    )
    yield given(
        called(masked, need_weights=False),
        query,
        (KEYS, BATCH, key_width),
        (KEYS, BATCH, key_width + 2),
        kdim=key_width,
        vdim=key_width + 2,
        bias=False,
    )
    few = [(steps, BATCH, NARROW) for steps in (QUERIES, KEYS, KEYS)]
    yield given(masked, *few, embed_dim=NARROW, num_heads=2, add_bias_kv=True, add_zero_attn=True)
    yield edge(called(biased, average_attn_weights=False), query, key, same_as(1))
    yield edge(called(biased, need_weights=False), *inputs, add_bias_kv=True)
    yield edge(layer, normal(query, std=3), normal(key, std=3), normal(key, std=100))
    yield edge(layer, (0, QUERIES, WIDTH), (0, KEYS, WIDTH), same_as(1), batch_first=True)

    one = called(layer, attn_mask=scattered(HEADS, QUERIES, KEYS), key_padding_mask=padding(KEYS))
    yield unbatched(one, (QUERIES, WIDTH), (KEYS, WIDTH), (KEYS, WIDTH))

    short = [(1, BATCH, WIDTH), (2, BATCH, WIDTH), (2, BATCH, WIDTH)]
    yield from dropout_cases(given(called(layer, need_weights=True), *short))
    # In float32, no fused kernel takes heads of this width.
    in_halves = replace(KEEPS_NOTHING, dtype=(torch.float16, torch.bfloat16))
    yield from dropout_cases(given(called(layer, need_weights=False), *short), in_halves)

    yield refusal(layer, AssertionError, "divisible by num_heads", num_heads=4)
    yield refusal(layer, AssertionError, "does not match", query, key, query)
    yield called(refusal(layer, RuntimeError, "Need attn_mask", *inputs), is_causal=True)
    yield called(refusal(layer, RuntimeError, "2D attn_mask", *inputs), attn_mask=causal(2))


def _within(layer: Case) -> Iterator[Case]:
    inputs = [(BATCH, QUERIES, WIDTH), same_as(0), same_as(0)]
    fast = replace(given(layer, *inputs, batch_first=True), modes=("train", "eval"))
    hinted = called(fast, attn_mask=causal(QUERIES), is_causal=True, need_weights=False)
    padded = called(fast, key_padding_mask=padding(BATCH, QUERIES))
    per_head = scattered(BATCH * HEADS, QUERIES, QUERIES)
    narrow = given(fast, (2, QUERIES, NARROW), *inputs[1:], embed_dim=NARROW, num_heads=2)
    yield replace(narrow, batch_dim=0)
    yield edge(hinted, *inputs)
    yield edge(padded, *inputs)
    yield edge(called(padded, attn_mask=per_head, average_attn_weights=False), *inputs)
    yield known_fault(given(hinted, *inputs, add_bias_kv=True), HINT_HIDES_ADDED_KEYS)


def _long(layer: Case) -> Iterator[Case]:
    """Padding on the left hides the first blocks of keys, which a fused kernel takes one by one."""
    hidden = padding(2, KEYS, left=True)
    masks = {"attn_mask": scattered(QUERIES, KEYS), "key_padding_mask": hidden}
    plain, biased = ({name: _biased(each, std) for name, each in masks.items()} for std in (0, 1))
    across = [(QUERIES, 2, NARROW), (KEYS, 2, NARROW), (KEYS, 2, NARROW)]
    fused = called(layer, need_weights=False)
    yield _only(given(called(layer, **biased), *across), "values")
    yield _only(given(called(fused, **plain), *across), "layouts", "values")
    yield _only(given(called(fused, **biased), *across), "sizes")
    few = uniform((3, 2, NARROW), 0, 1)  # Of one sign, so that the query alone gets the NaN.
    unmasked = _only(given(fused, (3, 2, NARROW), few, few), "values")
    yield replace(unmasked, dtypes=[torch.float32], xfail=[DROPS_NAN])
    if torch.backends.cpu.get_cpu_capability().startswith("AVX"):  # These fuse multiply and add.
        large = [normal((steps, 2, NARROW), std=1e3) for steps in (64, 4, 4)]
        bias = called(fused, attn_mask=constant((64, 4)))
        yield known_fault(given(bias, *large), BIAS_ROUNDED_TWICE)

    within = given(fused, (2, KEYS, NARROW), same_as(0), same_as(0), batch_first=True)
    yield _only(called(within, attn_mask=causal(KEYS), is_causal=True), "sizes")
    padded = replace(called(within, key_padding_mask=hidden), modes=["eval"])
    yield _only(padded, "values", "calls")


def _only(case: Case, *checks: str) -> Case:
    return replace(case, only=(*VALUE_CHECKS, *checks))
