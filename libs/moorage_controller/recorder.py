"""Writes the request log in batches, and bounds what a flood of refusals adds to it."""

import asyncio
import contextlib
import logging
import time
from collections import deque

from msgspec.structs import replace
from prometheus_client import Counter

from moorage_controller.token_bucket import TokenBucket
from moorage_core.errors import Unavailable
from moorage_core.model.request_record import RequestRecord, RequestResult
from moorage_ledger.request_log import RequestLog

log = logging.getLogger(__name__)

BATCH_SECONDS = 0.5
RECORDS_PER_WRITE = 500
MAX_WAITING = 20_000
"""While Redis is away."""
REFUSALS_AT_ONCE, REFUSAL_SECONDS = 20, 10
"""For each credential and error: how many are recorded singly, and how often one is after that."""

REFUSED = Counter("moorage_requests_refused", "Requests that were refused", ["error"])
DROPPED = Counter("moorage_request_records_dropped", "Records that Redis did not take in time")

_Source = tuple[str, str]
"""A credential's name, and an error."""


class RefusalLimit:
    """Refusals beyond the limit are merged into one record, which follows when the limit allows."""

    def __init__(self) -> None:
        self._buckets: dict[_Source, TokenBucket] = {}
        self.merged: dict[_Source, RequestRecord] = {}

    def admit(self, record: RequestRecord, now: float) -> bool:
        """Whether to record it singly. `now` is in milliseconds."""
        if (source := (record.by, record.error)) not in self._buckets:
            self._buckets = {
                each: bucket
                for each, bucket in self._buckets.items()
                if each in self.merged or not bucket.is_full(now)
            }
            burst_seconds = REFUSALS_AT_ONCE * REFUSAL_SECONDS
            self._buckets[source] = TokenBucket(1 / REFUSAL_SECONDS, burst_seconds)
        earlier = self.merged.get(source)
        if earlier is None and self._buckets[source].take(now):
            return True
        self.merged[source] = replace(record, count=earlier.count + 1 if earlier else 1)
        return False

    def take_due(self, now: float) -> list[RequestRecord]:
        return [
            self.merged.pop(each) for each in list(self.merged) if self._buckets[each].take(now)
        ]


class Recorder:
    """It has a task only while something is waiting to be written."""

    def __init__(self, request_log: RequestLog) -> None:
        self._log = request_log
        self._limit = RefusalLimit()
        self._waiting = deque[RequestRecord]()
        self._writing = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None

    def add(self, record: RequestRecord) -> None:
        """It is written within `BATCH_SECONDS`, or by an earlier `flush`."""
        is_refusal = record.result is RequestResult.REFUSED
        if is_refusal:
            REFUSED.labels(record.error).inc()
        if len(self._waiting) >= MAX_WAITING:
            DROPPED.inc()
        elif not is_refusal or self._limit.admit(record, time.monotonic() * 1000):
            self._waiting.append(record)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._write_batches())

    async def flush(self) -> None:
        """Callers that wait together share one write. If Redis fails, it is tried again later."""
        async with self._writing:
            left = len(self._waiting)
            while left:
                batch = [self._waiting[index] for index in range(min(left, RECORDS_PER_WRITE))]
                try:
                    await self._log.add(*batch)
                except Unavailable as error:
                    log.warning("%d records of requests wait for Redis: %s", left, error)
                    return
                for _ in batch:
                    self._waiting.popleft()
                left -= len(batch)

    async def aclose(self) -> None:
        self._waiting += self._limit.merged.values()
        self._limit.merged.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(1):
                await self.flush()
        if self._task:
            self._task.cancel()

    async def _write_batches(self) -> None:
        while self._waiting or self._limit.merged:
            await asyncio.sleep(BATCH_SECONDS)
            self._waiting += self._limit.take_due(time.monotonic() * 1000)
            await self.flush()
