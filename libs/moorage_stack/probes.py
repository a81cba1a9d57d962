"""Checks of whether a process is doing its work. They are data, so that any command can run them.

Each `problem()` returns what is wrong, or None, within a few seconds.
"""

import asyncio
import http.client
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import msgspec

from moorage_controller.settings import Endpoints, Mechanism
from moorage_core.errors import MoorageError

TIMEOUT = 3.0
HEALTH_FILE_AGE = 5.0


class HealthFile(msgspec.Struct, frozen=True, tag=True):
    path: str

    def problem(self) -> str | None:
        try:
            age = time.time() - Path(self.path).stat().st_mtime
        except FileNotFoundError:
            return "it has not reported that it is ready"
        return f"it last reported {age:.0f} s ago" if age > HEALTH_FILE_AGE else None


class RedisPing(msgspec.Struct, frozen=True, tag=True):
    url: str

    def problem(self) -> str | None:
        import redis

        from moorage_ledger.sentinel_url import is_sentinel_url
        from moorage_ledger.sharded.url import is_cluster_url
        from moorage_ledger.url_parts import split_wait

        if is_sentinel_url(self.url) or is_cluster_url(self.url):
            return asyncio.run(self._open_ledger())
        try:
            with redis.Redis.from_url(
                split_wait(self.url)[0], socket_timeout=TIMEOUT, socket_connect_timeout=TIMEOUT
            ) as client:
                client.ping()
        except (redis.RedisError, ValueError) as error:
            return str(error)
        return None

    async def _open_ledger(self) -> str | None:
        from moorage_ledger import Ledger

        try:
            async with Ledger(self.url, timeout=TIMEOUT):
                return None
        except MoorageError as error:
            return str(error)


class KafkaMetadata(msgspec.Struct, frozen=True, tag=True):
    bootstrap: str
    username: str
    password: str
    mechanism: Mechanism = ""
    tls: bool = False
    ca_file: str = ""

    def problem(self) -> str | None:
        try:
            brokers = asyncio.run(asyncio.wait_for(self._count_brokers(), TIMEOUT))
        except MoorageError as error:
            return str(error).removesuffix(" Is Moorage up?")
        except (OSError, ValueError):
            return f"{self.bootstrap} does not answer, or refuses the credentials"
        return None if brokers else "no broker has registered"

    async def _count_brokers(self) -> int:
        from moorage_controller import kafka

        endpoints = Endpoints(
            kafka_bootstrap=self.bootstrap,
            kafka_username=self.username,
            kafka_password=self.password,
            kafka_mechanism=self.mechanism,
            kafka_tls=self.tls,
            ca_file=self.ca_file,
        )
        async with kafka.administering(endpoints) as admin:
            return len(admin._client.cluster.brokers())


class HttpGet(msgspec.Struct, frozen=True, tag=True):
    address: str

    def problem(self) -> str | None:
        try:
            with closing(http.client.HTTPConnection(self.address, timeout=TIMEOUT)) as connection:
                connection.request("GET", "/")
                status = connection.getresponse().status
        except (OSError, http.client.HTTPException) as error:
            return f"{self.address} does not answer: {error}"
        return None if status == 200 else f"{self.address} answers {status}"


Probe = HealthFile | RedisPing | KafkaMetadata | HttpGet


def problems(probes: Sequence[Probe]) -> list[str | None]:
    """Run the probes at once, each in a thread, which also suits a caller inside an event loop."""
    with ThreadPoolExecutor(len(probes) or 1) as pool:
        return list(pool.map(lambda probe: probe.problem(), probes))
