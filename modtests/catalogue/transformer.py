"""Transformer layers, their stacks, and the whole model."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from modtests import Dim, State
from modtests.case import MODES, Case, Xfail
from modtests.catalogue._formulas import passed_on, positive_part, project
from modtests.catalogue._noise import dropout, dropout_cases
from modtests.catalogue._variants import (
    VARIED_CHECKS,
    called,
    edge,
    expecting,
    given,
    known_fault,
    refusal,
    unbatched,
)
from modtests.catalogue.activations import gelu
from modtests.catalogue.attention import KEEPS_NOTHING, attention, causal, padding, scattered
from modtests.catalogue.normalisation import layer_norm
from modtests.inputs import constant, normal

WIDTH, BATCH, TARGET = 8, Dim(2), Dim(3, name="length")
SOURCE = TARGET + 1
SRC, TGT = (SOURCE, BATCH, WIDTH), (TARGET, BATCH, WIDTH)
SRC_ROWS, TGT_ROWS = (BATCH, SOURCE, WIDTH), (BATCH, TARGET, WIDTH)
"""The same with `batch_first`."""
SIZES = {"d_model": WIDTH, "nhead": 2, "dim_feedforward": 5, "dropout": 0.0}
HEADS, HEAD_WIDTH, HIDDEN, LENGTH = Dim(2), Dim(4), Dim(5), Dim(4)
WIDTHS = {"d_model": HEADS * HEAD_WIDTH, "nhead": HEADS, "dim_feedforward": HIDDEN}
"""Free on the encoder layer's fast path. The other paths call modules that vary their own."""
OPTIONS = {"activation": "gelu", "layer_norm_eps": 0.25, "norm_first": True}
NORM = Case(nn.LayerNorm, (WIDTH,), {"eps": 0.5})

FAST_PATH = ("cpu", "cuda", "xpu")
"""The device types on which torch takes its fast path."""

FLOAT_MASK_AS_BOOL = Xfail(
    "forward",
    "the fast path reads every non-zero of a float mask as -inf",
    match="Under no_grad",
    backend=FAST_PATH,
    mode="eval",
)
GELU_ALWAYS_EXACT = Xfail(
    "forward",
    "the fast path ignores GELU's approximate='tanh'",
    match="Under no_grad",
    backend=("cpu", "xpu"),
    mode="eval",
)
GELU_ALWAYS_TANH = Xfail(
    "forward",
    "with CUDA, the fast path takes the tanh form of GELU for the exact one",
    dtype=(torch.float32, torch.float64),
    match="Under no_grad",
    backend="cuda",
    mode="eval",
)
HALF_SUMS = Xfail(
    "sizes",
    "on the CPU, LayerNorm adds up the gradients of its weight and bias in half precision",
    dtype=(torch.float16, torch.bfloat16),
    backend=("cpu", "sim"),
    match=r"the gradient of \S*norm\d?\.(weight|bias) differs",
    when={"batch": 2048},
)
COPIES_USE_RELU = Xfail(
    "forward",
    "a copy of a TransformerDecoderLayer replaces an activation module with relu",
    match="output differs",
)


def _activate(m: State, x: Tensor) -> Tensor:
    match m.option("activation", "relu"):
        case "relu":
            return positive_part(x)
        case "gelu":
            return gelu(m, x)
        case {"approximate": _} as options:
            return gelu(m.with_options(options), x)
        case function:
            activated: Tensor = function(x)
            return activated


def _dropout(m: State, x: Tensor) -> Tensor:
    return dropout(m.with_options({"dropout": m.option("dropout", 0.1)}), x)


def _feed_forward(m: State, x: Tensor) -> Tensor:
    hidden = m.option("dim_feedforward", 2048)
    assert len(m.linear1.weight) == hidden, f"the feed-forward block should be {hidden} wide"
    first, second = (m.linear1.bias, m.linear2.bias) if m.option("bias", True) else (None, None)
    x = _dropout(m, _activate(m, project(x, m.linear1.weight, first)))
    return project(x, m.linear2.weight, second)


def _attend(m: State, name: str, x: Tensor, to: Tensor, mask: Any, key_padding: Any) -> Tensor:
    options = {
        "num_heads": m.option("nhead", 8),
        "dropout": m.option("dropout", 0.1),
        "bias": m.option("bias", True),
        "batch_first": m.option("batch_first", False),
    }
    return attention(m[name].with_options(options), x, to, to, key_padding, False, mask)[0]


def _norm_options(m: State) -> dict[str, Any]:
    return {
        "normalized_shape": m.option("d_model", 512),
        "eps": m.option("layer_norm_eps", 1e-5),
        "bias": m.option("bias", True),
    }


def _residuals(m: State, x: Tensor, *blocks: Callable[[Tensor], Tensor]) -> Tensor:
    for number, block in enumerate(blocks, 1):
        norm = m[f"norm{number}"].with_options(_norm_options(m))
        if m.option("norm_first", False):
            x = x + _dropout(m, block(layer_norm(norm, x)))
        else:
            x = layer_norm(norm, x + _dropout(m, block(x)))
    return x


def encoder_layer(m: State, src: Tensor, **masks: Any) -> Tensor:
    own = masks.get("src_mask"), masks.get("src_key_padding_mask")
    return _residuals(
        m, src, lambda x: _attend(m, "self_attn", x, x, *own), lambda x: _feed_forward(m, x)
    )


def decoder_layer(m: State, tgt: Tensor, memory: Tensor, **masks: Any) -> Tensor:
    own = masks.get("tgt_mask"), masks.get("tgt_key_padding_mask")
    across = masks.get("memory_mask"), masks.get("memory_key_padding_mask")
    return _residuals(
        m,
        tgt,
        lambda x: _attend(m, "self_attn", x, x, *own),
        lambda x: _attend(m, "multihead_attn", x, memory, *across),
        lambda x: _feed_forward(m, x),
    )


def _final_norm(m: State, x: Tensor) -> Tensor:
    options = m.option("norm", None)
    return x if options is None else layer_norm(m.norm.with_options(options), x)


def encoder(m: State, x: Tensor, mask: Tensor | None = None, **masks: Any) -> Tensor:
    for index in range(m.option("num_layers")):
        layer = m.layers[index].with_options(m.option("encoder_layer"))
        x = encoder_layer(layer, x, **{"src_mask": mask, **masks})
    return _final_norm(m, x)


def encoder_without_padding(m: State, x: Tensor, src_key_padding_mask: Tensor) -> Tensor:
    """On nested tensors the padding is not computed, so what stands there is left open."""
    output = encoder(m, x, src_key_padding_mask=src_key_padding_mask)
    return torch.where(src_key_padding_mask[..., None], m.observed, output)


def decoder(m: State, x: Tensor, memory: Tensor, **masks: Any) -> Tensor:
    for index in range(m.option("num_layers")):
        layer = m.layers[index].with_options(m.option("decoder_layer"))
        x = decoder_layer(layer, x, memory, **masks)
    return _final_norm(m, x)


def _half(m: State, side: str) -> State:
    """The encoder or the decoder of a Transformer, under the options that it was built with."""
    usual: Mapping[str, Any] = {
        f"{side}_layer": passed_on(m, *SIZES, *OPTIONS, "bias", "batch_first"),
        "num_layers": m.option(f"num_{side}_layers", 6),
        "norm": _norm_options(m),
    }
    half: State = m[side].with_options(m.option(f"custom_{side}", usual))
    return half


def transformer(m: State, src: Tensor, tgt: Tensor, **masks: Any) -> Tensor:
    return decoder(_half(m, "decoder"), tgt, encoder(_half(m, "encoder"), src, **masks), **masks)


def cases() -> Iterator[Case]:
    shared = Case(nn.Identity, kwargs=SIZES, modes_differ=False, batch_dim=None)
    encoding = replace(shared, factory=nn.TransformerEncoderLayer, reference=encoder_layer)
    decoding = replace(shared, factory=nn.TransformerDecoderLayer, reference=decoder_layer)
    encoders = replace(shared, factory=nn.TransformerEncoder, kwargs={}, reference=encoder)
    decoders = replace(shared, factory=nn.TransformerDecoder, kwargs={}, reference=decoder)
    yield from _encoder_layers(encoding)
    yield from _decoder_layers(decoding)
    yield from _encoders(encoders, encoding)
    yield from _decoders(decoders, decoding)
    yield from _models(
        replace(shared, factory=nn.Transformer, reference=transformer),
        given(encoders, encoder_layer=given(encoding, **OPTIONS), num_layers=1),
        given(decoders, decoder_layer=given(decoding, **OPTIONS), num_layers=1),
    )


SRC_MASKS = {"src_mask": scattered(SOURCE, SOURCE), "src_key_padding_mask": padding(BATCH, SOURCE)}
TGT_MASKS = {
    "tgt_mask": causal(TARGET),
    "tgt_key_padding_mask": padding(BATCH, TARGET),
    "memory_mask": scattered(TARGET, SOURCE),
    "memory_key_padding_mask": padding(BATCH, SOURCE),
}
HINTS = {
    "tgt_mask": causal(TARGET),
    "tgt_is_causal": True,
    "memory_mask": causal(TARGET, SOURCE),
    "memory_is_causal": True,
}
TANH_GELU = Case(nn.GELU, kwargs={"approximate": "tanh"})


def _main(case: Case, batch_dim: int) -> Case:
    """With GELU. In a large batch some input of a ReLU is nearly 0, and that is slow to excuse."""
    smooth = {
        name: given(layer, activation="gelu")
        for name, layer in case.kwargs.items()
        if name.endswith("_layer")
    }
    options = {**case.kwargs, **(smooth or {"activation": "gelu"})}
    return replace(case, kwargs=options, batch_dim=batch_dim, xfail=[HALF_SUMS])


def _encoder_layers(layer: Case) -> Iterator[Case]:
    fast = replace(given(layer, batch_first=True), modes=MODES)
    yield _main(given(layer, SRC_ROWS, batch_first=True), 0)
    masked = edge(called(fast, **SRC_MASKS), SRC_ROWS, **OPTIONS)
    yield expecting(masked, GELU_ALWAYS_TANH)
    yield replace(given(masked, SRC_ROWS, activation="relu"), modes=["eval"])
    # With nothing to differentiate, it takes its fast path in every variation.
    frozen = replace(fast, factory=_frozen_layer, name="TransformerEncoderLayer", modes=["eval"])
    frozen = called(frozen, src_key_padding_mask=padding(BATCH, LENGTH, left=True))
    x = constant((BATCH, LENGTH, HEADS * HEAD_WIDTH))
    yield replace(given(frozen, x, **WIDTHS), only=VARIED_CHECKS)
    yield edge(called(fast, src_mask=causal(SOURCE), is_causal=True), SRC_ROWS)
    yield edge(called(layer, src_mask=(SOURCE, SOURCE)), SRC, activation=torch.tanh, bias=False)
    yield edge(layer, normal(SRC, std=300), norm_first=True)
    yield edge(fast, (0, SOURCE, WIDTH))
    yield unbatched(layer, (SOURCE, WIDTH))
    yield from dropout_cases(given(layer, (1, BATCH, WIDTH), norm_first=True), KEEPS_NOTHING)

    biased = edge(called(fast, src_mask=constant((SOURCE, SOURCE))), SRC_ROWS)
    yield known_fault(biased, FLOAT_MASK_AS_BOOL)
    # The two forms of GELU are too close for a lower precision to tell apart reliably.
    approximate = replace(edge(fast, SRC_ROWS, activation=TANH_GELU), dtypes=[torch.float64])
    yield replace(approximate, xfail=[GELU_ALWAYS_EXACT])
    yield refusal(layer, RuntimeError, "should be relu/gelu", activation="swish")


def _decoder_layers(layer: Case) -> Iterator[Case]:
    yield _main(given(layer, TGT, SRC), 1)
    masked = replace(called(layer, **TGT_MASKS), modes=MODES)
    yield edge(masked, TGT_ROWS, SRC_ROWS, batch_first=True, **OPTIONS)
    yield edge(called(layer, **HINTS), TGT, SRC, activation=TANH_GELU, bias=False)
    yield edge(layer, normal(TGT, std=300), SRC, norm_first=True)
    yield edge(layer, (TARGET, 0, WIDTH), (SOURCE, 0, WIDTH))
    yield unbatched(layer, (TARGET, WIDTH), (SOURCE, WIDTH))
    yield from dropout_cases(given(layer, *[(1, BATCH, WIDTH)] * 2, norm_first=True), KEEPS_NOTHING)
    yield refusal(layer, RuntimeError, "should be relu/gelu", activation="swish")


def _frozen_layer(**options: Any) -> nn.Module:
    return nn.TransformerEncoderLayer(**options).requires_grad_(False)


def _encoders(stack: Case, layer: Case) -> Iterator[Case]:
    rows = given(layer, batch_first=True)
    single = given(stack, encoder_layer=layer, num_layers=1)
    yield _main(given(single, SRC, norm=NORM), 1)
    yield unbatched(called(single, mask=causal(SOURCE), is_causal=True), (SOURCE, WIDTH))

    fast = replace(given(stack, encoder_layer=rows, num_layers=2), modes=["eval"])
    masked = called(
        fast, mask=scattered(SOURCE, SOURCE), src_key_padding_mask=padding(BATCH, SOURCE)
    )
    yield replace(edge(masked, SRC_ROWS), modes=MODES)

    # With nothing to differentiate, padded input is turned into nested tensors.
    frozen = given(fast, encoder_layer=replace(rows, factory=_frozen_layer))
    padded, x = called(frozen, src_key_padding_mask=padding(BATCH, SOURCE)), constant(SRC_ROWS)
    yield edge(padded, x, enable_nested_tensor=False)
    nested = edge(padded, x, mask_check=False)
    yield replace(nested, reference=encoder_without_padding, only=["forward"])
    yield edge(called(frozen, src_key_padding_mask=padding(BATCH, SOURCE, left=True)), x)
    yield refusal(single, AssertionError, "embedding dimension", (SOURCE, BATCH, 5))


def _decoders(stack: Case, layer: Case) -> Iterator[Case]:
    single = given(stack, decoder_layer=layer, num_layers=1)
    yield _main(given(single, TGT, SRC, norm=NORM), 1)
    yield edge(called(single, **TGT_MASKS), TGT, SRC, num_layers=2)
    yield unbatched(called(single, **HINTS), (TARGET, WIDTH), (SOURCE, WIDTH))
    copied = edge(single, TGT, SRC, decoder_layer=given(layer, activation=TANH_GELU))
    yield known_fault(copied, COPIES_USE_RELU)
    yield refusal(single, AssertionError, "embedding dimension", (TARGET, BATCH, 5), SRC)


def _models(model: Case, own_encoder: Case, own_decoder: Case) -> Iterator[Case]:
    small = given(model, num_encoder_layers=1, num_decoder_layers=1)
    yield _main(given(small, SRC, TGT), 1)
    masked = replace(called(small, **SRC_MASKS, **TGT_MASKS), modes=MODES)
    yield expecting(edge(masked, SRC_ROWS, TGT_ROWS, batch_first=True, **OPTIONS), GELU_ALWAYS_TANH)
    hinted = called(small, src_mask=causal(SOURCE), src_is_causal=True, **HINTS)
    yield unbatched(hinted, (SOURCE, WIDTH), (TARGET, WIDTH), num_encoder_layers=2, bias=False)
    yield edge(small, SRC, TGT, custom_encoder=own_encoder, custom_decoder=own_decoder)
    yield replace(edge(small, SRC, TGT, dropout=1.0), modes_differ=True, xfail=[KEEPS_NOTHING])
    yield refusal(small, RuntimeError, "batch number", SRC, (TARGET, 3, WIDTH))
    yield refusal(small, RuntimeError, "feature number", SRC, (TARGET, BATCH, 5))
