"""What `torch.empty` returns is whatever lay there before. This decides what that was."""

import inspect
import traceback
from typing import Any

import torch

from modtests.engine.building.draws import is_inexact
from modtests.engine.lines import own_line
from modtests.torch_internals import DispatchMode, schema

_EMPTY = ("aten::empty", "aten::new_empty")


class Filled(DispatchMode):
    """Fills fresh memory with 0.5, or integers with 0. What is poisoned gets NaN, or 1."""

    def __init__(self, poisoned: bool | str = False) -> None:
        """`poisoned` is all of it, or what one line allocates."""
        super().__init__()  # type: ignore[no-untyped-call]
        self._poisoned = poisoned
        self.lines: dict[str, None] = {}
        """Those that have allocated some, in order, if a line is poisoned."""

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if not schema(func).name.startswith(_EMPTY) or result.layout != torch.strided:
            return result
        if result.is_quantized or torch.are_deterministic_algorithms_enabled():  # torch fills it.
            return result
        is_poisoned = self._poisoned is True
        if isinstance(self._poisoned, str):
            line = own_line(traceback.walk_stack(inspect.currentframe()))
            self.lines[line], is_poisoned = None, line == self._poisoned
        if is_inexact(result):
            return result.fill_(torch.nan if is_poisoned else 0.5)
        return result.fill_(is_poisoned)
