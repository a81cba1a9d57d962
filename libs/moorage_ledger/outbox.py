"""One cluster's outbox: a Redis stream of the commits that the relay has yet to publish."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from moorage_core.model.lifecycle import Instant
from moorage_ledger.connection import Connection
from moorage_ledger.keys import cluster_key
from moorage_ledger.scripts import ClusterScripts


class Entry(NamedTuple):
    id: str
    commit: bytes


def parse_entries(reply: Iterable[tuple[bytes, dict[bytes, bytes]]]) -> list[Entry]:
    return [Entry(entry_id.decode(), fields[b"commit"]) for entry_id, fields in reply]


class Outbox:
    """`Activity` waits for new entries and trims them, since that involves the ledger's indexes."""

    def __init__(self, redis: Connection, cluster: str, scripts: ClusterScripts) -> None:
        self._redis, self._scripts = redis, scripts
        self._key = cluster_key(cluster, "outbox")

    async def oldest(self, limit: int, through: str) -> list[Entry]:
        """Raises while the ledger is closed, as it may lack the records that they refer to."""
        found = await self._redis.call("XRANGE", self._key, "-", through, "COUNT", limit)
        # This detects a failover, so that the repair finds the outbox as the failover left it.
        # It also clears the cache of task definitions, which may hold a lost revision.
        await self._scripts.refuse_if_closed()
        return parse_entries(found)

    async def entries(self) -> list[Entry]:
        return parse_entries(await self._redis.call("XRANGE", self._key, "-", "+"))

    async def add(self, commits: Sequence[bytes]) -> None:
        """For recovered commits whose public events may never have been sent."""
        await self._redis.at_once(*(("XADD", self._key, "*", "commit", each) for each in commits))

    async def waiting_since(self) -> Instant | None:
        """When the oldest unpublished commit was made."""
        entries = await self._redis.call("XRANGE", self._key, "-", "+", "COUNT", 1)
        return int(entries[0][0].split(b"-")[0]) if entries else None
