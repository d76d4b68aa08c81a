"""Which inputs have a batch, and where."""

from modtests.engine.trials.trial import Trial


def batch_size(trial: Trial) -> int:
    """By the first input. Zero if that has no batch."""
    first = next(iter(trial.drawn.inputs.tensors().items()), None)
    dim = trial.case.batch_dim
    if first is None or dim is None or first[1].ndim <= dim or first[0].endswith(".data"):
        return 0
    return first[1].shape[dim]


def guesses(trial: Trial) -> list[dict[str, int]]:
    """Each gives the batch's dimension by the name of the input. The last is the most careful.

    A size may equal the batch's by chance, as in a square mask, and the batch may lie in another
    dimension, as in an RNN's hidden state.
    """
    size, dim = batch_size(trial), trial.case.batch_dim or 0
    shapes = {name: tuple(t.shape) for name, t in trial.drawn.inputs.tensors().items()}
    rank = len(next(iter(shapes.values())))
    in_place = {name: dim for name, shape in shapes.items() if shape[dim : dim + 1] == (size,)}
    anywhere = {name: shape.index(size) for name, shape in shapes.items() if size in shape}
    like_first = {name: dim for name in in_place if len(shapes[name]) == rank}
    found = [in_place, anywhere | in_place, like_first]
    return found[:1] if found.count(in_place) == len(found) else found
