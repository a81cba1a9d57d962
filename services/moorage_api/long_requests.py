"""Keeps requests that take long from holding up the others, or from outliving their clients."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from aiohttp import web
from msgspec.structs import replace

from moorage_core.model.caller import Caller
from moorage_core.model.cluster import Cluster
from moorage_core.model.commit import Commit
from moorage_core.model.lifecycle import Instant
from moorage_core.model.record_kinds import RECORD_KINDS

T = TypeVar("T")

DEADLINE_SECONDS = 20
LONG_DEADLINE_SECONDS = 120
LONG_OPERATIONS = (
    "Moorage.PlanDeployments",
    "Moorage.ApplyQuota",
    "Moorage.Audit",
    "Moorage.EncryptAgain",
)
_CHECK_CLIENT_SECONDS = 0.1


@contextlib.asynccontextmanager
async def deadline(request: web.Request) -> AsyncIterator[None]:
    """Raises `TimeoutError`. A long operation is also ended when its client has gone."""
    is_long = request.headers.get("X-Amz-Target") in LONG_OPERATIONS
    seconds = LONG_DEADLINE_SECONDS if is_long else DEADLINE_SECONDS
    watching = None
    try:
        async with asyncio.timeout(seconds) as timeout:
            if is_long:
                watching = asyncio.create_task(_expire_when_abandoned(request, timeout))
            yield
    except TimeoutError:
        raise TimeoutError(f"There was no answer within {seconds} s") from None
    finally:
        if watching:
            watching.cancel()


async def _expire_when_abandoned(request: web.Request, timeout: asyncio.Timeout) -> None:
    """aiohttp gives a handler no event for that."""
    while request.transport and not request.transport.is_closing():  # noqa: ASYNC110
        await asyncio.sleep(_CHECK_CLIENT_SECONDS)
    if not timeout.expired():
        timeout.reschedule(0)


class Threads:
    """For work that takes much CPU. Each team or key gets one at a time, so none can take all."""

    def __init__(self, count: int) -> None:
        self._pool = ThreadPoolExecutor(count)
        self._turns = weakref.WeakValueDictionary[str, asyncio.Lock]()

    async def run(self, caller: Caller, work: Callable[[], T]) -> T:
        """`work` must not touch a cluster's cache, which goes on changing: see `snapshot_of`."""
        turn = self._turns.setdefault(
            caller.default_queue if caller.is_bound else caller.name, asyncio.Lock()
        )
        await turn.acquire()
        running = asyncio.get_running_loop().run_in_executor(self._pool, work)
        # A thread cannot be cancelled, so its credential's turn lasts until it has ended.
        running.add_done_callback(lambda _: turn.release())
        return await asyncio.shield(running)


def snapshot_of(cluster: Cluster, now: Instant) -> Commit:
    """It is quick, because records never change, and so need not be copied."""
    records = {kind.field: tuple(cluster.records(kind.type).values()) for kind in RECORD_KINDS}
    return replace(Commit(cluster=cluster.name, sequence=cluster.sequence, at=now), **records)
