"""What the journal says of devices that were taken out."""

from collections.abc import Mapping, Sequence

from modtests_ci.records.journal import Note
from modtests_ci.run.schedule.devices import Removal
from modtests_ci.run.schedule.record import Withdrawal
from modtests_ci.text import clip, excerpt
from modtests_ci.wording import listed, plural

_LONGEST_HEADLINE, _LONGEST_PROBLEM = 300, 3000


def note(
    removal: Removal, withdrawals: Sequence[Withdrawal], problems: Mapping[str, str], host: str
) -> Note:
    """`problems` has the messages by their sources."""
    detail = ""
    if removal.sickness:
        headline = clip(removal.sickness.headline, _LONGEST_HEADLINE)
        why = f"tests fail on it that pass on another, with {headline}"
    else:
        last = next((problems[s] for s in reversed(removal.problems) if s in problems), "")
        headline, _, detail = excerpt(last, _LONGEST_PROBLEM).partition("\n")
        why = ": ".join(filter(None, ("no worker can start on it", headline)))
    sentences = [f"Took device {removal.device} of {host} out, since {why.rstrip('.')}."]
    if tests := [each.test for each in withdrawals]:
        sentences.append(
            f"What it did to {plural(len(tests), 'test')} does not count: {listed(tests, 3)}."
        )
    sentences.append("Check the device, or leave it out with --devices.")
    return Note(
        "\n".join(filter(None, (" ".join(sentences), detail))),
        withdrawn=tuple((each.test, worker) for each in withdrawals for worker in each.workers),
        withdrawn_problems=removal.problems,
    )


def all_died(live: Sequence[str], last_death: str) -> str:
    return (
        f"Stopped, since no device seems healthy: on {_named(live)}, every test died. The last "
        f"ended with {last_death}. Check the driver, and any fixture that all the tests use."
    )


def too_few(devices: Sequence[str], live: Sequence[str]) -> str:
    """Why tests have no result, if it can be for want of devices."""
    out = [device for device in devices if device not in live]
    if not out:
        return ""
    lack = "Too few healthy devices were left for it" if live else "No device is healthy"
    return f"{lack}: the shard took out {_named(out)}."


def _named(devices: Sequence[str]) -> str:
    return listed([f"device {device}" for device in devices], 8)
