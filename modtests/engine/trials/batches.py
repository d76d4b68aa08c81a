"""Which inputs have a batch, and where."""

import re

import torch
from torch import Tensor

from modtests.engine.trials.trial import Trial

_EDGES = re.compile(r"edge_?(index|idx|indices)|^_?edges$|(^|_)adj(_t|acency\w*)?$")
_GROUPS = re.compile(r"(^|_)batch(_(index|idx|ids|[a-z]))?$|segment_ids|ptr$|cu_seq_?lens|offsets")


def batch_size(trial: Trial) -> int:
    """By the first input. Zero if that has no batch."""
    first = next(iter(trial.drawn.inputs.tensors().items()), None)
    dim = trial.case.batch_dim
    if first is None or dim is None or first[1].ndim <= dim or first[0].endswith(".data"):
        return 0
    if dim == 0 and _has_linked_rows(trial):
        return 0
    return first[1].shape[dim]


def guesses(trial: Trial) -> list[dict[str, int]]:
    """Each gives the batch's dimension by the name of the input. The last is the most careful.

    A size may equal the batch's by chance, as in a square mask, and the batch may lie in another
    dimension, as in an RNN's hidden state.
    """
    size, dim = batch_size(trial), trial.case.batch_dim or 0
    labels, tensors = trial.labels, trial.drawn.inputs.tensors()
    shapes = {n: tuple(t.shape) for n, t in tensors.items() if not _is_edge_list(labels[n], t)}
    rank = next(iter(tensors.values())).ndim
    in_place = {name: dim for name, shape in shapes.items() if shape[dim : dim + 1] == (size,)}
    anywhere = {name: shape.index(size) for name, shape in shapes.items() if size in shape}
    like_first = {name: dim for name in in_place if len(shapes[name]) == rank}
    found = [in_place, anywhere | in_place, like_first]
    return found[:1] if found.count(in_place) == len(found) else found


def _has_linked_rows(trial: Trial) -> bool:
    """Whether the first input's rows are the nodes or edges of a graph, or parts of samples."""
    (name, first), *others = trial.drawn.inputs.tensors().items()
    tensors = (first, *(tensor for _, tensor in others))
    if first.is_nested or not any(t.ndim in (1, 2) for t in tensors[first.is_floating_point() :]):
        return False
    labels = trial.labels
    if _is_edge_list(labels[name], first):
        return True
    links = any(_links(labels[name], tensor, first) for name, tensor in others)
    return links and not trial.is_pinned_to_torch


def _links(label: str, tensor: Tensor, first: Tensor) -> bool:
    rows = len(first)
    if tensor.layout != torch.strided or (tensor.is_floating_point() and _EDGES.search(label)):
        return tensor.ndim == 2 and rows in tensor.shape and first.ndim <= 2  # An adjacency matrix.
    if not _holds_indices(tensor) or tensor.is_nested:
        return False
    if _is_edge_list(label, tensor):  # Several signals on one graph have their nodes second.
        return first.ndim <= 2 or not tensor.numel() or int(tensor.max()) < rows
    if not tensor.numel() or int(tensor.min()) < 0:
        return False
    if tensor.ndim == 2:  # Pairs of rows, under any name.
        return len(tensor) == 2 != rows and int(tensor.max()) < rows and first.ndim <= 2
    if tensor.ndim != 1:
        return False
    if _GROUPS.search(label) or (label == "index" and first.ndim == 2 and _repeats(tensor)):
        return len(tensor) == rows or _are_bounds(tensor, rows)
    return len(tensor) != rows and _are_bounds(tensor, rows)


def _is_edge_list(label: str, tensor: Tensor) -> bool:
    is_pairs = tensor.ndim == 2 and not tensor.is_nested and 2 in tensor.shape
    return is_pairs and _holds_indices(tensor) and bool(_EDGES.search(label))


def _holds_indices(tensor: Tensor) -> bool:
    return tensor.dtype in (torch.int32, torch.int64) and tensor.layout == torch.strided


def _repeats(tensor: Tensor) -> bool:
    return len(tensor.unique()) < len(tensor)


def _are_bounds(tensor: Tensor, rows: int) -> bool:
    """Where each run of rows starts, and where the last one ends."""
    return tensor[[0, -1]].tolist() == [0, rows] and bool((tensor.diff() >= 0).all())
