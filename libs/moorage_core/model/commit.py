"""What a service asks the ledger to write (`Change`), and what the ledger publishes (`Commit`)."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import msgspec

from moorage_core.errors import MoorageError
from moorage_core.model import format_1
from moorage_core.model.account_changes import AccountChange
from moorage_core.model.events import Answer, Event
from moorage_core.model.history import SpecChange
from moorage_core.model.instance import Instance
from moorage_core.model.lifecycle import Instant
from moorage_core.model.queue import Amounts, Tree, Usage
from moorage_core.model.quota_request import QuotaReply
from moorage_core.model.record_kinds import Record, Records, RecordVersion
from moorage_core.model.resources import Demand
from moorage_core.model.service import Revision, Service
from moorage_core.model.task import Task

FORMAT = 2
"""The format of the ledger's records, and of the commits on `moorage.transitions`."""


def refuse_later_format(stated: int, what: str) -> None:
    """Raises if `what` was written by a release with a later format than this one's."""
    if stated > FORMAT:
        raise MoorageError(
            f"{what} is in format {stated}, and this release reads format {FORMAT}. "
            "Upgrade Moorage."
        )


class Receipt(msgspec.Struct, frozen=True, kw_only=True):
    """Remembers a deployment event's id, so that the event is not applied again if it is resent."""

    service: str
    id: str
    digest: str
    answer: Answer | None = None


class Position(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The last deployment event that was decided, of one partition of a deployments topic."""

    partition: int
    """Its number in `moorage.deployments`. For a credential's own topic, its `topics_id`."""
    version: int
    ordinal: int
    """Counts the events that were decided, so that recovery can tell whether it has them all."""
    offset: int
    timestamp: int
    """Of the Kafka record. A different one at this offset means that the topic was recreated."""

    # Only recovery sets these three.
    recovered: bool = False
    """If so, a repair wrote it, and its ordinal need not follow those of earlier positions."""
    decided_ahead: tuple[tuple[int, int], ...] = ()
    """The offset and timestamp of later events that were decided, though an earlier one's decision
    was lost."""
    decided_until: Instant = 0
    """Events older than this may have been decided in commits that the commit log lacks."""

    @classmethod
    def before_first(cls, partition: int) -> "Position":
        return cls(partition=partition, version=0, ordinal=0, offset=-1, timestamp=0)

    def covers(self, offset: int, timestamp: int) -> bool:
        """Whether that event must not be decided again."""
        ahead = (offset, timestamp) in self.decided_ahead or timestamp < self.decided_until
        return offset <= self.offset or ahead

    def followed_by(self, offset: int, timestamp: int) -> "Position":
        return Position(
            partition=self.partition,
            version=self.version + 1,
            ordinal=self.ordinal + 1,
            offset=offset,
            timestamp=timestamp,
            decided_ahead=tuple(each for each in self.decided_ahead if each[0] > offset),
        )


@dataclass(slots=True, kw_only=True)
class Preconditions:
    """What a decision assumed, beyond the versions of the records that it writes.

    The change is stale if any of it does not hold.
    """

    not_before: Instant = 0
    """By Redis's clock, so that a process whose own clock is fast cuts no grace period short."""
    spec_generation: int | None = None
    """Of the quota tree. It differs once another quota file has been applied."""
    min_usage: dict[str, Amounts] = field(default_factory=dict)
    """The least that each of these queues must still be using, without its stopping tasks."""
    secrets: dict[str, str] = field(default_factory=dict)
    """By a secret's id: the SHA-1 of its stored record, or of nothing if it must have none."""


class ClaimsVersion(NamedTuple):
    """Of the index of claims. See `claims`."""

    before: str
    after: str


@dataclass(slots=True)
class ReservationUpdate:
    """Corrects one instance's reservations to match what its agent reports."""

    instance: Instance
    """As it was when this was decided. The change is stale if it has another version by now."""
    release: list[str] = field(default_factory=list)
    """The attempt ids whose reservations end."""
    adopt: dict[str, Demand] = field(default_factory=dict)
    """By attempt id: what the agent runs. Each gets a reservation if it has none, even if it does
    not fit."""


@dataclass(slots=True, kw_only=True)
class Change:
    """Writes that the ledger applies atomically: all of them, or none.

    Each record must have the version after the stored one, or the whole change is stale. So a
    decision on outdated state is never written, and no change is applied twice.
    """

    requires: Preconditions = field(default_factory=Preconditions)

    # The cluster's records
    tasks: list[Task] = field(default_factory=list)
    retire: list[str] = field(default_factory=list)
    """The ids of stopped tasks that controllers no longer need. Users can still describe them."""
    service: Service | None = None
    instance: Instance | None = None
    """Writing it also recomputes its remaining resources from its reservations."""
    tree: Tree | None = None
    """Writing it also sets the limits that placement obeys."""
    records: list[Record] = field(default_factory=list)
    """Those of any generic kind: see `record_kinds`."""
    delete: list[RecordVersion] = field(default_factory=list)
    """Each must still be at this version. Tasks are retired instead."""

    # Reservations and quota
    reservations: ReservationUpdate | None = None
    charge: list[Task] = field(default_factory=list)
    """Placed tasks whose reservation the ledger may have lost. Each counts against its queue once,
    whether or not it did before."""
    enters_queue: str | None = None
    """The queue that `service` is put in. It must exist."""
    remove_queues: list[Usage] = field(default_factory=list)
    """Each must still be at this version, which rises when a task or a service enters it."""

    # What all clusters share
    revision: Revision | None = None
    """A new revision of a task definition. Its number must be above its family's last."""
    known_revisions: list[Revision] = field(default_factory=list)
    """Published again, so that a deployment is never recovered without its task definition."""
    account: list[AccountChange] = field(default_factory=list)
    position: Position | None = None
    claims: ClaimsVersion | None = None
    """Set if it adds a claim. It is then stale if another has been added since it was decided."""

    # What users are told
    events: list[Event] = field(default_factory=list)
    history: list[SpecChange] = field(default_factory=list)
    receipts: list[Receipt] = field(default_factory=list)
    quota_reply: QuotaReply | None = None

    def announce(self, event: Event) -> None:
        """Adds the event. An answer also gets a receipt, if its request may be sent again."""
        self.events.append(event)
        if isinstance(event, Answer) and event.request.digest:
            request = event.request
            self.receipts.append(
                Receipt(service=event.service, id=request.id, digest=request.digest, answer=event)
            )

    @property
    def adds_work(self) -> bool:
        """Whether it decides a deployment event or creates a task. A full outbox refuses those."""
        return self.position is not None or any(task.version == 1 for task in self.tasks)


@dataclass(slots=True)
class ReservationRequest:
    """Tasks of one group to reserve capacity for. Each is in its ASSIGNED version."""

    group: str
    group_version: int
    """One more than the stored one. If not, another replica has placed tasks of the group, and
    this decision on their spread is stale."""
    tasks: list[Task]
    seen: int | None = None
    """The last commit that the decision knew of. Set it if the decision depends on what other
    groups have on the chosen instances: it is then stale if they have a later reservation."""
    allows_for_earlier_requests: bool = False
    """If so, reservations for the requests before it in the same batch do not make it stale."""
    gang_size: int = 0
    """If set, the tasks are a gang of this many, and the ledger reserves all of them or none."""


class Verdict(StrEnum):
    """The values appear in metrics."""

    DONE = "done"
    STALE = "stale"
    OUTBOX_FULL = "outbox full"
    CLOSED = "closed"
    """The instance takes no new tasks."""
    NO_CAPACITY = "no room"
    NO_QUOTA = "no quota"


class Commit(Records, frozen=True, kw_only=True):
    """One message of `moorage.transitions`: all that one run of a script wrote.

    It has the whole new version of each record, in the fields of `Records`. A task may be listed
    more than once, in the order of its versions.
    """

    format: int = FORMAT
    cluster: str
    sequence: int
    """Numbers the cluster's commits, so that a reader can detect a repeat and a gap."""
    at: Instant
    founded: Instant = 0
    """When the ledger was created. It tells this ledger from others that used the same topics."""
    follows: int | None = None
    """Only in the first commit after a failover or a restore: the last commit that survived."""
    retired: tuple[str, ...] = ()
    deleted: tuple[RecordVersion, ...] = msgspec.field(default=(), name="expired")
    events: tuple[Event, ...] = msgspec.field(default=(), name="notices")
    history: tuple[SpecChange, ...] = ()
    positions: tuple[Position, ...] = ()
    revisions: tuple[Revision, ...] = ()
    account: tuple[AccountChange, ...] = ()
    omitted: bool = False
    """Only on `moorage.commit-log`: Kafka refused this commit, so its content is missing."""

    def placeholder(self) -> "Commit":
        """Takes its place in the commit log, so that a restore knows what it lacks."""
        return Commit(
            cluster=self.cluster,
            sequence=self.sequence,
            at=self.at,
            founded=self.founded,
            follows=self.follows,
            omitted=True,
        )


decode_commit = format_1.decoder(Commit, format_1.migrate_commit)
