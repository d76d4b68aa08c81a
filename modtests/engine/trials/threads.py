"""Small modules run on one thread.

Waking a thread pool costs more than their kernels do, and on a busy machine many times more.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence

import torch
from torch.nn.parameter import is_lazy

from modtests.case import Case
from modtests.engine.building.modules import tensors_of
from modtests.engine.building.sizing import sized
from modtests.engine.trials.trial import Trial

_SMALL = 2**15
"""The number of elements below which torch itself does not split an elementwise operation."""


def threads_for(cases: Sequence[Case]) -> contextlib.AbstractContextManager[None]:
    is_worth_it = torch.get_num_threads() > 1 and all(map(_is_small, cases))
    return one_thread() if is_worth_it else contextlib.nullcontext()


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        if (threads := torch.get_num_threads()) > 1:
            undo.callback(torch.set_num_threads, threads)
            torch.set_num_threads(1)
        yield


@functools.lru_cache(maxsize=8192)
def _is_small(case: Case) -> bool:
    trial = Trial(sized(case))
    try:
        tensors = (*tensors_of(trial.construct()).values(), *trial.drawn.inputs.tensors().values())
    except Exception:  # The cell will report it.
        return True
    return all(is_lazy(tensor) or tensor.numel() < _SMALL for tensor in tensors)
