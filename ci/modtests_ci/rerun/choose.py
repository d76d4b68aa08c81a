"""Which tests a rerun replays, in which order, and the plan that it is held against. Pure."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec

from modtests_ci.errors import UsageError, suggest
from modtests_ci.records.plan import Axes, Plan, Revision, Selection, Setup, Shard
from modtests_ci.rerun.recorded import RecordedShard
from modtests_ci.run.protocol.messages import Test
from modtests_ci.text import short_id
from modtests_ci.wording import listed


@dataclass(frozen=True, slots=True)
class Choice:
    """What to replay of one shard."""

    record: RecordedShard
    backend: str
    orders: tuple[tuple[str, ...], ...]
    """Each is run by a fresh worker."""
    axes: Mapping[str, Axes]

    @property
    def tests(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(test for order in self.orders for test in order))


def in_shard(records: Sequence[RecordedShard], id: str | None) -> list[RecordedShard]:
    chosen = [each for each in records if id is None or each.shard.id == id.casefold()]
    if id is not None and not chosen:
        ids = [each.shard.id for each in records]
        raise UsageError(f"That run has no shard {id!r}. {suggest(id, ids)}")
    return chosen


def whole_id(records: Sequence[RecordedShard], given: str) -> str:
    """The id that a command has shortened, or else the given one."""
    return next((t for each in records for t in each.tests if short_id(t) == given), given)


def holding(records: Sequence[RecordedShard], test: str) -> list[RecordedShard]:
    """The shards with this test: one for each backend that has it."""
    holders = [record for record in records if test in record.tests]
    if not holders:
        known = [each for record in records for each in record.tests]
        raise UsageError(f"That run has no test {test!r}. {suggest(test, known)}")
    return holders


def choose(records: Sequence[RecordedShard], tests: Sequence[str], failed: bool) -> list[Choice]:
    """Named and failed tests each run alone; otherwise a shard runs in its recorded order."""
    for test in tests:
        holding(records, test)
    choices = []
    for record in records:
        named = [test for test in tests if test in record.tests]
        alone = dict.fromkeys(named + (record.having("failed") if failed else []))
        orders = [(test,) for test in alone] if tests or failed else record.orders()
        if orders:
            choices.append(Choice(record, record.shard.backend, tuple(orders), record.tests))
    return choices


def move(choice: Choice, backend: str, device: str, there: Sequence[Test]) -> Choice:
    """The same tests on another backend, less those that do not exist there.

    A cell's twin has the same axes but for the device, and the same id but for the backend's name.
    A suite that takes its device from the backend's `args` or `env` may put that in its parameters.
    """
    setup = choice.record.plan.setup(choice.backend)
    names = sorted({choice.backend, backend, setup.device, device}, key=len, reverse=True)

    def key(test: str, axes: Axes) -> tuple[str, frozenset[tuple[str, str]]]:
        function, _, parameters = test.partition("[")
        for name in names:
            parameters = parameters.replace(name, "")
        return f"{function}[{parameters}", frozenset(i for i in axes.items() if i[0] != "device")

    by_id = {test.id: test for test in there}
    by_key = {key(test.id, test.axes): test for test in there}
    twins = {t: by_id.get(t) or by_key.get(key(t, choice.axes[t])) for t in choice.tests}
    orders = (tuple(twin.id for t in order if (twin := twins[t])) for order in choice.orders)
    axes = {twin.id: twin.axes for twin in twins.values() if twin}
    return Choice(choice.record, backend, tuple(filter(None, orders)), axes)


def distinct(choices: Sequence[Choice]) -> list[Choice]:
    """Without the tests that an earlier choice has: those of two backends, moved to one."""
    seen: set[str] = set()
    kept = []
    for choice in choices:
        orders = (tuple(test for test in order if test not in seen) for order in choice.orders)
        kept.append(dataclasses.replace(choice, orders=tuple(filter(None, orders))))
        seen.update(choice.tests)
    return [choice for choice in kept if choice.orders]


def plan_of(choices: Sequence[Choice], revision: Revision, setups: dict[str, Setup]) -> Plan:
    """A plan with one shard for each choice. Its settings are those of the first one's."""
    unlike = {_settings(each.record.plan): each.record.shard.id for each in reversed(choices)}
    if len(unlike) > 1:
        raise UsageError(
            f"{listed(sorted(unlike.values()))} were planned with different seeds or arguments. "
            "Replay one at a time, with --shard."
        )
    moved = any(choice.backend != choice.record.shard.backend for choice in choices)
    shards = [
        Shard(
            id=f"{choice.backend}-{number}" if moved else choice.record.shard.id,
            backend=choice.backend,
            tests=choice.tests,
            seconds=0.0,
            axes={test: choice.axes[test] for test in choice.tests if choice.axes[test]},
        )
        for number, choice in enumerate(choices, start=1)
    ]
    original = choices[0].record.plan
    digest = hashlib.sha256(msgspec.json.encode((original.id, shards))).hexdigest()[:12]
    return msgspec.structs.replace(
        original,
        id=f"{original.origin}+{digest}",
        shards=tuple(shards),
        revision=revision,
        untested_backends=(),
        errors=(),
        choices={},
        conditions={},
        require_device=False,
        setups=setups,
    )


def _settings(plan: Plan) -> tuple[int, Selection]:
    return plan.seed, msgspec.structs.replace(plan.selection, left_out=())
