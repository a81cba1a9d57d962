"""A cluster that is empty, idle or deleted costs nothing, and is served at once when it wakes."""

import asyncio
from collections import Counter

from redis import Redis
from redis.asyncio import Redis as AsyncRedis

from moorage_controller.controller import Controller
from tests.support.api import api_client
from tests.support.metrics import Watched
from tests.support.plane import SERVICES, until
from tests.support.specs import deletion, queue, service

EVERY_SERVICE = (*SERVICES, "quota", "preemption", "watchdog", "api", "ingress")
BEATS = 3 * len(EVERY_SERVICE)


async def commands_naming(redis, word):
    """The matching commands that Redis gets during about three renewals of each lease."""
    named, beats = Counter(), 0
    async with AsyncRedis.from_url(redis.url) as client, client.monitor() as monitor:
        while beats < BEATS:
            command = (await monitor.next_command())["command"]
            beats += command.startswith("ZADD moorage:replicas:")
            if word in command:
                named[command[:60]] += 1
    return named


async def falls_silent(redis, word):
    async def is_silent():
        return not await commands_naming(redis, word)

    await until(is_silent, timeout=20)


async def test_no_service_asks_about_an_empty_a_deleted_or_a_steady_cluster(plane):
    await plane.up(*EVERY_SERVICE)
    for number in range(40):
        await plane.ledger.create_cluster(f"idle-{number}")
    await plane.join(cluster="idle-0")
    await plane.complete(service("web", 2) | {"cluster": "idle-0"})
    for number in range(20, 40):
        await plane.ledger.delete_cluster(f"idle-{number}")

    await falls_silent(plane.redis, "idle-")
    with Redis.from_url(plane.redis.url) as raw:
        # For the outboxes, the request log and the quota inbox.
        assert raw.info("clients")["blocked_clients"] <= 3

    await plane.join(cluster="idle-7")
    await plane.complete(service("web", 1) | {"cluster": "idle-7"})


async def test_a_steady_cluster_makes_no_service_work(plane, monkeypatch):
    runs = Counter()
    await plane.up(*EVERY_SERVICE)
    for kind in Controller.__subclasses__():

        async def counted(self, work=kind.work):
            runs[type(self).__name__] += 1
            await work(self)

        monkeypatch.setattr(kind, "work", counted)
    await plane.join()
    await plane.complete(service("web", 2))
    assert len(runs) == 7

    async def rests():
        runs.clear()
        await commands_naming(plane.redis, "")
        return not runs

    await until(rests, timeout=20)


async def test_a_deleted_cluster_leaves_no_cache_no_series_and_no_record(plane):
    plane.settings |= {"stopped_retention": 1, "agent_lease": 1, "sweep_interval": 0.05}
    await plane.up("relay", "deployment", "agent-gateway", "quota", "api")
    placement = await Watched.start(plane, "placement")
    agent = await plane.join(cluster="preview")
    client = api_client(plane.endpoints)
    await client.apply_quota({"cluster": "preview", "queues": [queue("default", cpu=4096)]})
    await plane.complete(service("web", 2) | {"cluster": "preview"})
    await placement.reaches("placement_seconds_count", 2, cluster="preview")
    await plane.complete(deletion("web") | {"cluster": "preview"})
    agent.running.cancel()
    await asyncio.wait([agent.running])
    await plane.ledger.delete_cluster("preview")

    async def has_no_series():
        return all(each.labels.get("cluster") != "preview" for each in await placement.samples())

    def lasting_keys():
        with Redis.from_url(plane.redis.url) as raw:
            keys = [key for key in raw.keys("moorage:{preview}:*") if raw.ttl(key) == -1]
        return {key.decode().partition("}:")[2] for key in keys}

    await until(has_no_series)
    await until(lambda: lasting_keys() <= {"sequence", "generation", "positions"})

    await plane.join(cluster="preview")
    await plane.complete(service("web", 1) | {"cluster": "preview"})
