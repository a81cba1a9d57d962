"""Watches for a rollback of the ledger, and repairs it from what Kafka has of the lost commits."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from typing import Any

import msgspec

from moorage_bus import kafka
from moorage_bus.replica import Replica, patiently
from moorage_core.cluster import Cluster
from moorage_core.commit import FORMAT, Commit, decode_commit
from moorage_core.fields import NAME_PATTERN
from moorage_core.lifecycle import Instant, after
from moorage_core.rollback import Published, Rollback, burials, repairs

log = logging.getLogger(__name__)

LOOK_SECONDS = 1
CLOCKS_DIFFER_BY = 300
"""Seconds at most, between Redis's and that with which the relay stamps its records."""
STRAGGLERS_COME_FOR = 3600


class Recovery:
    def __init__(self, replica: Replica) -> None:
        self._replica, self._ledger = replica, replica.ledger
        self._stragglers = True

    def heard_of_straggler(self) -> None:
        """A relay may publish lost commits that it had in hand after the repair was made."""
        self._stragglers = True

    async def run(self) -> None:
        while True:
            await patiently(self.look)
            await asyncio.sleep(LOOK_SECONDS)

    async def look(self) -> None:
        stragglers, self._stragglers = self._stragglers, False
        try:
            recent = after(self._ledger.now(), -STRAGGLERS_COME_FOR)
            due = {
                name: rollback
                for name, rollback in (await self._ledger.rollbacks()).items()
                if (self._replica.owns("recovery") if rollback.closed else stragglers)
                and (rollback.closed or rollback.at > recent)
            }
            if due:
                await self._recover(due)
        except BaseException:
            self._stragglers |= stragglers
            raise

    async def _recover(self, due: Mapping[str, Rollback]) -> None:
        published: defaultdict[str, Published] = defaultdict(Published)
        others: dict[str, int] = {}
        since = min(rollback.since for rollback in due.values())
        newest = max(rollback.generation for rollback in due.values())
        async with contextlib.aclosing(self._commits_since(since)) as commits:
            async for commit in commits:
                if rollback := due.get(commit.cluster):
                    if rollback.lost(commit):
                        published[commit.cluster].add(commit)
                elif (
                    commit.at >= since
                    and commit.sequence < newest
                    and NAME_PATTERN.fullmatch(commit.cluster)
                ):
                    others[commit.cluster] = commit.sequence
        # Before any opens: a replayed event may be for a cluster whose very creation was lost.
        for name, sequence in others.items():
            await self._ledger.cluster(name).rollback(witnessed=sequence)
        for name, rollback in due.items():
            await self._repair(name, rollback, published[name])

    async def _repair(self, name: str, rollback: Rollback, published: Published) -> None:
        ledger, now, generation = (
            self._ledger.cluster(name),
            self._ledger.now(),
            rollback.generation,
        )
        cluster = Cluster(await ledger.snapshot())
        known = {each.record.id for each in await ledger.tasks(list(published.tasks))}
        buried = list(burials(published, known, generation, now))
        if not rollback.closed:
            async for _ in ledger.commit(buried, seen=cluster.sequence):
                pass
            return
        lease = self._replica.settings.agent_lease
        changes = [*repairs(cluster, published, generation, now, lease), *buried]
        if await ledger.repair(changes, generation):
            log.warning(
                "The ledger of %s was rolled back to commit %d, and is repaired as generation %d. "
                "Tasks that it had lost: %d",
                *(name, rollback.kept, generation, len(buried)),
            )

    async def _commits_since(self, since: Instant) -> AsyncGenerator[Commit, None]:
        endpoints = self._replica.endpoints
        async with kafka.consumer(endpoints) as consumer:
            with kafka.as_unavailable(endpoints):
                for partition in await kafka.partitions_of(consumer, kafka.TRANSITIONS):
                    start = max(after(since, -CLOCKS_DIFFER_BY), 0)
                    async for record in _records(consumer, partition, start):
                        with contextlib.suppress(msgspec.DecodeError, ValueError, RecursionError):
                            if (commit := decode_commit(record.value or b"")).format <= FORMAT:
                                yield commit


async def _records(consumer: Any, partition: Any, start: Instant) -> AsyncIterator[Any]:
    """From that time to what is now the end."""
    consumer.assign([partition])
    end = (await consumer.end_offsets([partition]))[partition]
    if first := (await consumer.offsets_for_times({partition: start}))[partition]:
        consumer.seek(partition, first.offset)
        while await consumer.position(partition) < end:
            for record in (await consumer.getmany(timeout_ms=500)).get(partition, ()):
                yield record
