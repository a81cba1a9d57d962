"""Fetches records, and tells an outage from a quiet cluster.

aiokafka rides out an outage by itself, so nothing is raised. But it gives no sign of one either.
"""

import asyncio
import time
from typing import Any

from aiokafka.errors import KafkaError

from moorage._events import log
from moorage_bus import kafka
from moorage_bus.settings import Endpoints

_QUIET_SECONDS = 2


class Reader:
    def __init__(self, consumer: Any, endpoints: Endpoints, timeout: float) -> None:
        self._consumer = consumer
        self._endpoints = endpoints
        self._timeout = timeout
        self._retired = False
        self._answering = True
        self._known_at = time.monotonic()

    async def fetch(self) -> list[Any]:
        """Nothing, if no record comes soon. Cancelling it loses none."""
        with kafka.as_unavailable(self._endpoints):
            batches = await self._consumer.getmany(timeout_ms=1000, max_records=1000)
        if batches:
            self._note(answering=True)
        elif not self._retired and time.monotonic() - self._known_at > _QUIET_SECONDS:
            self._note(await self._kafka_answers())
        return [record for records in batches.values() for record in records]

    def retire(self) -> None:
        """Stopping the consumer ends a fetch empty-handed, and asking why would reconnect it."""
        self._retired = True

    async def _kafka_answers(self) -> bool:
        try:
            async with asyncio.timeout(self._timeout):
                await self._consumer.end_offsets(list(self._consumer.assignment()))
        except (KafkaError, TimeoutError):
            return False
        return True

    def _note(self, answering: bool) -> None:
        if answering != self._answering and not self._retired:
            news = "answers again" if answering else "does not answer; waiting for it"
            log.warning("Kafka at %s %s.", self._endpoints.kafka_bootstrap, news)
        self._answering, self._known_at = answering, time.monotonic()
