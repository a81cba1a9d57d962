"""The connection to Redis, and the ledger's clock."""

import asyncio
import time
from collections.abc import Sequence
from importlib import resources
from typing import Any

import redis.asyncio
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from moorage_core.errors import MoorageError, Unavailable
from moorage_core.lifecycle import Instant

Command = Sequence[str | bytes | int]


def _lua(*names: str) -> str:
    folder = resources.files("moorage_ledger") / "lua"
    return "\n".join((folder / f"{name}.lua").read_text() for name in names)


class Connection:
    """Every failure of Redis leaves here as `Unavailable`."""

    def __init__(self, url: str, timeout: float) -> None:
        try:
            pool = redis.asyncio.BlockingConnectionPool.from_url(
                url,
                max_connections=1024,  # The relay keeps one blocked for each cluster.
                protocol=2,
                # redis-py keeps this one with `asyncio.wait_for`, which in Python 3.11 can swallow
                # a cancellation, so that a service outlives SIGTERM. `_guard` keeps it instead.
                socket_timeout=None,
                socket_connect_timeout=min(timeout, 3),
                # After a failure the caller decides again, rather than repeat itself unseen.
                retry=Retry(NoBackoff(), 0),
            )
        except ValueError as error:
            raise MoorageError(f"MOORAGE_REDIS_URL is not valid: {error}") from None
        self._redis: Any = redis.asyncio.Redis.from_pool(pool)
        self._scripts = {
            "commit": self._redis.register_script(_lua("prelude", "commit")),
            "reserve": self._redis.register_script(_lua("prelude", "reserve")),
            "register": self._redis.register_script(_lua("register")),
            "beat": self._redis.register_script(_lua("beat")),
        }
        self._timeout = timeout
        self._offset = 0.0

    def now(self) -> Instant:
        """Redis's time, carried forward since its last reply. It may lag, and never leads."""
        return int(self._offset + time.monotonic() * 1000)

    def set_clock(self, now: Instant) -> None:
        self._offset = now - time.monotonic() * 1000

    async def call(self, *command: str | bytes | int) -> Any:
        return await self._guard(self._redis.execute_command(*command))

    async def at_once(self, *commands: Command) -> list[Any]:
        """Runs the commands with nothing in between them."""
        if not commands:
            return []
        pipeline = self._redis.pipeline(transaction=True)
        for command in commands:
            pipeline.execute_command(*command)
        replies: list[Any] = await self._guard(pipeline.execute())
        return replies

    async def script(self, name: str, key: str, *args: str | bytes | int) -> list[Any]:
        """Every script's reply begins with the time, and this returns the rest."""
        reply: list[Any] = await self._guard(self._scripts[name](keys=[key], args=args))
        self.set_clock(reply[0])
        return reply[1:]

    async def close(self) -> None:
        await self._redis.aclose()

    async def _guard(self, pending: Any) -> Any:
        try:
            async with asyncio.timeout(self._timeout):
                return await pending
        except redis.AuthenticationError as error:
            raise Unavailable(f"Redis refused the credentials: {error}") from error
        except (redis.ConnectionError, redis.TimeoutError, TimeoutError) as error:
            cause = str(error) or "timed out"
            raise Unavailable(f"Redis does not answer ({cause}). Is Moorage up?") from error
        except redis.RedisError as error:
            raise Unavailable(f"Redis refused a command: {error}") from error
