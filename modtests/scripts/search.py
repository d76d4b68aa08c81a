"""Tries scripts until one shows the fault."""

import itertools
import re
import textwrap
import time
from collections.abc import Iterator
from dataclasses import replace

import torch

from modtests.devices.access import use
from modtests.engine.faults import Fault
from modtests.engine.quirks.crashes import avoiding_crashes
from modtests.engine.trials.randomness import CPU, isolated
from modtests.engine.trials.threads import threads_for
from modtests.engine.trials.trial import Trial
from modtests.engine.variations import calls, layouts
from modtests.engine.variations.conditions import (
    CALL,
    GRADIENTS,
    INPUTS,
    VALUES,
    WEIGHTS,
    Variation,
)
from modtests.engine.wrappers.programs import quiet
from modtests.scripts.claims import Claims, Lines
from modtests.scripts.draft import NO_GRAD, Draft
from modtests.scripts.execution import run, text_of
from modtests.scripts.source import NoScript
from modtests.scripts.tensors import PERMUTED
from modtests.scripts.tools import TOOLS
from modtests_ci.backends import BUILT_IN
from modtests_ci.text import clip, one_line

_SEEDS = 6
_SECONDS = 3.0
"""Of CPU time, after which no further script is tried."""

_STRIDED = ("stepped", PERMUTED, "sliced")
_LAST = layouts.CHANNELS_LAST
_VARIATIONS: dict[str, list[Variation]] = {
    **{check: [{}] for check in ("cpu_gpu_parity", "grad", "gradgrad")},
    **{check: [{}] for check in ("sizes", "layouts", "values", "calls")},
    **{check: [{}] for check in TOOLS},
    "forward": [{}, {CALL: NO_GRAD}, {CALL: calls.AGAIN}],
    "non_contiguous_tensors": [
        dict.fromkeys(roles, layout)
        for layout in _STRIDED
        for roles in ([INPUTS], [INPUTS, GRADIENTS])
    ],
    "memory_format": [
        dict.fromkeys(roles, _LAST)
        for roles in ([INPUTS], [WEIGHTS], [INPUTS, GRADIENTS], [INPUTS, GRADIENTS, WEIGHTS])
    ],
    "finite_gradients": [{VALUES: "zeros"}, {VALUES: "negative"}],
    "half_overflow": [{VALUES: "scaled"}],
}
"""What each check does to a case, where its fault names no conditions."""


def script_for(trial: Trial, check: str, fault: Fault, headline: str) -> str:
    """A script that has been seen to fail by this fault. Else it raises `NoScript`."""
    if check in ("errors", "ddp") or (check not in _VARIATIONS and not fault.error):
        raise NoScript(f"no script is written for what the check {check} finds")
    if trial.backend.context or (trial.backend.step and not fault.error):
        raise NoScript("a script would lack the backend's `context` or `step`, and so mislead")
    is_sim = trial.backend.device == "sim"
    if is_sim:
        trial = replace(trial, device=CPU, backend=BUILT_IN["cpu"])
    deadline = time.process_time() + _SECONDS
    with (
        use(trial.backend),
        isolated(trial.device),
        threads_for([trial.case]),
        # The compiler would keep the stand-ins for torch's functions in its tables.
        quiet() if check in TOOLS else avoiding_crashes(lambda _: None),
    ):
        for draft in _drafts(replace(trial, remarks=[]), check, fault):
            try:
                for lines in Claims(draft, fault, check):
                    if _shows(draft, lines, fault):
                        return _comment(headline) + text_of(draft, lines)
            except NoScript:
                raise
            except (Exception, SystemExit):  # These values may not suit the module.
                pass
            if time.process_time() > deadline:
                break
    if is_sim:
        raise NoScript("it shows only on sim, the simulated device that a plain script lacks")
    raise NoScript("none of the scripts that were tried showed the fault")


def _drafts(trial: Trial, check: str, fault: Fault) -> Iterator[Draft]:
    """The shortest first. A random module is also tried in eval, where a twin can be compared."""
    variations = [fault.conditions] if fault.conditions else _VARIATIONS.get(check, [{}])
    if not fault.conditions and not (trial.case.reference or fault.error):
        variations = [each for each in variations if CALL not in each]
    modes = [trial.mode]
    if trial.mode == "train" and "eval" in (trial.case.modes or ["eval"]) and _is_random(trial):
        modes.append("eval")
    tool = check if check in TOOLS else ""
    for seed in range(_SEEDS if check in _VARIATIONS else 2):
        for mode, variation in itertools.product(modes, variations):
            yield Draft(replace(trial, mode=mode), variation, seed, seed % 2 == 1, seed > 3, tool)


def _is_random(trial: Trial) -> bool:
    try:
        return trial.is_random
    except Exception:
        return False


def _shows(draft: Draft, lines: Lines, fault: Fault) -> bool:
    """Whether it raises the module's own error, or else fails at its last line."""
    try:
        run(draft, lines)
    except Exception as error:
        if fault.error:
            return type(error) is type(fault.error) and _gist(error) == _gist(fault.error)
        entry = error.__traceback__
        while entry and entry.tb_frame.f_code.co_filename != "<script>":
            entry = entry.tb_next
        is_claim = isinstance(error, AssertionError) or type(error).__name__ == "GradcheckError"
        return is_claim and bool(entry and entry.tb_lineno == text_of(draft, lines).count("\n"))
    return False


def _gist(error: BaseException) -> str:
    return re.sub(r"0x[\da-f]+|[-+.\d]+|\w*Backward", "", str(error).partition("\n")[0])


def _comment(headline: str) -> str:
    # In a file's first lines, Python would read "coding: x" as the file's encoding.
    text = re.sub("coding(?=[:=])", "coding ", one_line(clip(headline, 400)))
    lines = [*textwrap.wrap(text, 96), f"Seen with torch {torch.__version__}."]
    return "".join(f"# {line}\n" for line in lines)
