"""The records of a cluster's queues: their limits, pending limit reductions, and usage."""

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import msgspec

from moorage_core.model.lifecycle import Instant
from moorage_core.model.resources import KINDS, Demand

ROOT = "root"
DEFAULT_QUEUE = "root.default"
DEFAULT_DELAY = 300_000

RESOURCES = (*KINDS, "tasks")
"""What a quota can limit: each kind of resource, and last the number of tasks."""
Amounts: TypeAlias = tuple[int, ...]
"""One number for each of `RESOURCES`."""

UNLIMITED = 2**48
"""Stands for no limit. It is small enough to be exact in Lua, whose numbers are doubles."""
NOTHING: Amounts = (0,) * len(RESOURCES)
NO_LIMIT: Amounts = (UNLIMITED,) * len(RESOURCES)

_UNITS = (*(kind.unit for kind in KINDS.values()), "tasks")


def charge_of(demand: Demand) -> Amounts:
    """What one task with that demand counts against its queue."""
    return *demand.amounts, 1


def _add_newer_kinds(record: msgspec.Struct, **defaults: int) -> None:
    """Extends the named fields, if they were stored before some kind of resource existed."""
    for field, default in defaults.items():
        *amounts, tasks = getattr(record, field)
        if missing := len(KINDS) - len(amounts):
            msgspec.structs.force_setattr(record, field, (*amounts, *[default] * missing, tasks))


def exceeded(used: Sequence[int], limit: Sequence[int]) -> list[int]:
    """The indexes of the resources whose usage is above the limit."""
    return [index for index, amount in enumerate(used) if amount > limit[index]]


def keeps_guarantee(
    guaranteed: Amounts, left: Sequence[int], lost: Sequence[int], contended: Collection[int]
) -> bool:
    """Whether preemption may take `lost` from a queue, which would then be using `left`.

    The queue must keep its guarantee of every `contended` resource, and of at least one resource
    that it loses. It need not keep all: using less memory than it is guaranteed gives a queue no
    right to CPU far beyond its guarantee.
    """
    kept = {
        index: left[index] >= guarantee
        for index, guarantee in enumerate(guaranteed)
        if guarantee and lost[index] > 0
    }
    return not kept or (any(kept.values()) and all(kept.get(index, True) for index in contended))


def in_words(amounts: Sequence[int], resources: Iterable[int]) -> str:
    """Such as "6144 CPU units and 1 task"."""
    parts = (f"{amounts[index]} {_UNITS[index]}" for index in resources)
    return " and ".join(part.removesuffix("s") if part[:2] == "1 " else part for part in parts)


def amount_in_words(resource: int, number: int) -> str:
    """`resource` is an index into `RESOURCES`."""
    return in_words([number] * len(RESOURCES), [resource])


@lru_cache(maxsize=8192)
def lineage(queue: str) -> tuple[str, ...]:
    """The queue's ancestors, from the root down, and last the queue itself."""
    parent, _, _ = queue.rpartition(".")
    return (*lineage(parent), queue) if parent else (queue,)


class LimitReduction(msgspec.Struct, frozen=True):
    """A lowered `max`, in its grace period."""

    made_at: Instant
    limit: Amounts

    def __post_init__(self) -> None:
        _add_newer_kinds(self, limit=UNLIMITED)


class Queue(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A queue has two limits. Placement obeys `max` at once, and preemption obeys `enforced`.

    They differ only after `max` is lowered: `enforced` follows when the grace period ends.
    """

    name: str
    max: Amounts = NO_LIMIT
    guaranteed: Amounts = NOTHING
    delay: int | None = DEFAULT_DELAY
    """The grace period in milliseconds, stated or inherited. With None it never ends."""
    enforced: Amounts = NO_LIMIT
    reductions: tuple[LimitReduction, ...] = msgspec.field(default=(), name="cuts")
    """The steps from `enforced` down to `max`, oldest first."""
    overdue_since: Instant | None = None
    """The deadline at which it was found above `enforced`. None while it is within that."""
    max_priority: int | None = None
    grants: tuple[str, ...] = ()
    """Both are stated or inherited. The second has names from `model/grants.py`."""

    def __post_init__(self) -> None:
        _add_newer_kinds(self, max=UNLIMITED, guaranteed=0, enforced=UNLIMITED)

    def deadline(self, reduction: LimitReduction) -> Instant | None:
        """When the reduction's grace period ends, if it ever does."""
        return None if self.delay is None else reduction.made_at + self.delay

    @property
    def next_deadline(self) -> Instant | None:
        return self.deadline(self.reductions[0]) if self.reductions else None

    def amend(self, **changes: Any) -> "Queue":
        return msgspec.structs.replace(self, **changes)


class Tree(msgspec.Struct, frozen=True, kw_only=True):
    """All the queues of a cluster, as one record."""

    version: int = 0
    spec_generation: int = msgspec.field(default=0, name="edition")
    """Counts the quota files that were applied. `version` also rises as deadlines pass."""
    queues: tuple[Queue, ...] = (Queue(name=ROOT), Queue(name=DEFAULT_QUEUE))
    """In order of name, so each follows its parent."""


class Usage(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """What the placed tasks of a queue and of those beneath it hold. Only the ledger writes it."""

    queue: str = ""
    version: int = 0
    """The last commit that changed it."""
    used: Amounts = NOTHING
    stopping: Amounts = NOTHING
    """The part of `used` that belongs to tasks which are stopping."""

    def __post_init__(self) -> None:
        if len(self.used) < len(RESOURCES):  # Checked first, since most commits carry a usage.
            _add_newer_kinds(self, used=0, stopping=0)

    @property
    def live(self) -> Amounts:
        """What will still be used when the stopping tasks have stopped."""
        return tuple(used - going for used, going in zip(self.used, self.stopping, strict=True))


UNUSED = Usage()
