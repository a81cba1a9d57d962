"""Keeps a service's mirrors current from `moorage.transitions`."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec
from aiokafka.errors import KafkaError

from moorage_bus import kafka
from moorage_bus.mirror import Mirror
from moorage_bus.replica import RETRY_SECONDS, Replica, patiently
from moorage_core.commit import FORMAT, Commit, decode_commit
from moorage_core.errors import Unavailable

log = logging.getLogger(__name__)

REST_SECONDS = 0.1
HURRY_SECONDS = 5
TURNS_TO_FETCH = 20
"""Of the event loop. A process that is only short of CPU must not blame Kafka, and reload."""

M = TypeVar("M", bound=Mirror)


class Feed(Generic[M]):
    """Follows the topic from its end, then loads each cluster, so nothing falls between the two.

    Commits are numbered. After a gap, or when a sweep finds that the ledger has commits which
    Kafka is not bringing, the mirror is loaded again. So a lost message costs a delay, no more.

    A `leisurely` feed rests between fetches, and so leaves the CPU to those that a task waits for.
    """

    def __init__(
        self, replica: Replica, make_mirror: Callable[[Replica, Commit], M], leisurely: bool = False
    ) -> None:
        self._leisure_from = 0.0 if leisurely else math.inf
        self._hurried = asyncio.Event()
        self._replica = replica
        self._make_mirror = make_mirror
        self._mirrors: dict[str, M] = {}
        self._loading = asyncio.Lock()
        self._running = asyncio.TaskGroup()
        self.started = asyncio.Event()

    async def mirror(self, cluster: str) -> M:
        """Of a cluster that exists."""
        if cluster not in self._mirrors:
            await self.started.wait()
            async with self._loading:
                await self._load(cluster)
        return self._mirrors[cluster]

    def hurry(self) -> None:
        """Someone is waiting for commits, and may do so again soon."""
        self._leisure_from = max(self._leisure_from, time.monotonic() + HURRY_SECONDS)
        self._hurried.set()

    async def run(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            consumer = await patiently(lambda: self._follow(stack))
            async with self._running:
                for cluster in self._replica.clusters:
                    await patiently(lambda name=cluster: self._load(name))  # type: ignore[misc]
                self.started.set()
                self._running.create_task(self._sweep())
                self._running.create_task(self._consume(consumer))

    async def _follow(self, stack: contextlib.AsyncExitStack) -> Any:
        endpoints = self._replica.endpoints
        async with contextlib.AsyncExitStack() as attempt:
            consumer = await attempt.enter_async_context(
                kafka.consumer(endpoints, auto_offset_reset="latest", fetch_max_wait_ms=2000)
            )
            with kafka.as_unavailable(endpoints):
                await kafka.follow_from_now(consumer, kafka.TRANSITIONS)
            stack.push_async_exit(attempt.pop_all())
        return consumer

    async def _load(self, cluster: str) -> None:
        if cluster not in self._mirrors:
            snapshot = await self._replica.ledger.cluster(cluster).snapshot()
            self._mirrors[cluster] = self._make_mirror(self._replica, snapshot)
            self._running.create_task(self._mirrors[cluster].run())

    async def _consume(self, consumer: Any) -> None:
        while True:
            try:
                fetched = await consumer.getmany(timeout_ms=1000)
                for records in fetched.values():
                    for record in records:
                        if commit := _readable(record):
                            async with self._loading:
                                await self._deliver(commit)
                if all(got[-1].offset + 1 == consumer.highwater(at) for at, got in fetched.items()):
                    await self._rest()
            except (KafkaError, Unavailable) as error:
                log.warning("The feed is interrupted: %s", error)
                await asyncio.sleep(RETRY_SECONDS)

    async def _rest(self) -> None:
        if time.monotonic() >= self._leisure_from:
            self._hurried.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(REST_SECONDS):
                    await self._hurried.wait()

    async def _deliver(self, commit: Commit) -> None:
        mirror = self._mirrors.get(commit.cluster)
        if mirror is None:
            if commit.cluster in await self._replica.ledger.clusters():
                await self._load(commit.cluster)
        elif commit.sequence > mirror.cluster.sequence + 1:
            log.info("Missed commits of %s before %d; reloading", commit.cluster, commit.sequence)
            await mirror.reload()
        else:
            mirror.apply(commit)

    async def _sweep(self) -> None:
        behind: dict[str, int] = {}
        """Where each mirror stood at the last sweep, if the ledger was then ahead of it."""
        while True:
            for _ in range(turns := TURNS_TO_FETCH if behind else 1):
                await asyncio.sleep(self._replica.settings.sweep_interval / 2 / turns)
            for cluster in self._replica.clusters:
                with contextlib.suppress(Unavailable):
                    async with self._loading:
                        await self._check(cluster, behind)

    async def _check(self, cluster: str, behind: dict[str, int]) -> None:
        await self._load(cluster)
        mirror = self._mirrors[cluster]
        seen = mirror.cluster.sequence
        latest = await mirror.ledger.sequence()
        if behind.pop(cluster, None) == seen or latest < seen:
            log.info("Kafka has not brought commit %d of %s; reloading", seen + 1, cluster)
            await mirror.reload()
        elif latest > seen:
            behind[cluster] = seen


async def follow(
    replica: Replica, make_mirror: Callable[[Replica, Commit], M], leisurely: bool = False
) -> None:
    """The whole of a service that only has mirrors."""
    feed = Feed(replica, make_mirror, leisurely)
    async with asyncio.TaskGroup() as group:
        group.create_task(feed.run())
        await feed.started.wait()
        replica.ready = True


def _readable(record: Any) -> Commit | None:
    try:
        commit = decode_commit(record.value or b"")
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        log.error("Skipped offset %d of %s: %s", record.offset, record.topic, error)
        return None
    if commit.format > FORMAT:
        log.error("Skipped a commit in format %d; upgrade this service", commit.format)
        return None
    return commit
