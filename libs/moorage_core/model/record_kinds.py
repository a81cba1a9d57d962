"""The registry of the kinds of record that a cluster has. Each field of `Records` is one kind.

Storage, commits, the controllers' cache, backups, recovery and garbage collection all read it.
To add a kind, write a frozen struct with a `name` and a `version`, and add a field for it here:

    widgets: Annotated[tuple[Widget, ...], Table()] = ()

Write one with `Change(records=[widget])`, and read them with `cluster.records(Widget)`. The
field's name becomes a Redis key and a part of every commit, so it cannot change once released.
Records are published to Kafka as they are, so encrypt any value that must stay secret.
"""

from collections.abc import Callable
from enum import Enum, auto
from operator import attrgetter
from typing import Annotated, NamedTuple, TypeAlias, TypeVar, get_args, get_type_hints

import msgspec

from moorage_core.model.capacity_provider import CapacityProvider
from moorage_core.model.cloud_map import Namespace, Registry
from moorage_core.model.group_version import GroupVersion
from moorage_core.model.ingress_status import RouteStatus, UnreachableHost
from moorage_core.model.instance import Instance, RemainingResources
from moorage_core.model.load_balancing import Listener, LoadBalancer, TargetGroup
from moorage_core.model.ownership import VolumeOwner
from moorage_core.model.queue import Tree, Usage
from moorage_core.model.schedule import Schedule, ScheduleStatus
from moorage_core.model.service import Service
from moorage_core.model.task import Task

Record: TypeAlias = msgspec.Struct
R = TypeVar("R", bound=Record)

TREE_NAME = "tree"
"""The name under which a cluster's one quota tree is stored."""


class Handling(Enum):
    """Which code writes, recovers and deletes the records of a kind."""

    GENERIC = auto()
    """It needs no code of its own. Recovery writes back the last published version,
    `restore --go-back` writes back the backup's, and it is deleted with its cluster."""
    CUSTOM = auto()
    """It affects reservations or quotas, so it has a field of its own in `Change`, and rules of
    its own in `moorage_core.recovery`."""
    DERIVED = auto()
    """Only the ledger's scripts write it, as a result of other writes. So it needs no recovery."""


class Table(NamedTuple):
    """What must be stated of a kind, beyond its type."""

    key: str | Callable[[Record], str] = "name"
    """The field, or the function, that gives a record's name within its cluster."""
    handling: Handling = Handling.GENERIC
    version: str = "version"
    """The field that rises with each write."""
    timestamped: bool = True
    """Whether Redis stores it as [version, time of the write, record]. If not, it is stored bare,
    for the scripts to parse."""
    observed: bool = False
    """Whether it tells of the present, and of nothing that a user asked for. `restore --go-back`
    then leaves it alone."""


class Records(msgspec.Struct, frozen=True, kw_only=True):
    """Some records of one cluster, by kind."""

    tasks: Annotated[tuple[Task, ...], Table("id", Handling.CUSTOM)] = ()
    services: Annotated[tuple[Service, ...], Table("name", Handling.CUSTOM)] = ()
    instances: Annotated[tuple[Instance, ...], Table("id", Handling.CUSTOM)] = ()
    trees: Annotated[tuple[Tree, ...], Table(lambda _: TREE_NAME, Handling.CUSTOM)] = ()
    remaining_resources: Annotated[
        tuple[RemainingResources, ...], Table("instance", Handling.DERIVED, timestamped=False)
    ] = msgspec.field(default=(), name="rooms")
    usage: Annotated[tuple[Usage, ...], Table("queue", Handling.DERIVED, timestamped=False)] = ()
    group_versions: Annotated[
        tuple[GroupVersion, ...], Table("group", Handling.DERIVED, version="number")
    ] = msgspec.field(default=(), name="rounds")
    load_balancers: Annotated[tuple[LoadBalancer, ...], Table()] = ()
    listeners: Annotated[tuple[Listener, ...], Table()] = ()
    target_groups: Annotated[tuple[TargetGroup, ...], Table()] = ()
    namespaces: Annotated[tuple[Namespace, ...], Table()] = ()
    registries: Annotated[tuple[Registry, ...], Table()] = ()
    capacity_providers: Annotated[tuple[CapacityProvider, ...], Table()] = ()
    route_statuses: Annotated[tuple[RouteStatus, ...], Table(observed=True)] = ()
    unreachable_hosts: Annotated[tuple[UnreachableHost, ...], Table(observed=True)] = ()
    volume_owners: Annotated[tuple[VolumeOwner, ...], Table(observed=True)] = ()
    schedules: Annotated[tuple[Schedule, ...], Table()] = ()
    schedule_statuses: Annotated[tuple[ScheduleStatus, ...], Table(observed=True)] = ()

    def of(self, record_type: type[R]) -> tuple[R, ...]:
        records: tuple[R, ...] = getattr(self, kind_of(record_type).field)
        return records


class RecordVersion(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Identifies one version of one record."""

    table: str
    name: str
    version: int

    @classmethod
    def of(cls, record: Record) -> "RecordVersion":
        kind = kind_of(type(record))
        return cls(kind.table, kind.name_of(record), kind.version_of(record))


class RecordKind:
    """One field of `Records`, in the form that the rest of the code uses."""

    def __init__(self, field: str, table: str, record_type: type[Record], stated: Table) -> None:
        self.field = field
        self.table = table
        """The name of its Redis hash, and of its section in an encoded commit."""
        self.type = record_type
        self.handling, self.timestamped = stated.handling, stated.timestamped
        self.observed = stated.observed
        self.name_of: Callable[[Record], str] = (
            attrgetter(stated.key) if isinstance(stated.key, str) else stated.key
        )
        self.version_of: Callable[[Record], int] = attrgetter(stated.version)
        self._version_field = stated.version

    def at_version(self, record: R, version: int) -> R:
        return msgspec.structs.replace(record, **{self._version_field: version})

    def to_replace(self, stored: Record | None, wanted: R) -> R | None:
        """`wanted` as the version that follows `stored`. None if their contents are the same."""
        version = 0 if stored is None else self.version_of(stored)
        if self.at_version(wanted, version) == stored:
            return None
        return self.at_version(wanted, version + 1)


def _read_registry() -> tuple[RecordKind, ...]:
    hints = get_type_hints(Records, include_extras=True)
    kinds = []
    for field in msgspec.structs.fields(Records):
        records, stated = get_args(hints[field.name])
        kinds.append(RecordKind(field.name, field.encode_name, get_args(records)[0], stated))
    return tuple(kinds)


RECORD_KINDS = _read_registry()
GENERIC_KINDS = tuple(kind for kind in RECORD_KINDS if kind.handling is Handling.GENERIC)
SOURCE_KINDS = tuple(kind for kind in RECORD_KINDS if kind.handling is not Handling.DERIVED)
"""Those that services write. The others can be computed from these."""

_BY_TYPE = {kind.type: kind for kind in RECORD_KINDS}


def kind_of(record_type: type[Record]) -> RecordKind:
    try:
        return _BY_TYPE[record_type]
    except KeyError:
        raise TypeError(f"{record_type.__name__} has no field in {__name__}.Records") from None
