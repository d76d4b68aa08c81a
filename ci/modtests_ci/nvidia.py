"""What nvidia-smi says of the cards. Standard library only: the nox sessions ask it too."""

import re
import subprocess
import tempfile
from dataclasses import dataclass

_FIELDS = ("driver_version", "compute_cap", "uuid", "compute_mode")


@dataclass(frozen=True, slots=True)
class Card:
    driver: str
    capability: tuple[int, int] | None = None
    uuid: str = ""
    exclusive: bool = False
    """Whether it serves one process at a time."""


def cards(seconds: float = 60.0) -> list[Card]:
    """All that answer, whatever the visibility mask, in the order of the PCI bus."""
    # An old nvidia-smi refuses the whole query for one field that it does not know.
    for count in range(len(_FIELDS), 0, -1):
        answer = _ask(",".join(_FIELDS[:count]), seconds)
        if answer is None:
            break
        if found := parse(answer):
            return found
    return []


def parse(answer: str) -> list[Card]:
    """A lost card has a line of prose, and a fact that is not known reads `[N/A]`."""
    found = []
    for line in answer.splitlines():
        driver, capability, uuid, mode, *_ = *map(str.strip, line.split(",")), "", "", ""
        if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)+", driver):
            numbers = re.fullmatch(r"([0-9]{1,3})\.([0-9])", capability)
            known = (int(numbers[1]), int(numbers[2])) if numbers else None
            exclusive = mode.casefold().startswith("exclusive")
            found.append(Card(driver, known, uuid if uuid.startswith("GPU-") else "", exclusive))
    return found


def _ask(fields: str, seconds: float) -> str | None:
    """Its exit status is no guide: one lost card makes it fail, though it lists the others."""
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    with tempfile.TemporaryFile() as output:
        try:
            child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.DEVNULL
            )
        except OSError:
            return None
        if not _ends(child, seconds):
            child.kill()
            _ends(child, 1.0)  # A process that is stuck in a driver may never end.
            return None
        output.seek(0)
        return output.read().decode(errors="replace")


def _ends(child: subprocess.Popen[bytes], seconds: float) -> bool:
    try:
        child.wait(seconds)
    except subprocess.TimeoutExpired:
        return False
    return True
