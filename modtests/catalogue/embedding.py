"""Lookup tables."""

from collections.abc import Iterator
from dataclasses import replace

import pytest
import torch
from torch import Tensor, nn

from modtests import Case, Dim, State, Trial, Xfail
from modtests.catalogue._chance import assert_uniform
from modtests.catalogue._gpus import GPUS
from modtests.catalogue._variants import (
    called,
    edge,
    expecting,
    known_fault,
    refusal,
    variant,
    varied,
)
from modtests.catalogue._weights import parameter, starting_at
from modtests.inputs import Maker, distinct, normal
from modtests.inputs import ids as random_ids

ROWS, FEATURES, LENGTH, INDICES, BAGS = Dim(6), Dim(5), Dim(4), Dim(8), Dim(4)
ANY_IDS = random_ids((Dim(2, name="batch"), LENGTH), ROWS)
# Rows occur once, twice and three times, and row 5 never.
IDS = torch.tensor([[0, 2, 2, 4], [1, 0, 0, 3]])
# The second bag is empty, and the third holds row 2 alone.
OFFSETS = torch.tensor([0, 2, 2, 3])

WRONG_COUNTS = Xfail(
    "forward",
    "on the CPU, torch divides the gradient of some rows by the frequency of another row",
    backend=("cpu", "sim"),
    match="the gradient of weight",
)


def _half_sums(**when: int) -> Xfail:
    return Xfail(
        "sizes",
        "on the CPU, torch adds up the gradient of a repeated row in half precision",
        dtype=(torch.float16, torch.bfloat16),
        backend=("cpu", "sim"),
        match="the gradient of weight differs",
        when={"rows": 2, "features": 16, **when},
    )


def _half_sums_on(backend: str | tuple[str, ...], **when: int) -> Xfail:
    reason = "a GPU adds to the gradient of a repeated row in half precision, time after time"
    return replace(_half_sums(**when), reason=reason, backend=backend)


def _half_mean(**when: int) -> Xfail:
    return Xfail(
        "sizes",
        "on the CPU, the mean of a bag keeps its sum and its count in float16, where they overflow",
        dtype=torch.float16,
        backend=("cpu", "sim"),
        match=r"output differs.* actual (-?0|-?inf|nan),",
        when={"rows": 1, "features": 2, **when},
    )


def _graded() -> Tensor:
    """Whatever the norm, some rows are within a max_norm of 2 and some beyond it."""
    sizes = torch.tensor([2, 0.1, -3, 1, -0.2, 4])[torch.arange(ROWS) % 6]
    return torch.rand(ROWS, FEATURES).add(0.5).mul(sizes[:, None])


def _any_offsets() -> Tensor:
    """The last bag holds half the indices or more. Of three or more, the second is empty."""
    offsets: Tensor = torch.arange(BAGS) * INDICES // (2 * BAGS)
    offsets[1:2] = offsets[min(2, BAGS - 1)]
    return offsets


def _tally(ids: Tensor, count: int) -> Tensor:
    """How often each number below `count` occurs."""
    ids = ids.flatten().to(torch.int64)
    return ids.new_zeros(count).index_add(0, ids, torch.ones_like(ids))


def embedding(m: State, ids: Tensor) -> Tensor:
    rows = m.option("num_embeddings")
    weight = parameter(m, "weight", rows, m.option("embedding_dim"))
    padding = _is_padding(m, torch.arange(rows))[:, None]
    values = m.option("_weight", torch.where(padding, 0, weight.detach()))
    counts = _tally(ids, rows)[:, None]
    if limit := m.option("max_norm", None):
        p = m.option("norm_type", 2.0)
        norms = (values.abs() ** p).sum(1, keepdim=True) ** (1 / p)
        # torch.renorm guards its division in the same way.
        values = torch.where(
            (counts > 0) & (norms > limit), values * limit / (norms + 1e-7), values
        )
        m.weight = values
    # These options act on the gradient alone.
    learning = torch.where(padding, 0, weight)
    if m.option("scale_grad_by_freq", False):
        learning = learning / counts.clamp(min=1)
    return starting_at(learning, values)[ids]


def embedding_bag(
    m: State, ids: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
) -> Tensor:
    vectors = embedding(m, ids.flatten())
    if per_sample_weights is not None:
        vectors = vectors * per_sample_weights.reshape(-1, 1)
    starts = torch.arange(len(ids)) * ids.shape[1] if offsets is None else offsets
    if offsets is not None and m.option("include_last_offset", False):
        starts = starts[:-1]
    counted = ~_is_padding(m, ids.flatten())
    bags = (_tally(starts, ids.numel() + 1).cumsum(0)[:-1] - 1)[counted]
    vectors, sizes = vectors[counted], _tally(bags, len(starts))
    mode = m.option("mode", "mean")
    if mode == "max":
        # Each bag is sorted, and keeps its first. Of equal values that is the earliest.
        order = vectors.argsort(dim=0, descending=True, stable=True)
        order = order.gather(0, bags[order].argsort(dim=0, stable=True))
        first = (sizes.cumsum(0) - sizes)[sizes > 0]
        bags, vectors = bags[first], vectors.gather(0, order[first])
    sums = vectors.new_zeros(len(starts), vectors.shape[1]).index_add(0, bags, vectors)
    return sums / sizes.clamp(min=1)[:, None] if mode == "mean" else sums


def _is_padding(m: State, ids: Tensor) -> Tensor:
    index = m.option("padding_idx", None)
    return ids == (-1 if index is None else index % m.option("num_embeddings"))


def fresh_table(m: State, ids: Tensor) -> Tensor:
    quantiles = (1 + (m.weight.detach() / 2**0.5).erf()) / 2
    assert_uniform(quantiles, 0, 1, "Gaussian quantiles of the initial weights")
    return embedding(m, ids)


def gradient_kind(trial: Trial) -> None:
    """The table's gradient is dense, sparse or absent, as the options ask."""
    if not trial.has("autograd"):
        pytest.skip("the backend lacks autograd")
    module, options = trial.build(), trial.case.kwargs
    if (output := trial.call(module)).requires_grad:
        output.sum().backward()
    gradient = module.get_parameter("weight").grad
    actual = "absent" if gradient is None else "sparse" if gradient.is_sparse else "dense"
    expected = (
        "absent" if options.get("_freeze") else "sparse" if options.get("sparse") else "dense"
    )
    if actual != expected:
        raise AssertionError(f"The gradient of weight is {actual}, expected {expected}.")


def cases() -> Iterator[Case]:
    table = Case(
        nn.Embedding,
        (ROWS, FEATURES),
        inputs=[ANY_IDS],
        reference=embedding,
        modes_differ=False,
        perturb=False,
    )
    # With more than 3,072 indices, another kernel adds up in float32.
    repeated = _half_sums_on("cuda", batch=768, rows=1, features=2)
    yield from _table_cases(replace(table, xfail=[repeated]))
    yield from (edge(table, ids) for ids in (IDS[0, 1], IDS[:0], IDS.int()))
    yield edge(table, IDS, scale_grad_by_freq=True, padding_idx=4)
    scaled = varied(edge(table, ANY_IDS, scale_grad_by_freq=True, padding_idx=0))
    yield replace(scaled, xfail=[_half_sums(batch=2048)])
    yield replace(edge(table, IDS, _freeze=True), checks=[gradient_kind])
    yield replace(edge(table, IDS), args=(128, 128), reference=fresh_table, dtypes=[torch.float32])

    bag = replace(table, factory=nn.EmbeddingBag, reference=embedding_bag, derivatives=1)
    yield from _table_cases(bag, _half_mean(batch=1, length=66_000))
    yield from _bag_cases(bag)


def _table_cases(case: Case, *faults: Xfail) -> Iterator[Case]:
    case = expecting(case, _half_sums(batch=2048), *faults)
    yield replace(case, checks=[gradient_kind])
    yield replace(variant(case, sparse=True), checks=[gradient_kind], xfail=faults)
    yield edge(case, IDS, padding_idx=2)
    yield edge(case, IDS, padding_idx=-ROWS, _weight=normal((ROWS, FEATURES), std=1e3))
    graded = Maker(_graded, "rows of graded size")
    yield varied(edge(case, ANY_IDS, max_norm=2.0, _weight=graded))
    yield edge(case, IDS, max_norm=2.0, norm_type=1.0, _weight=graded)
    yield refusal(case, AssertionError, "within num_embeddings", padding_idx=ROWS)
    yield refusal(case, AssertionError, "Shape of weight", _weight=normal((ROWS, 1)))
    yield refusal(case, RuntimeError, "scalar types|indices", (2, 4))


def _bag_cases(bag: Case) -> Iterator[Case]:
    ids = IDS.flatten()
    ragged = replace(bag, inputs=[ids], kw_inputs={"offsets": OFFSETS}, batch_dim=None)
    offsets = Maker(_any_offsets, "offsets")
    free = replace(ragged, inputs=[random_ids((INDICES,), ROWS)], kw_inputs={"offsets": offsets})
    free = replace(free, xfail=[_half_sums(indices=8192, bags=2048)])
    for mode in "sum", "mean", "max":
        faults = [*free.xfail, *[_half_mean(bags=1, indices=66_000)] * (mode == "mean")]
        faults += [_half_sums_on(GPUS, indices=8192, bags=2048)] * (mode == "max")
        yield variant(replace(free, xfail=faults), mode=mode, _weight=distinct((ROWS, FEATURES)))
        yield edge(ragged, ids, mode=mode, padding_idx=2, _weight=distinct((ROWS, FEATURES)))
    yield variant(called(free, per_sample_weights=(INDICES,)), mode="sum")
    # A padding row turns the fast sum off.
    yield varied(edge(free, *free.inputs, mode="sum", padding_idx=0))
    closed = replace(ragged, kw_inputs={"offsets": torch.tensor([0, 3, 3, 8], dtype=torch.int32)})
    yield edge(closed, ids.int(), include_last_offset=True)
    yield replace(edge(ragged, ids[:0]), kw_inputs={"offsets": torch.tensor([0, 0])})
    # While all rows are equally frequent, taking the count of the wrong one does no harm.
    yield edge(bag, torch.tensor([[0, 3, 1], [1, 0, 3]]), scale_grad_by_freq=True)
    uneven = edge(bag, IDS, scale_grad_by_freq=True)
    yield uneven if torch.__version__ >= "2.14" else known_fault(uneven, WRONG_COUNTS)

    yield refusal(bag, ValueError, "offsets has to be None", IDS, OFFSETS)
    yield refusal(bag, ValueError, "offsets has to be a 1D", ids)
    yield refusal(bag, ValueError, "mode has to be", IDS, mode="min")
    yield refusal(bag, ValueError, "does not support sparse", IDS, mode="max", sparse=True)
    yield refusal(bag, NotImplementedError, "only supported for mode='sum'", IDS, None, (2, 4))
