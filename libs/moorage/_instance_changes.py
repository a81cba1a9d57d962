"""A subscription to the changes to instances, on `moorage.cluster-events`."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

import msgspec

from moorage._api import call
from moorage._events import log
from moorage._topic_reader import TopicReader
from moorage._versions import Versions
from moorage_controller import kafka
from moorage_controller.settings import Endpoints
from moorage_core.ecs import eventbridge


@dataclass(frozen=True, slots=True, kw_only=True)
class InstanceChange:
    """An instance's state after one change."""

    instance: str
    """Its id, as in `TaskChange.instance`."""
    hostname: str
    cluster: str
    version: int
    status: str
    """"ACTIVE", "DRAINING" or "INACTIVE"."""
    status_reason: str | None
    """That it is disconnected, impaired or quarantined, and why."""
    connected: bool
    open: bool
    """Whether new tasks may be placed on it."""
    tasks_unknown: str | None
    """Why the state of its tasks is unknown, for as long as it is."""
    updated_at: datetime
    raw: dict[str, Any] = field(repr=False, compare=False)
    """The whole envelope, as ECS would send it."""


class InstanceChanges:
    """An endless stream of `InstanceChange`. Enter it with `async with`, and iterate within."""

    def __init__(
        self,
        find_endpoints: Callable[[], Endpoints],
        timeout: float,
        *,
        cluster: str | None,
        snapshot_api: Callable[[], Endpoints] | None,
    ) -> None:
        self.snapshot_size = 0
        """Once it is entered: how many of its first changes are those of the snapshot."""
        self._find_endpoints = find_endpoints
        self._timeout = timeout
        self._cluster = cluster
        self._snapshot_api = snapshot_api
        self._connections = AsyncExitStack()
        self._reader: TopicReader | None = None
        self._closed = False
        self._versions = Versions()
        self._ready: deque[InstanceChange] = deque()

    async def __aenter__(self) -> Self:
        endpoints = self._find_endpoints()
        try:
            consumer = await self._connections.enter_async_context(
                kafka.consumer(endpoints, timeout=self._timeout)
            )
            with kafka.as_unavailable(endpoints):
                async with asyncio.timeout(self._timeout):
                    topic = (await kafka.topics_for(consumer, endpoints)).cluster_events
                    reader = await TopicReader.open(consumer, topic, endpoints, self._timeout)
                    await kafka.follow_from_now(consumer, topic)
            await self._take_snapshot()
        except BaseException:
            await self.aclose()
            raise
        self._reader = reader
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> InstanceChange:
        """Safe to cancel: the next call returns the change that this one would have."""
        while not self._closed:
            if self._reader is None:
                raise RuntimeError("Enter instance_changes() with `async with` before iterating.")
            if self._ready:
                return self._ready.popleft()
            for record in await self._reader.fetch():
                if change := _read_record(record):
                    self._enqueue(change)
        raise StopAsyncIteration

    async def aclose(self) -> None:
        self._closed = True
        if self._reader:
            self._reader.stop_checking()
        # In a task of its own, because aiokafka's `stop` can raise a cancellation.
        await asyncio.wait([asyncio.create_task(self._connections.aclose())])

    async def _take_snapshot(self) -> None:
        """Call it after choosing the offsets, so that any change that it lacks is in the stream."""
        if self._snapshot_api is None:
            return
        request = {"cluster": self._cluster}
        reply = await call(self._snapshot_api(), "Moorage.GetInstanceSnapshot", request)
        for event in reply["items"]:
            self._enqueue(_read_envelope(event))
        self.snapshot_size = len(self._ready)

    def _enqueue(self, change: InstanceChange) -> None:
        key = f"{change.cluster}/{change.instance}"
        if self._cluster in (None, change.cluster) and self._versions.advance(key, change.version):
            self._ready.append(change)


def _read_record(record: Any) -> InstanceChange | None:
    """None for a Kafka record of another kind, or one that cannot be read."""
    if dict(record.headers).get(kafka.KIND_HEADER) != eventbridge.INSTANCE_STATE_CHANGE.encode():
        return None
    try:
        return _read_envelope(msgspec.json.decode(record.value))
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        log.warning("Skipped record %s of %s: %r", record.offset, record.topic, error)
        return None


def _read_envelope(raw: dict[str, Any]) -> InstanceChange:
    detail = raw["detail"]
    fields = {
        "instance": detail["containerInstanceArn"].rpartition("/")[2],
        "hostname": detail["ec2InstanceId"],
        "cluster": detail["clusterArn"].rpartition("/")[2],
        "version": detail["version"],
        "status": detail["status"],
        "status_reason": detail.get("statusReason"),
        "connected": detail["agentConnected"],
        "open": detail["moorage"]["open"],
        "tasks_unknown": detail["moorage"].get("tasksUnknown"),
        "updated_at": detail["updatedAt"],
        "raw": raw,
    }
    return msgspec.convert(fields, InstanceChange)
