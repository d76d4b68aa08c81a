"""The properties by which a junit.xml of ours merges back to what it was written from."""

from collections.abc import Mapping
from pathlib import Path
from typing import get_args

import msgspec

from modtests_ci.merge.inputs.junit.cases import properties, read_attempts
from modtests_ci.merge.inputs.junit.stream import BadFile, Element, leading_properties
from modtests_ci.merge.parts import incomplete
from modtests_ci.records.formats import FORMAT, NewerFormat
from modtests_ci.records.outcome import decide
from modtests_ci.records.summary import OWN_PROPERTY, Error, Outcome, Result

_AXIS = "axis."
_OUTCOMES: dict[str, Outcome] = {outcome: outcome for outcome in get_args(Outcome)}


def suite_labels(suite: Element, path: Path) -> dict[str, str] | None:
    """`None` for the suite of another producer."""
    labels = _labels(suite)
    if "format" not in labels:
        return None
    if not labels["format"].isdecimal():
        raise BadFile(f"has {labels['format']!r} for a format number. Copy it again.")
    if int(labels["format"]) > FORMAT:
        raise NewerFormat(path, int(labels["format"]))
    return labels


def read_case(case: Element, suite: Mapping[str, str]) -> Result | Error:
    labels = _labels(case)
    attempts = read_attempts(case, "")
    stated = labels.get("outcome", "")
    if stated == "error-failed":
        return Error(labels.get("shard", ""), attempts[-1].message)
    if stated == "error-incomplete":
        return incomplete(attempts[-1].message, labels.get("shard", ""))
    if "used-device" in labels:
        peak = labels.get("peak-bytes", "")
        last = msgspec.structs.replace(
            attempts[-1],
            used_device=labels["used-device"] == "true",
            peak_bytes=int(peak) if peak.isdecimal() and len(peak) < 19 else None,
        )
        attempts = (*attempts[:-1], last)
    outcome = _OUTCOMES.get(stated) or decide(attempts)
    return Result(
        id=_id(case, labels),
        backend=suite.get("backend", ""),
        variant=suite.get("variant", ""),
        shard=suite.get("shard", ""),
        outcome=outcome,
        axes={k.removeprefix(_AXIS): v for k, v in labels.items() if k.startswith(_AXIS)},
        # For these two, the last element only tells other tools how to show the test.
        attempts=attempts[:-1] if outcome in ("missing", "quarantined") else attempts,
        reason=labels.get("reason", ""),
        command=labels.get("command", ""),
        missing_operators=tuple(labels.get("missing-operators", "").split()),
    )


def _id(case: Element, labels: Mapping[str, str]) -> str:
    """XML cannot hold every character, so such an id is kept as JSON."""
    if "id" not in labels:
        return case.get("name", "")
    try:
        return msgspec.json.decode(labels["id"], type=str)
    except msgspec.DecodeError:
        raise BadFile(f"has a damaged id on line {case.sourceline}. Copy it again.") from None


def _labels(element: Element) -> dict[str, str]:
    ours = (
        pair for pair in properties(leading_properties(element)) if pair[0].startswith(OWN_PROPERTY)
    )
    return {name.removeprefix(OWN_PROPERTY): value for name, value in ours}
