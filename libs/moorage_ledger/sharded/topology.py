"""Which primary has each slot, as the nodes tell it."""

import asyncio
import itertools
import re
import time
from collections.abc import Sequence
from typing import Any

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from moorage_core.errors import MoorageError, Unavailable
from moorage_ledger.primary import ASK_SECONDS, STRAGGLER_SECONDS, client_for
from moorage_ledger.sharded.url import ClusterUrl
from moorage_ledger.url_parts import address_of

PAUSE_SECONDS = 0.05
"""The least time between two rounds of asking."""
NOT_A_CLUSTER = "MOORAGE_REDIS_URL says `+cluster`, but this Redis is not in cluster mode"
_TAGS_PER_PRIMARY = 3


class Layout:
    """One node's reply to CLUSTER SLOTS."""

    def __init__(self, asked: str, ranges: Sequence[Any]) -> None:
        self.owners: list[str | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        self.nodes: set[str] = set()
        for first, last, *nodes in ranges:
            addresses = [announced(host, port, asked) for host, port, *_ in nodes]
            self.owners[first : last + 1] = [addresses[0]] * (last + 1 - first)
            self.nodes.update(addresses)
        self.primaries = sorted(filter(None, set(self.owners)))
        self._tags: dict[str, list[str]] = {}

    def tags_on(self, primary: str) -> list[str]:
        """A few hash tags of that primary's slots. No cluster can have one as its name."""
        if primary not in self._tags and primary in self.primaries:
            tags = (f"shard.{number}" for number in itertools.count())
            own = (tag for tag in tags if self.owners[key_slot(tag.encode())] == primary)
            self._tags[primary] = list(itertools.islice(own, _TAGS_PER_PRIMARY))
        return self._tags.get(primary, [])


class Topology:
    """redis-py's cluster client is not used. It follows ASK into a half-moved slot, where a script
    could fail between two writes, and it repeats a command whose reply was lost."""

    def __init__(self, url: ClusterUrl, timeout: float) -> None:
        self.url, self._timeout = url, timeout
        self._clients = {address: client_for(url.node(address), timeout) for address in url.seeds}
        self._layout = Layout("", ())
        self._asking = asyncio.Lock()
        self._asked_at, self._doubted_at = float("-inf"), 0.0

    def client(self, address: str) -> Any:
        if address not in self._clients:
            self._clients[address] = client_for(self.url.node(address), self._timeout)
        return self._clients[address]

    def doubt(self) -> None:
        """The nodes will be asked again before the next command."""
        self._doubted_at = time.monotonic()

    async def layout(self) -> Layout:
        if (doubted_at := self._doubted_at) >= self._asked_at:
            async with self._asking:
                if doubted_at >= self._asked_at:
                    await asyncio.sleep(max(self._asked_at + PAUSE_SECONDS - time.monotonic(), 0))
                    began = time.monotonic()
                    self._layout, self._asked_at = await self._ask(), began
        return self._layout

    async def close(self) -> None:
        for client in self._clients.values():
            await client.aclose()

    async def _ask(self) -> Layout:
        """A node that is cut off knows no better than its last layout, so the newest one counts."""
        nodes = self._layout.nodes.union(self.url.seeds)
        asked = [asyncio.create_task(self._view(each)) for each in nodes]
        problems: list[Exception] = []
        try:
            for answer in asyncio.as_completed(asked, timeout=ASK_SECONDS):
                try:
                    await answer
                except (redis.RedisError, Unavailable, TimeoutError) as error:
                    problems.append(error)
                    continue
                await asyncio.wait(asked, timeout=STRAGGLER_SECONDS)
                views = (each.result() for each in asked if each.done() and not each.exception())
                _, address, ranges = max(views, key=lambda view: view[:2])
                return Layout(address, ranges)
        finally:
            for each in asked:
                each.cancel()
            await asyncio.gather(*asked, return_exceptions=True)
        # What a node has said tells more than another's silence.
        raise min(problems, key=lambda each: type(each) in (redis.ConnectionError, TimeoutError))

    async def _view(self, address: str) -> tuple[int, str, Sequence[Any]]:
        """With the epoch of the last change that the node has heard of."""
        pipeline = self.client(address).pipeline(transaction=False)
        pipeline.execute_command("CLUSTER", "INFO").execute_command("CLUSTER", "SLOTS")
        try:
            info, ranges = await pipeline.execute()
        except redis.ResponseError as error:
            if "cluster support disabled" in str(error):
                raise MoorageError(NOT_A_CLUSTER) from None
            raise
        fields = dict(re.findall(r"(\w+):(\w+)", info.decode()))
        if fields["cluster_state"] != "ok" or not ranges:
            raise Unavailable(f"Redis Cluster is down: {address} knows no primary for some slots")
        return int(fields["cluster_current_epoch"]), address, ranges


def announced(host: str | bytes | None, port: int, asked: str) -> str:
    """A node that names no host means the one by which it was reached."""
    name = host.decode() if isinstance(host, bytes) else host
    return address_of(name, port) if name else f"{asked.rpartition(':')[0]}:{port}"


def nodes_in(shards: Sequence[Any], asked: str, url: ClusterUrl) -> dict[str, bool]:
    """From the reply to CLUSTER SHARDS: whether each node is up, replicas too, by its address."""
    found = {}
    for shard in shards:
        for node in _fields(shard)[b"nodes"]:
            about = _fields(node)
            port = about.get(b"tls-port" if url.tls else b"port", 0)
            found[announced(about[b"endpoint"], port, asked)] = about[b"health"][:4] != b"fail"
    return found


def _fields(flat: Sequence[Any]) -> dict[bytes, Any]:
    return dict(zip(flat[::2], flat[1::2], strict=True))
