"""Which Redis to talk to: the one that a URL names, or the one that its Sentinels do."""

import asyncio
import logging
import time
from typing import Any, Protocol

import redis.asyncio
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from moorage_core.errors import Unavailable
from moorage_ledger.sentinel_url import SentinelUrl, is_sentinel_url
from moorage_ledger.url_parts import split_wait

log = logging.getLogger(__name__)

TRUST_SECONDS = 1
"""How long the Sentinels' answer is used before they are asked again."""
ASK_SECONDS = 2
STRAGGLER_SECONDS = 0.05
RECOUNT_SECONDS = 10
"""How soon a server at a fixed address is found to have gained a replica."""
USUAL_LAG_SECONDS = 0.25
"""A replica that takes longer may have gone."""
ALONE_AFTER_SECONDS = 10
"""A replica that has gone may have been promoted, and be about to take over the address."""
BARRIER_CHANNEL = "moorage:barrier"
_CANNOT_COUNT = (
    "Redis refused ROLE (%s), so Moorage waits for no replica, and a failover may lose its last "
    "writes. Allow ROLE, or add `wait=0` to the URL to accept that."
)


class Primary(Protocol):
    async def find(self) -> Any:
        """A redis-py client for the current primary."""

    async def confirm(self, client: Any) -> None:
        """Returns once all that this client has read or written would survive a failover."""

    async def close(self) -> None: ...


def primary_at(url: str, timeout: float) -> Primary:
    """Raises ValueError if the URL is not valid."""
    if is_sentinel_url(url):
        return SentinelPrimary(SentinelUrl.parse(url), timeout)
    return FixedPrimary(url, timeout)


def client_for(url: str, timeout: float) -> Any:
    pool = redis.asyncio.BlockingConnectionPool.from_url(
        url,
        max_connections=1024,
        protocol=2,
        # redis-py enforces this with `asyncio.wait_for`, which in Python 3.11 can swallow a
        # cancellation, so that a service outlives SIGTERM. `Connection` has its own.
        socket_timeout=None,
        socket_connect_timeout=min(timeout, 3),
        # A retry could run a script twice. After a failure, the caller decides again.
        retry=Retry(NoBackoff(), 0),
    )
    try:
        pool.connection_class(**pool.connection_kwargs)
    except (TypeError, redis.RedisError) as error:  # Else an unknown option fails every command.
        raise ValueError(error) from None
    return redis.asyncio.Redis.from_pool(pool)


def too_few_replicas(copies: int, wanted: int) -> Unavailable:
    return Unavailable(
        f"Too few replicas of Redis keep up with its primary: {copies}, and Moorage "
        f"waits for {wanted}. `wait=0` in its URL goes on without them."
    )


async def _copies_made(client: Any, wanted: int, seconds: float) -> int:
    """WAIT covers only its own connection's writes. So a message is published first: it reaches
    the replicas after all earlier writes, and is not written to disk."""
    barrier = client.pipeline(transaction=False).publish(BARRIER_CHANNEL, "")
    _, copies = await barrier.wait(wanted, round(seconds * 1000)).execute()
    return int(copies)


class FixedPrimary:
    """The server at one address. If it has a replica, that may take over the address.

    Nothing says how many replicas it should have, so this waits for those that are connected, and
    for a short time after one has gone.
    """

    def __init__(self, url: str, timeout: float) -> None:
        plain_url, self._wait = split_wait(url)
        self._client, self._timeout = client_for(plain_url, timeout), timeout
        self._wanted, self._counted_at = 0, float("-inf")
        self._short_since: float | None = None
        """When it first saw that a replica which it waits for had gone."""
        self._counting = asyncio.Lock()

    async def find(self) -> Any:
        async with self._counting:
            if self._wait and time.monotonic() - self._counted_at > RECOUNT_SECONDS:
                await self._count_replicas()
        return self._client

    async def confirm(self, client: Any) -> None:
        copies = 0
        for seconds in USUAL_LAG_SECONDS, self._timeout / 2:
            if copies < self._wanted:
                copies = await self._wait_for_copies(client, seconds)
            if copies < self._wanted:
                await self._count_replicas()
        if copies < self._wanted:
            raise too_few_replicas(copies, self._wanted)

    async def close(self) -> None:
        await self._client.aclose()

    async def _wait_for_copies(self, client: Any, seconds: float) -> int:
        try:
            return await _copies_made(client, self._wanted, seconds)
        except redis.ResponseError as error:
            raise Unavailable(
                f"Moorage cannot wait for Redis's replica ({error}). That takes `+wait +publish "
                f"&{BARRIER_CHANNEL}`. `wait=0` in its URL goes on without the replica."
            ) from error

    async def _count_replicas(self) -> None:
        try:
            role, *about = await self._client.role()
        except redis.ResponseError as error:
            if self._counted_at < 0:
                log.warning(_CANNOT_COUNT, error)
        else:
            self._note_replicas(min(self._wait, len(about[1])) if role == b"master" else 0)
        self._counted_at = time.monotonic()

    def _note_replicas(self, count: int) -> None:
        now = time.monotonic()
        if count < self._wanted:
            self._short_since = self._short_since or now
            if now < self._short_since + ALONE_AFTER_SECONDS:
                return
            log.warning("A replica of Redis has gone, so Moorage now waits for %d", count)
        self._wanted, self._short_since = count, None


class SentinelPrimary:
    """The primary that a majority of the Sentinels name.

    A replaced primary accepts writes until it hears of its successor, and then drops them.
    redis-py's own pool believes any one Sentinel, and asks only when it connects, so it would stay
    with that primary. This asks a majority, every second.
    """

    def __init__(self, url: SentinelUrl, timeout: float) -> None:
        self._url, self._timeout = url, timeout
        self._sentinels = [client_for(each, timeout) for each in url.sentinels]
        self._servers: dict[str, Any] = {}
        self._current: Any = None
        self._asked_at = float("-inf")
        self._asking = asyncio.Lock()

    async def find(self) -> Any:
        async with self._asking:
            if (now := time.monotonic()) - self._asked_at > TRUST_SECONDS:
                self._current, self._asked_at = await self._elected(), now
        return self._current

    async def confirm(self, client: Any) -> None:
        if wanted := self._url.wait:
            copies = await _copies_made(client, wanted, self._timeout / 2)
            if copies < wanted:
                raise too_few_replicas(copies, wanted)

    async def close(self) -> None:
        for client in *self._sentinels, *self._servers.values():
            await client.aclose()

    async def _elected(self) -> Any:
        _, server = max(await self._views_of_a_majority())
        if server not in self._servers:
            self._servers[server] = client_for(server, self._timeout)
        async with asyncio.timeout(ASK_SECONDS):
            role, *_ = await self._servers[server].role()
        if role != b"master":
            raise Unavailable(f"Redis's Sentinels have yet to name a primary for {self._url.name}")
        return self._servers[server]

    async def _views_of_a_majority(self) -> list[tuple[int, str]]:
        asked = [asyncio.create_task(self._view(each)) for each in self._sentinels]
        majority, answers, trouble = len(asked) // 2 + 1, 0, ""
        try:
            for answer in asyncio.as_completed(asked, timeout=ASK_SECONDS):
                try:
                    await answer
                except (redis.RedisError, TimeoutError) as error:
                    trouble = trouble or str(error)
                    continue
                if (answers := answers + 1) == majority:
                    await asyncio.wait(asked, timeout=STRAGGLER_SECONDS)
                    return [each.result() for each in asked if each.done() and not each.exception()]
        finally:
            for each in asked:
                each.cancel()
            await asyncio.gather(*asked, return_exceptions=True)
        raise Unavailable(
            f"Only {answers} of Redis's {len(asked)} Sentinels name a primary for "
            f"{self._url.name} ({trouble or 'timed out'})"
        )

    async def _view(self, sentinel: Any) -> tuple[int, str]:
        """The epoch of its last failover, and the URL of the primary."""
        # Until every replica has been moved, the first of these still has the old address.
        state, (host, port) = await (
            sentinel.pipeline(transaction=False)
            .execute_command("SENTINEL", "MASTER", self._url.name)
            .execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._url.name)
            .execute()
        )
        epoch = state[state.index(b"config-epoch") + 1]
        return int(epoch), self._url.server(host.decode(), int(port))
