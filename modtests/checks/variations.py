"""The module is as right at every size, in every layout, on every value and in every call."""

from modtests.case import Case
from modtests.devices.dtypes import FLOATS
from modtests.engine.toolkit import (
    Conditions,
    Search,
    Trial,
    check,
    free_sizes,
    is_accelerator,
    is_real,
    masks_of,
    require_right_past,
    unbounded,
    walk_all,
)

_LAYOUT_ECHOES = ("forward", "non_contiguous_tensors", "memory_format", "inputs_untouched")
_CALL_ECHOES = ("forward", "deterministic_in_eval", "save_load", "state_dict", "stale_caches")


@check(applies=free_sizes, varied=True, cpu_suffices=True, echoes=("forward",))
def sizes(trial: Trial) -> None:
    """It is right with each free size at 1, through every octave, and with several large."""
    with Search(trial) as search:
        walk_all(search)
        is_narrowest = trial.dtype == min(trial.case.dtypes, key=lambda dtype: dtype.itemsize)
        is_device = is_accelerator(trial.backend) and is_real(trial.backend)
        if trial.thorough and is_device and is_narrowest and search.is_new("huge"):
            require_right_past(trial)


@check(needs=("strides",), varied=True, cpu_suffices=True, echoes=_LAYOUT_ECHOES)
def layouts(trial: Trial) -> None:
    """It is right wherever inputs, weights and incoming gradients lie, and writes nowhere else."""
    with Search(trial) as search:
        conditions = Conditions(search)
        search.each(conditions.each_layout())
        search.each(conditions.ambiguous())
        search.each(conditions.paired(conditions.layouts, 6))
        conditions.at_long_sizes(conditions.layouts, every_size=True)


def _has_values(case: Case) -> bool:
    return bool(unbounded(case) or masks_of(case))


@check(
    applies=_has_values,
    dtypes=FLOATS,
    varied=True,
    cpu_suffices=True,
    echoes=("forward", "finite_gradients", "half_overflow"),
)
def values(trial: Trial) -> None:
    """It is right on NaN and infinities, with an offset, where exp() overflows, and under masks."""
    with Search(trial) as search:
        conditions = Conditions(search)
        search.each(conditions.alone(conditions.values, 3))
        search.each(conditions.long_masks())
        search.each(conditions.paired(conditions.values, 4))
        conditions.at_long_sizes(conditions.values)


@check(varied=True, echoes=_CALL_ECHOES)
def calls(trial: Trial) -> None:
    """It is right with few gradients wanted, after other calls, and after a resume."""
    with Search(trial) as search:
        conditions = Conditions(search)
        search.each(conditions.alone(conditions.calls, 2))
        search.each(conditions.paired(conditions.calls, 4))
        conditions.at_long_sizes(conditions.calls)
