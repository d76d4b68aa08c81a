"""What a training loop puts round a module leaves its gradients as they are."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from torch import nn

from modtests.case import Case
from modtests.engine.toolkit import (
    CPU,
    Advisory,
    Comparison,
    Fault,
    Mismatch,
    Trial,
    Unchecked,
    blaming,
    check,
    checkpoints,
    has_own_stream,
    has_parameters,
    is_plain_cpu,
    oracle,
    parallel,
    require_plain,
    runs,
    varying_inputs,
)
from modtests_ci.wording import listed

_STATE_ECHOES = ("forward", "state_dict", "deterministic_in_eval", "stale_caches", "calls")
_CALLED_TWICE = "A checkpoint calls the module again in backward"
_STOPS_TOO_SOON = (
    "A checkpoint that ends in torch's RReLU reads noise that was never drawn. "
    "Under torch.utils.checkpoint.set_checkpoint_early_stop(False) the gradients are right."
)


def _takes_gradients(case: Case) -> bool:
    return bool(varying_inputs(case)) or has_parameters(case)


@check(
    applies=_takes_gradients,
    needs=("autograd",),
    dtypes="one",
    mode="one",
    wraps=True,
    cpu_suffices=True,
    echoes=_STATE_ECHOES,
)
def checkpoint(trial: Trial) -> None:
    """Under activation checkpointing, outputs and gradients are those of a plain call."""
    plain = _stateless(require_plain(trial))
    comparison = Comparison(trial, "Under activation checkpointing", rounded=2)
    stops_too_soon = checkpoints.may_stop_too_soon(plain)
    if not (trial.thorough or stops_too_soon):
        with contextlib.suppress(Exception):  # Whatever goes wrong, torch's own has the last word.
            return comparison.require(_stateless(checkpoints.rehearse(trial)).values, plain.values)
    if trial.device != CPU and not has_own_stream(trial.device):
        raise Unchecked(f"torch's checkpoint cannot keep the generator of {trial.backend.name}")

    def require(undone: Sequence[str] = (), early_stop: bool = True) -> None:
        oracle.require_same(
            comparison,
            lambda each: _stateless(checkpoints.run(each, undone, early_stop)),
            lambda each: _stateless(runs.plain(each)),
        )

    cure = f"{_CALLED_TWICE}. Have both calls take the same steps, or keep it out of checkpoints."
    try:
        with blaming("Activation checkpointing refuses it", cure, kind=Advisory):
            return require()
    except Mismatch as mismatch:
        torchs = checkpoints.torchs_own_state(trial)
        if (torchs or stops_too_soon) and not trial.is_pinned_to_torch:
            with contextlib.suppress(Exception):
                require(torchs, early_stop=not stops_too_soon)
                return trial.excuse(_STOPS_TOO_SOON if stops_too_soon else _newer(torchs))
        cure = _STOPS_TOO_SOON if stops_too_soon and trial.is_pinned_to_torch else ""
        raise mismatch.but(cure=cure or _cure_for_second_call(trial)) from None


def _newer(buffers: list[str]) -> str:
    return (
        f"{_CALLED_TWICE}, and torch's own layer then computes with newer values of "
        f"{', '.join(buffers[:4])}. That alone changes the gradients."
    )


def _stateless(run: runs.Run) -> runs.Run:
    """A buffer that is updated twice is no fault."""
    return replace(run, state={})


def _cure_for_second_call(trial: Trial) -> str:
    if changed := checkpoints.changed_by_a_call(trial):
        return (
            f"{_CALLED_TWICE}, and the first call has changed {', '.join(changed[:4])}. Pass "
            "that state in and out as a tensor, or update it outside forward()."
        )
    return (
        f"{_CALLED_TWICE}, and restores only torch's global generators. Draw all noise from "
        "those, and keep nothing between calls."
    )


_DDP = "Under DistributedDataParallel"


@check(
    applies=has_parameters,
    on=is_plain_cpu,
    needs=("autograd",),
    dtypes="one",
    mode="train",
    cost="dear",
    wraps=True,
    echoes=("forward", "unused_parameters"),
)
def ddp(trial: Trial) -> None:
    """Two ranks with inputs of different lengths get the mean gradient of the calls made apart."""
    require_plain(trial)
    if any(isinstance(each, nn.SyncBatchNorm) for each in trial.construct().modules()):
        raise Unchecked("the ranks run on the CPU, and SyncBatchNorm needs an accelerator there")
    apart = parallel.apart(trial)
    if not apart.mean(0):
        raise Unchecked("no gradient reaches a parameter")
    _require_mean(apart)
    if apart.unlike:  # A message that is too short may pass unseen, and one that is too long not.
        _require_mean(parallel.taking(trial, apart.steps[::-1]))
    if apart.unused and trial.case.method == "forward":
        raise Advisory(
            "DistributedDataParallel refuses it by default, since some calls give no gradient to "
            f"{listed(apart.unused)}.",
            "Pass find_unused_parameters=True, with which its gradients are right.",
        )


def _require_mean(apart: parallel.Apart) -> None:
    trial, cure = apart.trial, ""
    if apart.unlike:
        cure = (
            f"The shape of {', '.join(apart.unlike[:4])} follows the input, and each call "
            "broadcasts rank 0's buffers. Keep such a cache in a plain attribute, or make it anew."
        )
    try:
        steps, shared = parallel.together(apart)
    except parallel.RankRaised as failure:
        error, line = failure.raised.error, failure.raised.line
        cure = cure or "Change that step, or look among the options of DistributedDataParallel."
        raise Advisory("DistributedDataParallel refuses it", cure, error=error, line=line) from None
    except parallel.RankLost as loss:
        cure = cure or "Look for a collective, such as all_reduce(), that the ranks call unalike."
        raise Fault(f"{_DDP}, {loss}.", cure) from None

    def require(expected: parallel.Apart) -> None:
        for step, ranks in enumerate(steps):
            for rank, actual in enumerate(ranks):
                when = f"{_DDP}, in step {step + 1} on rank {rank}"
                comparison = Comparison(trial, when, cure or _NOT_THE_MEAN, rounded=2)
                comparison.require(actual, expected.mean(step))

    try:
        require(apart)
    except Mismatch as mismatch:
        with contextlib.suppress(Fault):
            require(parallel.taking(trial, apart.steps, shared))
            return trial.excuse("Both ranks go on from rank 0's running buffers, as is intended.")
        if trial.case.mixes_batch and not apart.unlike:
            raise Unchecked("samples affect each other on purpose, and so may ranks") from None
        raise mismatch from None


_NOT_THE_MEAN = (
    "Look for a cache in a buffer, which rank 0's overwrites, and for a branch on "
    "torch.distributed. If ranks exchange values on purpose, declare mixes_batch=True."
)
