"""The latest figures on what each service of a cluster uses. They are in no commit and no backup.

Each gateway and each ingress host writes its own part, and a reader adds the parts up.
"""

from collections.abc import Collection, Mapping

import msgspec

from moorage_core.model.lifecycle import Instant, after
from moorage_core.model.service_usage import SUMS_SECONDS, ServiceUsage, total
from moorage_ledger.connection import Connection
from moorage_ledger.keys import REPLICAS
from moorage_ledger.proxies import Proxies

KEPT_SECONDS = 60
"""A part whose writer has gone is removed after this long."""


class _Part(msgspec.Struct, frozen=True):
    at: Instant
    sums: Mapping[str, ServiceUsage] = {}
    rates: Mapping[str, float] = {}


_decode = msgspec.msgpack.Decoder(_Part).decode


class UsageStore:
    def __init__(self, redis: Connection, cluster: str) -> None:
        self._redis, self._key = redis, f"{REPLICAS}usage in {cluster}"
        self._prune_at: Instant = 0

    async def read(self, services: Collection[str]) -> dict[str, ServiceUsage]:
        """A service with no recent figures is left out."""
        if not services:
            return {}
        parts, now = await self._parts(), self._redis.now()
        recent = [each for each in parts.values() if now <= after(each.at, SUMS_SECONDS)]
        notes = await Proxies(self._redis).notes() if any(p.rates for p in parts.values()) else {}
        proxies = [parts.get(f"proxy {name}") for name, note in notes.items() if not note.problem]
        found = {}
        for name in services:
            sums = [each.sums[name] for each in recent if name in each.sums]
            rates = [(p.at, p.rates[name]) if p and name in p.rates else None for p in proxies]
            if usage := total(sums, rates, now):
                found[name] = usage
        return found

    async def write_sums(self, gateway: str, sums: Mapping[str, ServiceUsage]) -> None:
        """Replaces that replica's sums, by service, over the tasks of its own agents."""
        await self._write(f"gateway {gateway}", _Part(self._redis.now(), sums=sums))

    async def write_rates(self, proxy: str, rates: Mapping[str, float]) -> None:
        """Replaces that proxy's requests a second, by service."""
        await self._write(f"proxy {proxy}", _Part(self._redis.now(), rates=rates))

    async def _parts(self) -> dict[str, _Part]:
        stored = await self._redis.call("HGETALL", self._key)
        return {writer.decode(): _decode(part) for writer, part in stored.items()}

    async def _write(self, writer: str, part: _Part) -> None:
        await self._redis.at_once(
            ("HSET", self._key, writer, msgspec.msgpack.encode(part)),
            ("PEXPIRE", self._key, KEPT_SECONDS * 1000),
        )
        if part.at >= self._prune_at:
            self._prune_at, parts = after(part.at, KEPT_SECONDS), await self._parts()
            if gone := [name for name, it in parts.items() if after(it.at, KEPT_SECONDS) < part.at]:
                await self._redis.call("HDEL", self._key, *gone)
