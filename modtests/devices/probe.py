"""Examines backends in child processes, so that the caller neither imports torch nor uses a GPU.

One child counts the devices. Each device then runs a kernel in a child that sees it alone, as a
worker will: a bad card can spoil or hang the whole process that touches it.
"""

import itertools
import os
from collections.abc import Sequence

from msgspec.structs import replace

from modtests.devices.presence import Presence, Tried, examine
from modtests.devices.probe_child import Question, Reply, ask
from modtests_ci import nvidia
from modtests_ci.backends import Backend
from modtests_ci.errors import UsageError
from modtests_ci.records.journal import Device
from modtests_ci.run.resources import Resources

TIMEOUT = 120.0
"""Seconds, for a cold import of torch."""

DEVICE_TIMEOUT = 45.0
"""Seconds, for the first call to a driver, and again for the first kernel."""

_NVIDIA_SMI_TIMEOUT = 10.0


def probe(backend: Backend, devices: tuple[str, ...] = ()) -> Presence:
    """`devices` are those of `--devices`. No other runs a kernel."""
    return probe_all([backend], devices)[0]


def probe_all(backends: Sequence[Backend], devices: tuple[str, ...] = ()) -> list[Presence]:
    """One answer a backend, in order. One child counts for all of one `env`, unless it dies."""
    found = {each: examine(each) for each in backends if _is_bare_cpu(each) and not each.env}
    while waiting := [each for each in backends if each not in found]:
        waiting = [each for each in waiting if each.env == waiting[0].env]
        [reply] = ask([Question(waiting)], TIMEOUT, DEVICE_TIMEOUT)
        # The answer that is lacking is that of the backend which ended the child.
        for backend, counted in zip(waiting, [*reply.found, None], strict=False):
            presence = counted or Presence(backend.name, reason=_ended("looked for it", reply))
            if backend.device != "sim" and not _is_bare_cpu(backend):
                presence = _try_devices(
                    backend, presence, devices, reply if len(waiting) == 1 else None
                )
            found[backend] = presence
    return [found[each] for each in backends]


def _is_bare_cpu(backend: Backend) -> bool:
    return backend.device == "cpu" and not backend.imports


def _try_devices(
    backend: Backend, counted: Presence, devices: tuple[str, ...], first: Reply | None
) -> Presence:
    """`first` is the reply of the child that counted, if it had this backend alone."""
    if not counted.is_installed:
        return counted
    is_nvidia = backend.device == "cuda" and backend.name != "rocm"
    cards = nvidia.cards(_NVIDIA_SMI_TIMEOUT) if is_nvidia else []
    count = counted.count or _suspects(backend, cards)
    if not count:
        return counted
    try:
        entries = Resources(backend, None, devices, count).mask_entries(backend.environ(os.environ))
    except UsageError as error:
        return replace(counted, reason=counted.reason or str(error))
    if first and count == 1 and (not devices or entries == _all_entries(backend, count)):
        replies = [first]
    else:
        replies = ask(_questions(backend, entries, count), TIMEOUT, DEVICE_TIMEOUT)
    ids = entries or [str(index) if count > 1 else "" for index in range(count)]
    tried = tuple(_tried(reply, id, cards) for reply, id in zip(replies, ids, strict=True))
    versions = {k: v for reply in replies for one in reply.found for k, v in one.versions.items()}
    # Without a mask, every worker takes the first device.
    if all(each.fault for each in (tried if entries else tried[:1])):
        return replace(counted, reason=counted.reason or _none_works(tried), tried=tried)
    return Presence(backend.name, counted.devices or ("",) * count, versions, tried=tried)


def _suspects(backend: Backend, cards: Sequence[nvidia.Card]) -> int:
    """Where the count failed: how many devices there are, if one may have hidden the others."""
    if backend.visible_devices is None:
        return 0
    mask = backend.environ(os.environ).get(backend.visible_devices)
    entries = map(str.strip, (mask or "").split(","))
    listed = set(itertools.takewhile(lambda entry: entry not in ("", "-1"), entries))
    count = len(cards) if mask is None else len(listed)
    return count if count > 1 else 0


def _all_entries(backend: Backend, count: int) -> tuple[str, ...]:
    return Resources(backend, device_count=count).mask_entries(backend.environ(os.environ))


def _questions(backend: Backend, entries: Sequence[str], count: int) -> list[Question]:
    if variable := backend.visible_devices:
        return [Question([backend], 0, {variable: entry}) for entry in entries]
    return [Question([backend], index) for index in range(count)]


def _tried(reply: Reply, id: str, cards: Sequence[nvidia.Card]) -> Tried:
    if reply.tried is None:
        seen = reply.found[0] if reply.found else Presence("")
        name = seen.devices[0] if seen.count == 1 else ""
        return Tried(Device(name, id), seen.reason or _ended("tried it", reply))
    device = reply.tried.device
    device = replace(device, id=id, driver=device.driver or (cards[0].driver if cards else ""))
    own = [card for card in cards if card.uuid == device.uuid] or cards
    spare = 0 if any(card.exclusive for card in own) else reply.tried.spare_memory
    return Tried(device, reply.tried.fault, spare)


def _ended(did: str, reply: Reply) -> str:
    return (
        f"the process that {did} {reply.ending}. "
        "Check the driver, and that it suits this build of torch."
    )


def _none_works(tried: Sequence[Tried]) -> str:
    labels: dict[str, list[str]] = {}
    for each in tried:
        if each.fault:
            labels.setdefault(each.fault, []).append(each.label)
    return "\n".join(f"on {' and '.join(where)}, {fault}" for fault, where in labels.items())
