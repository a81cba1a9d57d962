"""What has happened to each service, in three lists. commit.lua adds to them, and trims them.

events       its last 100 events
deployments  each deployment: the change that began it, and its events
adjustments  the changes that began none, such as scalings. So these displace no deployment
"""

from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Literal

import msgspec

from moorage_core.model.events import DeploymentChange, ServiceAction
from moorage_core.model.history import ChangeKind, Entry, HistoryRecord, SpecChange, entries
from moorage_core.model.lifecycle import Instant
from moorage_core.model.service import NextRelease, Service
from moorage_core.recovery.published import HistoryEntry
from moorage_ledger.connection import Command, Connection
from moorage_ledger.keys import cluster_key

RECENT_RECORDS = 100
"""The length of the list of events. The other lists keep as many, however old."""
RETENTION = 92 * 86_400_000
"""In milliseconds."""
MAX_RECORDS = 150_000
"""In one list. A deployment has three."""

_RECORDS_PER_READ = 300

_Stored = tuple[Instant, ServiceAction | DeploymentChange | SpecChange]
_decode = msgspec.msgpack.Decoder(_Stored).decode


def lists_of(record: ServiceAction | DeploymentChange | SpecChange) -> tuple[str, ...]:
    if isinstance(record, ServiceAction):
        return ("events",)
    if isinstance(record, DeploymentChange):
        return "events", "deployments"
    # A deletion ends the deployment that is in progress.
    of_deployment = record.deployment or record.kind is ChangeKind.DELETE
    return ("deployments",) if of_deployment else ("adjustments",)


class ServiceHistory:
    def __init__(self, redis: Connection, cluster: str) -> None:
        self._redis, self._cluster = redis, cluster

    async def read(
        self, service: Service, history: Literal["events", "deployments"], back_to: str = ""
    ) -> list[HistoryEntry]:
        """Its events, newest first. Those of a deleted service of the same name are left out.

        It may stop reading once it has all those of the deployment `back_to`.
        """

        def is_enough(at: Instant, record: object) -> bool:
            if isinstance(record, DeploymentChange) and record.deployment == back_to:
                return record.state == "IN_PROGRESS"
            return at < service.created_at

        records = await self._read(service.name, history, is_enough)
        return [
            (at, each)
            for at, each in records
            if at >= service.created_at and not isinstance(each, SpecChange)
        ]

    async def adjustments(self, service: Service) -> list[tuple[Instant, SpecChange]]:
        """Its latest changes that began no deployment, newest first."""
        records = await self._read(service.name, "adjustments", lambda *_: True)
        return [
            (at, each)
            for at, each in records[:RECENT_RECORDS]
            if at >= service.created_at and isinstance(each, SpecChange)
        ]

    async def entries(
        self,
        service: str,
        limit: int,
        before: tuple[Instant, int] | None = None,
        waiting: NextRelease | None = None,
    ) -> list[Entry]:
        """Newest first, from the `Entry.position` given. It goes on past a deletion."""
        found: list[Entry] = []
        for history in "deployments", "adjustments":
            records = await self._read(service, history, _after_entries(limit, before))
            found += entries(_oldest_first(records), waiting.deployment if waiting else "")
        found.sort(key=lambda each: each.position, reverse=True)
        return [each for each in found if before is None or each.position < before][:limit]

    async def deployment_changes(self, service: Service, limit: int) -> list[SpecChange]:
        """The changes that began its latest deployments, newest first."""
        records = await self._read(service.name, "deployments", _after_entries(limit, None))
        own = (each for at, each in records if at >= service.created_at)
        return [each for each in own if isinstance(each, SpecChange)][:limit]

    async def change_that_began(
        self, service: str, deployment: str
    ) -> tuple[Instant, SpecChange] | None:
        def is_it(_: Instant, record: object) -> bool:
            return isinstance(record, SpecChange) and record.deployment == deployment

        for at, record in await self._read(service, "deployments", is_it):
            if isinstance(record, SpecChange) and is_it(at, record):
                return at, record
        return None

    async def restore(self, service: str, lost: Iterable[_Stored], *, exists: bool) -> None:
        """Adds the records of lost commits, while the ledger is closed. It is safe to repeat."""
        oldest_first = sorted(lost, key=itemgetter(0))
        for history in "events", "deployments", "adjustments":
            if history == "events" and not exists:
                continue
            recent = await self._read(service, history, lambda *_: True)
            newest = recent[0][0] if recent else 0
            missing = [
                msgspec.msgpack.encode((at, each))
                for at, each in oldest_first
                if history in lists_of(each) and at >= newest and (at, each) not in recent
            ]
            key = self._key(service, history)
            length = RECENT_RECORDS if history == "events" else MAX_RECORDS
            commands: list[Command] = [("LPUSH", key, *missing[-length:])] if missing else []
            commands.append(("LTRIM", key, 0, length - 1))
            commands.append(("PERSIST", key) if exists else ("PEXPIRE", key, RETENTION))
            await self._redis.at_once(*commands)

    async def _read(
        self, service: str, history: str, is_enough: Callable[[Instant, object], bool]
    ) -> list[_Stored]:
        """Newest first, and at least as far as the first record that `is_enough`."""
        key, start = self._key(service, history), 0
        records: list[_Stored] = []
        seen: set[bytes] = set()  # A record that is added meanwhile moves the others along.
        while True:
            blobs = await self._redis.call("LRANGE", key, start, start + _RECORDS_PER_READ - 1)
            new = [_decode(blob) for blob in blobs if blob not in seen]
            records += new
            if len(blobs) < _RECORDS_PER_READ or any(is_enough(*each) for each in new):
                return records
            seen.update(blobs)
            start += _RECORDS_PER_READ

    def _key(self, service: str, history: str) -> str:
        return cluster_key(self._cluster, f"{history}:{service}")


def _after_entries(
    limit: int, before: tuple[Instant, int] | None
) -> Callable[[Instant, object], bool]:
    """True once the records have covered more than `limit` entries before that position."""
    count = 0

    def is_enough(at: Instant, record: object) -> bool:
        nonlocal count
        if isinstance(record, SpecChange) and (before is None or at < before[0]):
            count += 1
        return count > limit

    return is_enough


def _oldest_first(records: list[_Stored]) -> list[HistoryRecord]:
    return [(at, each) for at, each in reversed(records) if not isinstance(each, ServiceAction)]
