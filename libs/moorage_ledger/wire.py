"""Requests as commit.lua and reserve.lua read them.

Each struct reaches Lua as a table with the same field names, less the fields that have their
default value. The two that are sent once for each task travel as arrays instead, for speed.
A field named `record` holds encoded bytes, which the scripts store and publish without parsing.
"""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgpack
import msgspec

from moorage_core.model import commit
from moorage_core.model.account_changes import AccessRevoked
from moorage_core.model.claims import CLAIMING_TABLES, claims_of
from moorage_core.model.events import DeploymentChange, Event, ServiceAction
from moorage_core.model.history import ChangeKind, SpecChange
from moorage_core.model.instance import Instance
from moorage_core.model.lifecycle import RUNNING, STOPPED, STOPPING, Instant, State
from moorage_core.model.queue import Amounts, charge_of
from moorage_core.model.record_kinds import TREE_NAME, Handling, Record, RecordVersion, kind_of
from moorage_core.model.service import Revision
from moorage_core.model.task import Task
from moorage_ledger import account_writes, quota_inbox
from moorage_ledger.claims import encode_claims
from moorage_ledger.connection import Command
from moorage_ledger.service_history import lists_of

MAX_TASKS_PER_SCRIPT = 250
MAX_BYTES_PER_SCRIPT = 2**20

_CLEAR_ALARM, _KEEP_ALARM = 0, -1
_SPEC_GENERATIONS = "editions"
"""A hash whose one entry has the quota tree's spec generation as its version."""

encode = msgspec.msgpack.Encoder().encode


class _Table(msgspec.Struct, omit_defaults=True, gc=False):
    """Reaches Lua as a table with named fields."""


class TaskWrite(msgspec.Struct, array_like=True, gc=False):
    id: str
    version: int
    record: bytes
    alarm: Instant
    """When the task will count as stuck; or `_CLEAR_ALARM`, or `_KEEP_ALARM`."""
    state: State


class TaskReservation(msgspec.Struct, array_like=True, gc=False):
    id: str
    version: int
    record: bytes
    instance: str
    attempt_id: str
    demand: bytes


class Version(_Table):
    table: str
    name: str
    version: int


class RecordWrite(Version):
    record: bytes


class ClaimsWrite(_Table):
    """One record's entries in the index of claims. An empty one is deleted."""

    record: str
    """TABLE/NAME."""
    ports: bytes = b""
    aliases: bytes = b""


class Nomination(_Table):
    """Capacity on an instance, and quota in a queue, that is set aside for a task."""

    instance: str
    queue: str


class Adoption(_Table):
    attempt_id: str
    demand: bytes


class ReservationUpdate(_Table):
    instance: str
    release: list[str] = []
    adopt: list[Adoption] = []


class QueueAmounts(_Table):
    queue: str
    amounts: Amounts


class Charge(QueueAmounts):
    task: str


class QueueVersion(_Table):
    queue: str
    version: int


class RevisionWrite(_Table):
    family: str
    number: int
    digest: str
    record: bytes


class PositionWrite(_Table):
    partition: str
    version: int
    record: bytes


class AccountWrite(_Table):
    record: bytes
    commands: list[Command]
    revokes: AccessRevoked | None = None


class EventWrite(_Table):
    record: bytes
    histories: list[str] = []
    """The lists of a service's history to which it is added."""


class HistoryWrite(_Table):
    record: bytes
    histories: list[str]
    creates: str | None = None
    """The name of the service that it creates."""


class ReceiptWrite(_Table):
    name: str
    record: bytes


class QuotaReplyWrite(_Table):
    inbox: str
    entry: str
    key: str
    record: bytes
    retention: int


class Change(_Table, kw_only=True):
    """One `commit.Change`. A field that is not explained here is explained there."""

    adds_work: bool = False
    not_before: Instant = 0
    unchanged: list[Version] = []
    """Records that it does not write, which must still be at these versions."""
    min_usage: list[QueueAmounts] = []
    secrets: dict[str, str] = {}

    tasks: list[TaskWrite] = []
    nominations: list[Nomination] = []
    retire: list[str] = []
    records: list[RecordWrite] = []
    """Of every kind but tasks."""
    delete: list[Version] = []
    claims: list[ClaimsWrite] = []
    claims_version: commit.ClaimsVersion | None = None

    capacity: dict[str, object] | None = None
    """If it writes an instance: its `RemainingResources`, were it to have no reservation."""
    reservations: ReservationUpdate | None = None
    charges: list[Charge] = []
    spec_generation: int | None = None
    """This and `limits` are those of the quota tree that it writes."""
    limits: list[QueueAmounts] = []
    enters_queue: str | None = None
    remove_queues: list[QueueVersion] = []

    new_revision: RevisionWrite | None = None
    known_revisions: list[RevisionWrite] = []
    account: list[AccountWrite] = []
    position: PositionWrite | None = None

    events: list[EventWrite] = []
    history: list[HistoryWrite] = []
    receipts: list[ReceiptWrite] = []
    quota_reply: QuotaReplyWrite | None = None

    @property
    def published_bytes(self) -> int:
        size = len(self.new_revision.record) if self.new_revision else 0
        size += sum(len(write.record) for write in self.history)
        for writes in self.tasks, self.records, self.known_revisions, self.account, self.events:
            for write in writes:
                size += len(write.record)
        return size


class GroupReservation(_Table, kw_only=True):
    """One `commit.ReservationRequest`."""

    name: str
    version: int
    queue: str
    alarm: Instant
    """When those of its tasks that are new will count as stuck."""
    seen: int | None = None
    allows_for_earlier_requests: bool = False
    all_nominated: bool = False
    """Whether each task goes to the instance on which capacity was set aside for it."""
    gang_size: int | None = None
    tasks: list[TaskReservation]

    @property
    def published_bytes(self) -> int:
        return sum([len(task.record) for task in self.tasks])


class RepairReport(_Table):
    recovered_commits: int
    gap: str


class Beginning(_Table, kw_only=True):
    """What another cluster's script needs of the default cluster's slot, on Redis Cluster."""

    cluster: str
    commits: bool = False
    reads: list[Command] = []
    lease: int
    """Milliseconds for which others leave it the lock."""


class LedgerState(_Table):
    """The answer to a `Beginning`."""

    now: Instant
    generation: int
    closed: bool
    founded: Instant
    primaries: bytes
    token: int
    """Of the lock, or 0 if it was not taken."""
    replies: bytes
    """To the reads."""


class LossReport(_Table, kw_only=True):
    """It counts only if the ledger still has the `generation`, or the primaries it `replaces`."""

    lost_since: Instant | None = None
    generation: int | None = None
    primaries: bytes | None = None
    replaces: bytes | None = None


class Request(_Table, kw_only=True):
    """The one argument of both scripts. Each file in lua/ explains the fields that it reads."""

    format: int
    cluster: str
    resource_kinds: tuple[str, ...]
    unlimited: int
    generation_jump: int
    outbox_limit: int
    stopped_retention: int
    """In milliseconds, like `receipt_retention`."""
    receipt_retention: int
    history_retention: int
    recent_records: int
    max_records: int
    """See service_history.py for these three."""

    witnessed: int
    had_a_ledger: bool = False
    seen: int | None = None
    joins: bool = False
    even_if_full: bool = False
    repairs: int | None = None
    reopens: RepairReport | None = None

    changes: list[Change] = []
    groups: list[GroupReservation] = []

    # Only on Redis Cluster
    needs_lock: bool = False
    begins: Beginning | None = None
    ledger: LedgerState | None = None
    report: LossReport | None = None


def pack(request: Request) -> bytes:
    """Redis's cmsgpack cannot read msgpack's binary type, so bytes travel as raw strings."""
    plain = msgspec.to_builtins(request, builtin_types=(bytes,))
    packed: bytes = msgpack.packb(plain, use_bin_type=False)
    return packed


def receipt_name(service: str, request_id: str) -> str:
    return f"{service}/{request_id}"


def reservation(request: commit.ReservationRequest) -> GroupReservation:
    tasks = request.tasks
    return GroupReservation(
        name=request.group,
        version=request.group_version,
        queue=tasks[0].queue,
        alarm=tasks[0].deadline,
        seen=request.seen,
        allows_for_earlier_requests=request.allows_for_earlier_requests,
        gang_size=request.gang_size or None,
        all_nominated=all(task.nominated_instance == task.instance for task in tasks),
        tasks=[
            TaskReservation(
                task.id,
                task.version,
                encode(task),
                task.instance,
                task.attempt_id,
                encode(task.demand),
            )
            for task in tasks
        ],
    )


def change(source: commit.Change) -> Change:
    result = Change(adds_work=source.adds_work, not_before=source.requires.not_before)
    _add_tasks(result, source)
    _add_records(result, source)
    _add_claims(result, source)
    _add_reservations(result, source)
    _add_quota(result, source)
    _add_shared(result, source)
    for event in source.events:
        result.events.append(EventWrite(encode(event), _histories(event)))
    for record in source.history:
        creates = record.service if record.kind is ChangeKind.CREATE else None
        result.history.append(HistoryWrite(encode(record), _histories(record), creates))
    for receipt in source.receipts:
        name = receipt_name(receipt.service, receipt.id)
        result.receipts.append(ReceiptWrite(name, encode(receipt)))
    return result


def _add_tasks(result: Change, source: commit.Change) -> None:
    result.retire = source.retire
    for task in source.tasks:
        result.tasks.append(
            TaskWrite(task.id, task.version, encode(task), _alarm(task), task.state)
        )
        # The first test is only for speed: it spares most tasks the call of the property.
        if (task.nominated_instance or task.reserved_for_replacement) and task.reserves_capacity_on:
            result.nominations.append(Nomination(task.reserves_capacity_on, task.queue))


def _alarm(task: Task) -> Instant:
    """Until a task runs, the time that it may take is counted from its creation."""
    if task.state is RUNNING or task.state is STOPPED:
        return _CLEAR_ALARM
    return task.deadline if task.version == 1 or task.state is STOPPING else _KEEP_ALARM


def _add_records(result: Change, source: commit.Change) -> None:
    for custom in source.service, source.instance, source.tree:
        if custom is not None:
            result.records.append(_record_write(custom))
    written = set()
    for record in source.records:
        if kind_of(type(record)).handling is not Handling.GENERIC:
            raise TypeError(f"{type(record).__name__} cannot be written through Change.records")
        write = _record_write(record)
        if (write.table, write.name) in written:
            raise ValueError(f"One change writes {write.name} to {write.table} twice")
        written.add((write.table, write.name))
        result.records.append(write)
    for deleted in source.delete:
        result.delete.append(_version(deleted))


def _add_claims(result: Change, source: commit.Change) -> None:
    result.claims_version = source.claims
    for record in (source.service, *source.records):
        if record is not None and (kind := kind_of(type(record))).table in CLAIMING_TABLES:
            name, (ports, aliases) = f"{kind.table}/{kind.name_of(record)}", claims_of(record)
            result.claims.append(ClaimsWrite(name, encode_claims(ports), encode_claims(aliases)))
    for deleted in source.delete:
        if deleted.table in CLAIMING_TABLES:
            result.claims.append(ClaimsWrite(f"{deleted.table}/{deleted.name}"))


def _record_write(record: Record) -> RecordWrite:
    kind = kind_of(type(record))
    return RecordWrite(kind.table, kind.name_of(record), kind.version_of(record), encode(record))


def _version(record: RecordVersion) -> Version:
    return Version(record.table, record.name, record.version)


def _add_reservations(result: Change, source: commit.Change) -> None:
    if source.instance:
        result.capacity = _whole_capacity(source.instance)
    if update := source.reservations:
        result.unchanged.append(_version(RecordVersion.of(update.instance)))
        adopted = [Adoption(name, encode(demand)) for name, demand in update.adopt.items()]
        result.reservations = ReservationUpdate(update.instance.id, update.release, adopted)


def _whole_capacity(instance: Instance) -> dict[str, object]:
    return {
        **msgspec.structs.asdict(instance.capacity),
        "instance": instance.id,
        "open": instance.open,
        "reservations": 0,
        "ports": instance.reserved_ports,
        **({"tied_volumes": instance.volumes} if instance.volumes else {}),
    }


def _add_quota(result: Change, source: commit.Change) -> None:
    if (required := source.requires.spec_generation) is not None:
        result.unchanged.append(Version(_SPEC_GENERATIONS, TREE_NAME, required))
    for queue, amounts in source.requires.min_usage.items():
        result.min_usage.append(QueueAmounts(queue, amounts))
    for task in source.charge:
        result.charges.append(Charge(task.queue, charge_of(task.demand), task.id))
    if tree := source.tree:
        result.spec_generation = tree.spec_generation
        result.limits = [QueueAmounts(queue.name, queue.max) for queue in tree.queues]
    result.enters_queue = source.enters_queue
    for usage in source.remove_queues:
        result.remove_queues.append(QueueVersion(usage.queue, usage.version))
    if reply := source.quota_reply:
        result.quota_reply = QuotaReplyWrite(
            inbox=quota_inbox.INBOX_KEY,
            entry=reply.entry,
            key=quota_inbox.answer_key(reply.request_id),
            record=encode(reply.answer),
            retention=quota_inbox.ANSWER_RETENTION,
        )


def _add_shared(result: Change, source: commit.Change) -> None:
    if source.revision:
        result.new_revision = _revision_write(source.revision)
    for revision in source.known_revisions:
        result.known_revisions.append(_revision_write(revision))
    result.secrets = source.requires.secrets
    for each in source.account:
        revokes = each if isinstance(each, AccessRevoked) else None
        result.account.append(AccountWrite(encode(each), account_writes.commands(each), revokes))
    if position := source.position:
        result.position = PositionWrite(str(position.partition), position.version, encode(position))


def _revision_write(revision: Revision) -> RevisionWrite:
    return RevisionWrite(revision.family, revision.number, revision.digest, encode(revision))


def _histories(record: Event | SpecChange) -> list[str]:
    if not isinstance(record, ServiceAction | DeploymentChange | SpecChange):
        return []
    return [f"{name}:{record.service}" for name in lists_of(record)]


Item = TypeVar("Item", Change, GroupReservation)


def batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    """Each is small enough not to stall Redis, and for its commit to fit in one Kafka record."""
    batch: list[Item] = []
    tasks = size = 0
    for item in items:
        item_tasks, item_size = max(len(item.tasks), 1), item.published_bytes
        too_many = tasks + item_tasks > MAX_TASKS_PER_SCRIPT
        if batch and (too_many or size + item_size > MAX_BYTES_PER_SCRIPT):
            yield batch
            batch, tasks, size = [], 0, 0
        batch.append(item)
        tasks += item_tasks
        size += item_size
    if batch:
        yield batch
