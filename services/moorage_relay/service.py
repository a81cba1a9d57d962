"""Reads each cluster's outbox, publishes it, and only then trims it."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from aiokafka.errors import KafkaError, MessageSizeTooLargeError

from moorage_bus import kafka
from moorage_bus.replica import Replica, patiently
from moorage_core.commit import Commit, decode_commit
from moorage_core.ecs import Json
from moorage_core.instance import Instance
from moorage_relay import render

log = logging.getLogger(__name__)

COMMITS_PER_READ = 32
POLL_SECONDS = 0.25
UNHEALTHY_AFTER = 10
_as_json = msgspec.json.Encoder().encode


class Relay:
    """For one cluster."""

    def __init__(self, replica: Replica, cluster: str, producer: Any) -> None:
        self._replica = replica
        self._ledger = replica.ledger.cluster(cluster)
        self._producer = producer
        self._instances: dict[str, Instance] = {}
        replica.monitor.checks.append(self._problem)

    async def _problem(self) -> str | None:
        name = self._ledger.name
        if (
            self._replica.owns(name)
            and (age := await self._replica.outbox_age(name)) > UNHEALTHY_AFTER
        ):
            return f"a commit of cluster {name} has waited {age:.0f} s for Kafka"
        return None

    async def run(self) -> None:
        while True:
            if self._replica.owns(self._ledger.name):
                await patiently(self._relay)
            else:
                self._instances.clear()  # Another replica sees the changes meanwhile.
                await asyncio.sleep(POLL_SECONDS)

    async def _relay(self) -> None:
        entries = await self._ledger.read_outbox(COMMITS_PER_READ, wait=1)
        if not entries or not self._replica.owns(self._ledger.name):
            return
        records = [record for _, record in entries]
        # The services are waiting for these, so they do not queue behind the rendering.
        await self._publish_transitions(records)
        await self._publish_events([decode_commit(record) for record in records])
        await self._ledger.trim_outbox(through=entries[-1][0])

    async def _publish_transitions(self, records: Sequence[bytes]) -> None:
        key = self._ledger.name.encode()
        sent = []
        for record in records:
            with _unless_too_large():
                sent.append(await self._producer.send(kafka.TRANSITIONS, record, key=key))
        for outcome in await asyncio.gather(*sent, return_exceptions=True):
            if isinstance(outcome, BaseException):
                with _unless_too_large():
                    raise outcome

    async def _publish_events(self, commits: Sequence[Commit]) -> None:
        revisions = await self._ledger.revisions(
            task.definition for commit in commits for task in commit.tasks
        )
        hosts = {room.instance for commit in commits for room in commit.rooms}
        self._instances |= await self._ledger.instances(hosts - self._instances.keys())
        # An answer follows the task changes that it speaks of.
        await self._publish(
            kafka.TASK_STATE,
            (event for commit in commits for event in render.task_events(commit, revisions)),
        )
        await self._publish(kafka.CLUSTER_EVENTS, render.cluster_events(commits, self._instances))

    async def _publish(self, topic: str, events: Iterable[Json]) -> None:
        sent = [
            await self._producer.send(
                topic,
                _as_json(event),
                key=event["resources"][0].encode(),
                headers=[(kafka.KIND_HEADER, event["detail-type"].encode())],
            )
            for event in events
        ]
        await asyncio.gather(*sent)


@contextlib.contextmanager
def _unless_too_large() -> Iterator[None]:
    """For the producer's limit, or for a lower one that an operator gave the topic."""
    try:
        yield
    except MessageSizeTooLargeError:
        log.error("A commit is too large for Kafka; the services will reload instead")


async def serve(replica: Replica) -> None:
    """While Kafka is down a send waits, and the outbox grows."""
    await patiently(lambda: _relay_with_one_producer(replica))


async def _relay_with_one_producer(replica: Replica) -> None:
    """An idempotent producer does not get over every error. The outbox still has it all."""
    async with kafka.producer(replica.endpoints) as producer:
        try:
            await _relay_every_cluster(replica, producer)
        except ExceptionGroup as failures:
            if failures.split(KafkaError)[1]:
                raise
            with kafka.as_unavailable(replica.endpoints):
                raise failures.exceptions[0] from None


async def _relay_every_cluster(replica: Replica, producer: Any) -> None:
    async with asyncio.TaskGroup() as relays:
        started: set[str] = set()
        replica.ready = True
        while True:
            for cluster in set(replica.clusters) - started:
                started.add(cluster)
                relays.create_task(Relay(replica, cluster, producer).run())
            await asyncio.sleep(POLL_SECONDS)
