"""Recognises a skip for want of several devices, by the words and conditions that suites use."""

import contextlib
import functools
import inspect
import re

_NUMBERS = {"two": 2, "three": 3, "four": 4, "eight": 8}
_KIND = r"(?:(?:visible|available|physical|cuda|rocm|nvidia|xpu|npu|torch|gpu|hardware)[ _-]){0,2}"
_DEVICE = rf"{_KIND}(?:gpu|xpu|npu|device|accelerator|card)"
_COUNTED = re.compile(
    rf"(?<![\w.])(?<!cuda )(?<!capability )(?<!sm )([2-9]|[1-6]\d|{'|'.join(_NUMBERS)})"
    rf"(?:(?:\+|x| or more)? ?{_DEVICE}(?:s|\(s\))|[ -]{_DEVICE}\b(?! mem))"
)
_UNCOUNTED = re.compile(
    rf"(?:multi|multiple|several|second|more than (?:one|1)|only (?:one|1|a single))[ _-]?{_DEVICE}"
    rf"|(?:not enough|too few|insufficient)(?: number of)? {_DEVICE}s"
)
_COMPARISON = r"\s*(<=|>=|==|<|>)\s*([1-9]\d?)\b"
_COMPARED = re.compile(
    rf"(?:device[ _]count(?:\(\))?|gpu[ _]count|n_gpu|gpus|devices){_COMPARISON}"
)
_CONDITION = re.compile(
    rf"skip(?:if|unless)\((?:(?!\bdef )[^@]){{0,200}}?device_count\(\){_COMPARISON}"
    rf"|device_count\(\){_COMPARISON}.*:\s+.*skip",
    re.IGNORECASE,
)


def devices_named(reason: str) -> int:
    """How many devices the reason of a skip asks for; 1 unless it asks for several."""
    text = reason[:1000].casefold()
    counts = [_NUMBERS.get(word) or int(word) for word in _COUNTED.findall(text)]
    counts += [int(word) + 1 for word in re.findall(rf"more than (\d) {_DEVICE}", text)]
    counts += [_least(*each) for each in _COMPARED.findall(text)]
    return max([*counts, 2 if _UNCOUNTED.search(text) else 1])


def devices_wanted(function: object, reason: str) -> int:
    """The same of a skipped test, whose source may tell what its reason does not."""
    named = devices_named(reason)
    return named if named > 1 else _in_source(function)


@functools.lru_cache(maxsize=64)
def _in_source(function: object) -> int:
    with contextlib.suppress(Exception):
        if found := _CONDITION.search(inspect.getsource(function)):  # type: ignore[arg-type]
            return _least(*filter(None, found.groups()))
    return 1


def _least(comparison: str, number: str) -> int:
    """Whichever way round it is asked, as in `< 2`, `>= 2`, `> 1` or `== 1`."""
    is_too_few = comparison in ("<=", ">") or (comparison, number) == ("==", "1")
    return int(number) + is_too_few
