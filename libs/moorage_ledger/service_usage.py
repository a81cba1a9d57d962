"""The latest figures on what each service of a cluster uses. Writing them is not a commit."""

from collections.abc import Collection, Mapping

import msgspec

from moorage_core.model.service_usage import ServiceUsage
from moorage_ledger.connection import Connection
from moorage_ledger.keys import cluster_key

_decode = msgspec.msgpack.Decoder(ServiceUsage).decode


class UsageStore:
    def __init__(self, redis: Connection, cluster: str) -> None:
        self._redis, self._key = redis, cluster_key(cluster, "service-usage")

    async def read(self, services: Collection[str]) -> dict[str, ServiceUsage]:
        """A service with no figures is left out. The caller judges their age."""
        values = await self._redis.call("HMGET", self._key, *services) if services else []
        return {name: _decode(each) for name, each in zip(services, values, strict=True) if each}

    async def write(self, figures: Mapping[str, ServiceUsage]) -> None:
        pairs = [
            part for name, it in figures.items() for part in (name, msgspec.msgpack.encode(it))
        ]
        if pairs:
            await self._redis.call("HSET", self._key, *pairs)
