"""Lookup tables."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor, nn

from modtests import Case, State, Trial, Xfail
from modtests.catalogue._chance import assert_uniform
from modtests.catalogue._variants import edge, known_fault, refusal, variant
from modtests.catalogue._weights import parameter, starting_at
from modtests.inputs import Maker, distinct, normal

ROWS, FEATURES = 6, 5
# Rows occur once, twice and three times, and row 5 never.
IDS = torch.tensor([[0, 2, 2, 4], [1, 0, 0, 3]])
# The second bag is empty, and the third holds row 2 alone.
OFFSETS = torch.tensor([0, 2, 2, 3])
# Whatever the norm, some rows are within a max_norm of 2 and some beyond it.
GRADED = Maker(
    lambda: torch.rand(ROWS, FEATURES).add(0.5) * torch.tensor([2, 0.1, -3, 1, -0.2, 4])[:, None],
    "rows of graded size",
)

WRONG_COUNTS = Xfail(
    "forward",
    "on the CPU, torch divides the gradient of some rows by the frequency of another row",
    backend=("cpu", "sim"),
    match="the gradient of weight",
)


def embedding(m: State, ids: Tensor) -> Tensor:
    rows = m.option("num_embeddings")
    weight = parameter(m, "weight", rows, m.option("embedding_dim"))
    padding = _is_padding(m, torch.arange(rows))[:, None]
    values = m.option("_weight", torch.where(padding, 0, weight.detach()))
    counts = (ids.reshape(-1, 1) == torch.arange(rows)).sum(0)[:, None]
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
    bounds = [*range(0, ids.numel(), ids.shape[1])] if offsets is None else offsets.tolist()
    if offsets is None or not m.option("include_last_offset", False):
        bounds.append(ids.numel())
    counted = ~_is_padding(m, ids.flatten())
    bags = [vectors[start:end][counted[start:end]] for start, end in pairwise(bounds)]
    reduce = getattr(torch, {"max": "amax"}.get(mode := m.option("mode", "mean"), mode))
    return torch.stack([reduce(bag, 0) if len(bag) else bag.sum(0) for bag in bags])


def _is_padding(m: State, ids: Tensor) -> Tensor:
    index = m.option("padding_idx", None)
    return ids == (-1 if index is None else index % m.option("num_embeddings"))


def fresh_table(m: State, ids: Tensor) -> Tensor:
    quantiles = (1 + (m.weight.detach() / 2**0.5).erf()) / 2
    assert_uniform(quantiles, 0, 1, "Gaussian quantiles of the initial weights")
    return embedding(m, ids)


def gradient_kind(trial: Trial) -> None:
    """The table's gradient is dense, sparse or absent, as the options ask."""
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
        nn.Embedding, (ROWS, FEATURES), inputs=[IDS], reference=embedding, modes_differ=False
    )
    yield from _table_cases(table)
    yield from (edge(table, ids) for ids in (IDS[0, 1], IDS[:0], IDS.int()))
    yield edge(table, IDS, scale_grad_by_freq=True, padding_idx=4)
    yield replace(edge(table, IDS, _freeze=True), checks=[gradient_kind])
    yield replace(edge(table, IDS), args=(128, 128), reference=fresh_table, dtypes=[torch.float32])

    bag = replace(table, factory=nn.EmbeddingBag, reference=embedding_bag, derivatives=1)
    yield from _table_cases(bag)
    yield from _bag_cases(bag)


def _table_cases(case: Case) -> Iterator[Case]:
    yield replace(case, checks=[gradient_kind])
    yield replace(variant(case, sparse=True), checks=[gradient_kind])
    yield edge(case, IDS, padding_idx=2)
    yield edge(case, IDS, padding_idx=-ROWS, _weight=normal((ROWS, FEATURES), std=1e3))
    yield edge(case, IDS, max_norm=2.0, _weight=GRADED)
    yield edge(case, IDS, max_norm=2.0, norm_type=1.0, _weight=GRADED)
    yield refusal(case, AssertionError, "within num_embeddings", padding_idx=ROWS)
    yield refusal(case, AssertionError, "Shape of weight", _weight=normal((ROWS, 1)))
    yield refusal(case, RuntimeError, "scalar types|indices", (2, 4))


def _bag_cases(bag: Case) -> Iterator[Case]:
    ids = IDS.flatten()
    ragged = replace(bag, inputs=[ids], kw_inputs={"offsets": OFFSETS}, batch_dim=None)
    for mode in "sum", "mean", "max":
        yield variant(ragged, mode=mode, _weight=distinct((ROWS, FEATURES)))
        yield edge(ragged, ids, mode=mode, padding_idx=2, _weight=distinct((ROWS, FEATURES)))
    weighted = replace(ragged, kw_inputs={"offsets": OFFSETS, "per_sample_weights": (len(ids),)})
    yield variant(weighted, mode="sum")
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
