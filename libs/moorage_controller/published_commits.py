"""Reads past commits from `moorage.commit-log` or `moorage.transitions`."""

import contextlib
from collections.abc import AsyncIterator, Collection, Mapping
from typing import NamedTuple

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition

from moorage_controller import kafka
from moorage_core.errors import Unavailable
from moorage_core.model.commit import FORMAT, Commit, decode_commit
from moorage_core.model.lifecycle import Instant
from moorage_core.model.partitions import partition_of
from moorage_core.spec.fields import NAME_PATTERN

TOPICS = (kafka.COMMIT_LOG, kafka.TRANSITIONS)


class Extent(NamedTuple):
    """How far back a topic reaches."""

    partitions: int
    first_at: Instant | None
    """Of the oldest record in any partition. None if the topic is empty."""
    cut_at: Mapping[int, Instant]
    """For each partition from which records have expired: since when it has them all."""

    @property
    def whole(self) -> bool:
        """Whether no record has ever expired from it."""
        return not self.cut_at

    @property
    def oldest_at(self) -> Instant | None:
        """Since when it has every record. None if it is empty."""
        return None if self.first_at is None else max([self.first_at, *self.cut_at.values()])

    def reaches(self, start: Instant, end: Instant, with_earlier_commits: Collection[str]) -> bool:
        """Whether it has every commit from `start` to `end`. Partitions expire at their own pace.

        It is known to hold an earlier commit of each of those clusters, which proves that for
        their partitions. It proves nothing in a partition whose records are all later than `end`,
        because the relay sends the commits in a restored outbox again.
        """
        if (first_at := self.first_at) is None:
            return False
        partitions = {partition_of(each, self.partitions) for each in with_earlier_commits}
        proved = {each for each in partitions if self.cut_at.get(each, first_at) <= end}
        existed = bool(proved) or first_at <= start
        return existed and all(at <= start or each in proved for each, at in self.cut_at.items())


def readable(payload: bytes | None) -> Commit | None:
    with contextlib.suppress(msgspec.DecodeError, ValueError, RecursionError):
        commit = decode_commit(payload or b"")
        if commit.format <= FORMAT and NAME_PATTERN.fullmatch(commit.cluster):
            return commit
    return None


async def since(
    consumer: AIOKafkaConsumer, topic: str, start: Instant
) -> AsyncIterator[tuple[Commit, bytes]]:
    """The commits from that time to the topic's current end, each with its encoded form.

    Each cluster's are in order, since a cluster only ever moves to a higher partition.
    """
    for partition in await kafka.partitions_of(consumer, topic):
        consumer.assign([partition])
        end = await _end_of(consumer, partition)
        if first := (await consumer.offsets_for_times({partition: max(start, 0)}))[partition]:
            consumer.seek(partition, first.offset)
            while await consumer.position(partition) < end:
                records = (await consumer.getmany(timeout_ms=500)).get(partition, ())
                if not records and await _end_of(consumer, partition) < end:
                    raise Unavailable(f"{topic} lost records while it was being read")
                for record in records:
                    if commit := readable(record.value):
                        yield commit, record.value


async def _end_of(consumer: AIOKafkaConsumer, partition: TopicPartition) -> int:
    return int((await consumer.end_offsets([partition]))[partition])


async def extent(consumer: AIOKafkaConsumer, topic: str, now: Instant) -> Extent:
    partitions = await kafka.partitions_of(consumer, topic)
    starts = await consumer.beginning_offsets(partitions)
    oldest = await consumer.offsets_for_times(dict.fromkeys(partitions, 0))
    times = {partition: first.timestamp for partition, first in oldest.items() if first}
    # Only age empties a partition, since a limit of size leaves the newest segment.
    cut_at = {
        each.partition: times.get(each) or now - kafka.TOPICS[topic]["retention.ms"]
        for each in partitions
        if starts[each]
    }
    return Extent(len(partitions), min(times.values(), default=None), cut_at)


async def any_was_published(consumer: AIOKafkaConsumer) -> bool:
    """True even if every commit has expired since."""
    existing = await consumer.topics()
    for topic in (each for each in TOPICS if each in existing):
        if any((await consumer.end_offsets(await kafka.partitions_of(consumer, topic))).values()):
            return True
    return False
