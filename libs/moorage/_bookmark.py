"""A group's place in a stream, kept as its committed offsets in Kafka.

The reader never joins the group. A member that has crashed, or has left its loop, would hold the
partition until its session ran out, and whoever came next would have to wait for that.
"""

import asyncio
import time
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import CommitFailedError, KafkaError

from moorage._events import log
from moorage_core.errors import MoorageError


class Bookmark:
    def __init__(self, consumer: Any, group: str, timeout: float) -> None:
        self._consumer = consumer
        self._group = group
        self._timeout = timeout
        self._offsets: dict[TopicPartition, int] = {}
        self._passed = 0
        self._unsaved = 0
        self._saved_at = time.monotonic()

    async def resume(self, defaults: dict[TopicPartition, int]) -> dict[TopicPartition, int]:
        """Where to read from. Saved at once, so that a group which stops early misses nothing."""
        for partition, default in defaults.items():
            saved = await self._consumer.committed(partition)
            self._offsets[partition] = default if saved is None else saved
        try:
            await self._consumer.commit(self._offsets)
        except CommitFailedError:
            raise MoorageError(
                f"The group {self._group} is in use by other Kafka consumers. Choose another."
            ) from None
        return dict(self._offsets)

    def move_past(self, record: Any) -> None:
        self._offsets[TopicPartition(record.topic, record.partition)] = record.offset + 1
        self._passed += 1
        self._unsaved += 1

    @property
    def due(self) -> bool:
        """A program can end with no chance to save, and must still have moved on.

        So a short run saves after every record, and a long one risks repeating a hundredth.
        """
        return self._unsaved * 100 > self._passed or time.monotonic() - self._saved_at > 1

    async def save(self) -> None:
        """A failure costs only repeats, so it does not end the stream."""
        if not self._unsaved:
            return
        try:
            async with asyncio.timeout(self._timeout):
                await self._consumer.commit(self._offsets)
            self._unsaved = 0
        except (KafkaError, TimeoutError) as error:
            log.warning("Could not save the place of group %s: %r", self._group, error)
        self._saved_at = time.monotonic()
