"""Reads one partition of a deployments topic into the ledger, each event exactly once.

How far it has read is committed with the effects of each event, not to a Kafka group. So a
crash neither loses an event nor applies one twice.
"""

import asyncio
import logging
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import msgspec
from aiokafka import ConsumerRecord, TopicPartition
from prometheus_client import Gauge

from moorage_controller import kafka
from moorage_controller.replica import Replica, with_retries
from moorage_core.admission.request import AdmissionRequest, read_request
from moorage_core.admission.request_records import record_of
from moorage_core.errors import Unavailable
from moorage_core.model.cluster import DEFAULT_CLUSTER
from moorage_core.model.commit import Position, Verdict
from moorage_core.model.scope import OutOfScope
from moorage_core.model.stream_topics import USER_HEADER
from moorage_deployment.admission_caches import AdmissionCaches, OthersCluster
from moorage_deployment.controller import DeploymentController
from moorage_ledger.lookup import load_admission

log = logging.getLogger(__name__)

EVENTS_PER_READ = 200
POLL_SECONDS = 0.5

LAG = Gauge("moorage_consumer_lag_events", "Deployment events not yet applied", ["partition"])


class Intake:
    def __init__(
        self,
        replica: Replica,
        caches: AdmissionCaches,
        partition: TopicPartition,
        topics_id: int = 0,
    ) -> None:
        self._replica = replica
        self._caches = caches
        self._partition = partition
        self._number = topics_id or partition.partition
        """Its position is stored under this."""
        self._last = Position.before_first(self._number)
        self._generation_jumps = 0
        self._lag = LAG.labels(partition.topic if topics_id else partition.partition)

    @property
    def _owned(self) -> bool:
        return self._replica.owns(f"partition {self._number}")

    @property
    def _ledger_was_repaired(self) -> bool:
        """Since reading last resumed. The repair has then set the position to go on from."""
        return self._replica.ledger.generation_jumps != self._generation_jumps

    async def run(self) -> None:
        while True:
            if self._owned:
                await with_retries(self._read_while_owned)
                self._lag.set(0)
            await asyncio.sleep(POLL_SECONDS)

    async def _read_while_owned(self) -> None:
        endpoints = self._replica.endpoints
        async with kafka.consumer(endpoints, isolation_level="read_committed") as consumer:
            with kafka.as_unavailable(endpoints):
                consumer.assign([self._partition])
                await self._resume(consumer)
                expected = self._last.offset + 1
                while self._owned and not self._ledger_was_repaired:
                    fetched = await consumer.getmany(timeout_ms=500, max_records=EVENTS_PER_READ)
                    records = fetched.get(self._partition, ())
                    if records and records[0].offset < expected:
                        return  # The topic was replaced under this consumer.
                    expected = records[-1].offset + 1 if records else expected
                    end = consumer.highwater(self._partition) or 0
                    self._lag.set(end - records[0].offset if records else 0)
                    await self._take(records)

    async def _take(self, records: Sequence[ConsumerRecord]) -> None:
        await self._apply_all([read_record(record) for record in records])

    async def _stored_position(self) -> Position:
        stored = await self._replica.ledger.cluster(DEFAULT_CLUSTER).position(self._number)
        return stored or Position.before_first(self._number)

    async def _resume(self, consumer: Any) -> None:
        ledger = self._replica.ledger
        if (await ledger.generation()).closed:
            raise Unavailable("Deployment events wait until the ledger is repaired")
        self._generation_jumps = ledger.generation_jumps
        self._last = last = await self._stored_position()
        if last.offset >= 0 and await self._is_same_topic(consumer, last):
            consumer.seek(self._partition, last.offset + 1)
            return
        if last.offset >= 0:
            log.warning("%s was replaced; reading it from its start", self._partition.topic)
            self._last = msgspec.structs.replace(last, offset=-1, decided_until=0)
        await consumer.seek_to_beginning(self._partition)

    async def _is_same_topic(self, consumer: Any, last: Position) -> bool:
        """Whether this is the topic from which the last event was read."""
        [start] = (await consumer.beginning_offsets([self._partition])).values()
        [end] = (await consumer.end_offsets([self._partition])).values()
        if not start <= last.offset < end:
            return bool(last.offset < start)  # Then the event has only expired.
        consumer.seek(self._partition, last.offset)
        async with asyncio.timeout(10):
            record = await consumer.getone()
        return bool(record.timestamp == last.timestamp)

    async def _apply_all(self, requests: list[AdmissionRequest]) -> None:
        while not self._ledger_was_repaired:
            last = self._last
            requests = [each for each in requests if not last.covers(each.offset, each.timestamp)]
            if not requests:
                return
            cluster, batch = await self._first_batch(requests)
            if await self._apply(cluster, batch) < len(batch):
                # Either a service changed meanwhile, or another replica is reading too.
                stored = await self._stored_position()
                if stored.version != self._last.version:
                    self._last = stored

    async def _first_batch(
        self, requests: list[AdmissionRequest]
    ) -> tuple[str, list[AdmissionRequest]]:
        """The leading requests that are decided in one cluster, and its name."""
        asked, existing = set[str](), set[str]()
        for count, request in enumerate(requests):
            if request.cluster not in asked:
                asked.add(request.cluster)
                if await self._replica.ledger.has_cluster(request.cluster):
                    existing.add(request.cluster)
            cluster = requests[0].decided_in(existing)
            if request.decided_in(existing) != cluster:
                return cluster, requests[:count]
        return cluster, requests

    async def _apply(self, cluster: str, batch: Sequence[AdmissionRequest]) -> int:
        """How many were applied. Each position follows the one before, so none is skipped."""
        controller = await self._caches.controller(cluster)
        admission = await load_admission(
            controller.ledger, controller.cluster, batch, store=self._replica.ledger.secrets
        )
        if self._ledger_was_repaired:
            return 0
        try:
            decisions = [admission.admit(each, self._replica.ledger.now()) for each in batch]
        except OutOfScope:
            if not isinstance(controller, OthersCluster):
                raise
            await controller.load_tasks()
            return 0
        changes = [each.change for each in decisions]
        position = self._last
        for change, request in zip(changes, batch, strict=True):
            change.position = position = position.followed_by(request.offset, request.timestamp)
        if isinstance(controller, DeploymentController):
            controller.rollouts.add_first_tasks(changes)
        verdicts = await controller.commit_events(changes)
        applied = len(list(takewhile(lambda verdict: verdict is Verdict.DONE, verdicts)))
        if applied:
            self._last = changes[applied - 1].position or self._last
        for request, decision in zip(batch[:applied], decisions, strict=False):
            change = decision.change
            if decision.rejection or change.service or change.records or change.delete:
                stored, now = admission.services.get(request.service), self._replica.ledger.now()
                self._replica.recorder.add(record_of(request, decision, stored, now))
        return applied


def read_record(record: ConsumerRecord) -> AdmissionRequest:
    headers = dict(record.headers)
    traceparent, user = headers.get("traceparent") or b"", headers.get(USER_HEADER) or b""
    place = record.partition, record.offset, record.timestamp
    return read_request(record.value or b"", *place, traceparent, record.topic, user)
