"""Subscribers on a real control plane: filters, snapshots, and one that falls behind."""

import asyncio

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete

from moorage import Client, Invalid
from moorage_controller import kafka as bus
from tests.support.api import api_options
from tests.support.plane import SERVICES, until
from tests.support.specs import deletion, service

CRASHING = {"SIM_EXIT_AFTER_SECONDS": 0, "SIM_EXIT_CODE": 1}


@pytest.fixture
async def client(plane, kafka):
    await plane.up(*SERVICES, "api", restart_backoff=600)
    await plane.join("m5.24xlarge", trunking=True)
    secrets = {"username": kafka.username, "password": kafka.password}
    async with Client(
        kafka.bootstrap, **api_options(plane.endpoints), timeout=30, **secrets
    ) as made:
        yield made


async def collect(plane, stream):
    """A list that grows as the stream goes on."""
    seen = []

    async def follow():
        while change := await anext(stream, None):
            seen.append(change)

    await stream.__aenter__()
    plane.in_background(follow())
    return seen


def last_versions(changes):
    return {change.task_id: change.version for change in changes}


async def published(plane):
    await plane.mark()
    return {task["taskArn"][-32:]: task["version"] for task in plane.tasks()}


async def test_filters_apply_to_the_stream_and_to_the_snapshot(plane, client):
    filters = [
        ({"state": "running", "service": "web"}, [("web", "RUNNING")] * 2),
        ({"fault": "user", "state": "STOPPED"}, [("bad", "STOPPED")]),
        ({"state": ["RUNNING", "STOPPED"], "service": "web"}, [("web", "RUNNING")] * 2),
        ({"fault": "platform"}, []),
        ({"cluster": "elsewhere"}, []),
    ]
    streams = [await collect(plane, client.task_changes(**each)) for each, _ in filters]
    await plane.complete(service("web", 2))
    await plane.publish(service("bad", 1, env=CRASHING))
    await until(lambda: streams[0][1:] and streams[1] and streams[2][1:])

    for seen, (stated, expected) in zip(streams, filters, strict=True):
        assert [(change.service, change.state) for change in seen] == expected
        async with client.task_changes(snapshot=True, **stated) as changes:
            standing = [await anext(changes) for _ in range(changes.snapshot_size)]
        assert sorted(each.raw["id"] for each in standing) == sorted(c.raw["id"] for c in seen)


async def test_snapshots_taken_during_churn_are_followed_with_no_gap_and_no_repeat(plane, client):
    await plane.complete(service("web", 20))
    streams = []
    for count in (60, 10, 50, 30):
        await plane.publish(service("web", count))
        streams.append(await collect(plane, client.task_changes(snapshot=True)))
    await plane.complete(service("web", 5))
    await until(lambda: len(plane.tasks("STOPPED")) + 5 == len(plane.tasks()))
    final = await published(plane)

    running = {task["taskArn"][-32:] for task in plane.tasks("RUNNING")}
    for seen in streams:
        await until(lambda seen=seen: last_versions(seen).items() <= final.items())
        assert running <= last_versions(seen).keys()
        for task_id, last in last_versions(seen).items():
            versions = [change.version for change in seen if change.task_id == task_id]
            assert versions == list(range(versions[0], last + 1))


async def test_what_the_relay_publishes_late_does_not_undo_a_snapshot(plane, client):
    await plane.stop("relay")
    await plane.publish(service("web", 1))
    await plane.until_ledger(lambda cluster: any(t.started_at for t in cluster.tasks.values()))
    seen = await collect(plane, client.task_changes(snapshot=True))
    waiting = await collect(plane, client.task_changes(snapshot=True, state="WAITING"))
    await plane.up("relay")
    await plane.complete(deletion("web"))
    await plane.publish(service("next", 1))
    await until(lambda: waiting and any(change.service == "next" for change in seen))
    assert [c.state for c in seen if c.service == "web"] == ["RUNNING", "STOPPING", "STOPPED"]
    assert {change.service for change in waiting} == {"next"}


async def test_a_subscriber_that_does_not_read_delays_nobody_and_then_misses_nothing(plane, client):
    async with client.task_changes() as slow:
        quick = await collect(plane, client.task_changes())
        await plane.complete(service("web", 100))
        final = await published(plane)
        await until(lambda: last_versions(quick) == final)
        assert [await anext(slow) for _ in quick] == quick
        assert slow.missed == 0


async def test_a_subscriber_is_told_of_changes_that_kafka_discarded(plane, client, caplog):
    async with client.task_changes(group_id=f"late-{id(plane)}"):
        pass
    await plane.complete(service("web", 1))
    discarded = await plane.mark()
    admin = AIOKafkaAdminClient(**bus.client_options(plane.endpoints))
    await admin.start()
    try:
        await admin.delete_records({TopicPartition(bus.TASK_STATE, 0): RecordsToDelete(-1)})
    finally:
        await admin.close()
    async with client.task_changes(group_id=f"late-{id(plane)}") as late, asyncio.timeout(60):
        await plane.publish(deletion("web"))
        assert (await anext(late)).state == "STOPPING"
    assert late.missed == discarded
    assert f"Kafka discarded {discarded} changes" in caplog.text


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"state": "PENDING"}, "state: must be one of WAITING, ASSIGNED"),
        ({"fault": ["user", None]}, "fault: must be one of user, platform, not None"),
        ({"snapshot": True, "from_start": True}, "snapshot: .* cannot go with from_start"),
    ],
)
def test_a_filter_that_could_never_match_is_refused(options, words):
    with pytest.raises(Invalid, match=words):
        Client().task_changes(**options)
