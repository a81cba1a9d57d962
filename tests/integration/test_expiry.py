"""What is out of use leaves the ledger, and the services' copies of it."""

from redis import Redis

from moorage_core import ecs
from moorage_core.model.cluster import Cluster
from moorage_core.model.commit import Commit
from moorage_core.recovery.garbage_collection import Written, expired
from tests.support.plane import until
from tests.support.records import NOW, assigned, instance, waiting
from tests.support.specs import deletion, service

HOUR = 3_600_000


def contents(redis):
    """The size of each key with no expiry, except task definitions, leases and stopped tasks.

    The request log is left out too. It has a limit of its own on its length.
    """
    with Redis.from_url(redis.url) as raw:
        sizes = {b"hash": raw.hlen, b"list": raw.llen, b"zset": raw.zcard, b"stream": raw.xlen}
        keys = raw.keys("moorage:{default}:*") + raw.keys("moorage:{the account}:*")
        keys = [key for key in keys if raw.ttl(key) == -1 and b":requests:" not in key]
        return {key: sizes.get(raw.type(key), bool)(key) for key in keys if b":stopped" not in key}


async def test_a_deleted_service_and_a_gone_instance_leave_nothing_and_may_come_back(plane):
    await plane.up(stopped_retention=1, agent_lease=1)
    await plane.join()
    await plane.complete(service("kept", 1))
    await until(lambda: not contents(plane.redis)[b"moorage:{default}:outbox"])
    before = contents(plane.redis)

    agent = await plane.join(zone="b")
    arn = ecs.instance_arn("default", agent.instance_id)
    await plane.ledger.account.retag(arn, {"team": "shop"})
    await plane.complete(service("preview", 2) | {"id": "ci-1"})
    await until(lambda: plane.tasks("RUNNING", on=agent))
    version = (await plane.remaining(agent)).version
    agent.running.cancel()
    await plane.complete(deletion("preview"))

    await until(lambda: contents(plane.redis) == before)

    await plane.join(zone="b", key=agent.host.key)
    assert (await plane.remaining(agent)).version > version
    await plane.complete(service("preview", 2))
    assert plane.tasks("RUNNING", on=agent)


def test_a_real_host_is_remembered_for_a_week_and_none_is_dropped_from_under_a_task():
    hosts = (
        instance("real", gateway=""),
        instance("deregistered", gateway="", deregistered=True),
        instance("connected", deregistered=True),
        instance("leased", gateway="", lease_ends=NOW),
        instance("used", gateway=""),
        instance("seat", gateway=""),
    )
    tasks = assigned(waiting(), "used"), waiting().revise(nominated_instance="seat")
    cluster = Cluster(Commit(cluster="default", sequence=1, at=NOW, instances=hosts, tasks=tasks))

    def dropped(hours):
        records = [Written(host, NOW) for host in hosts]
        return [each.name for each in expired(cluster, records, NOW + hours * HOUR, 3600)]

    assert [dropped(hours) for hours in (0.9, 167, 168)] == [
        [],
        ["deregistered"],
        ["real", "deregistered"],
    ]
